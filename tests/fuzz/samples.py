"""Valid files of each shape, for the fuzzer to damage."""

from tests.unit.tfjob.manifests import listed, pod, tfjob

_FULL_POD = pod(
    args=["--lr", "$(LR)"],
    workingDir="/work",
    env=[{"name": "LR", "value": "0.1"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    envFrom=[{"secretRef": {"name": "s"}}],
    ports=[{"name": "tfjob-port", "containerPort": 2223}],
    resources={"limits": {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": 1}, "requests": {"cpu": 0.25}},
    volumeMounts=[{"name": "data", "mountPath": "/data", "readOnly": True}],
)
_FULL_POD["metadata"] = {"labels": {"team": "a"}, "annotations": {"note": "b"}}
_FULL_POD["spec"].update(
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    nodeSelector={"pool": "gpu"},
    tolerations=[{"key": "gpu", "operator": "Exists"}],
    imagePullSecrets=[{"name": "pull"}],
    restartPolicy="OnFailure",
)

V1 = tfjob(
    {"Chief": {"template": _FULL_POD, "restartPolicy": "ExitCode"}, "Worker": {"replicas": 2}, "PS": {"replicas": 1}},
    successPolicy="AllWorkers",
    enableDynamicWorker=False,
    runPolicy={
        "backoffLimit": 2,
        "activeDeadlineSeconds": 60,
        "ttlSecondsAfterFinished": 5,
        "cleanPodPolicy": "Running",
        "suspend": False,
        "schedulingPolicy": {"minAvailable": 2, "queue": "q", "minResources": {"cpu": 1}},
    },
)
LISTED = listed(
    {"tfReplicaType": "MASTER", "replicas": 1, "tfPort": 2222, "template": _FULL_POD},
    {"tfReplicaType": "PS", "replicas": 2},
    tfImage="demo/tf:1",
    terminationPolicy={"chief": {"replicaName": "MASTER", "replicaIndex": 0}},
    tensorboard={"logDir": "/logs", "volumes": [], "volumeMounts": [], "serviceType": "ClusterIP"},
)
TEMPLATE = {
    "apiVersion": "template.openshift.io/v1",
    "kind": "Template",
    "metadata": {"name": "fit"},
    "parameters": [{"name": "N", "value": "2", "required": True}, {"name": "ID", "value": "${N}x"}],
    "objects": [tfjob({"Worker": {"replicas": "${{N}}"}})],
}
LIST = {"apiVersion": "v1", "kind": "List", "items": [tfjob(), {"kind": "Service", "metadata": {"name": "s"}}]}
JOB_FILE = {
    "version": 1,
    "name": "fit",
    "command": ["true", "on"],
    "env": {"A": "010"},
    "timeout": "2h",
    "max_restarts": 1,
    "roles": {"worker": {"count": 2, "cpus": 1, "memory": "1Gi", "env": {"B": "1e3"}}, "ps": {"count": 1}},
}
DOCUMENTS = [V1, LISTED, TEMPLATE, LIST, JOB_FILE]
