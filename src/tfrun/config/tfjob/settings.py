"""A TFJob as a layer of settings. It is plain JSON, so flags are laid over it and `rerun` stores it like any other."""

from __future__ import annotations

from dataclasses import asdict

from tfrun.config.layers import SET_BY_TFRUN, Layer
from tfrun.config.tfjob import model
from tfrun.config.tfjob.annotations import HONOURED, LINGER, read_annotations
from tfrun.config.tfjob.model import Object, Replica, TFJob, own_container
from tfrun.config.tfjob.peers import Peers
from tfrun.config.values import did_you_mean
from tfrun.core.cluster import WORKER, task_name
from tfrun.frameworks.tensorflow.cluster import MASTER, PS, TENSORFLOW_ROLES

# Whoever follows a job needs a moment to read how it ended.
_SHORTEST_TTL_S = 60
_OWN_POD_KEYS = ("hostname", "subdomain")


def as_layer(job: TFJob) -> Layer:
    policy, labels = job.run_policy, dict(job.metadata.get("labels", {}))
    ttl_s = policy.get("ttlSecondsAfterFinished")
    on_cluster = {
        "namespace": job.metadata.get("namespace"),
        "queue": labels.pop(model.QUEUE_LABEL, None),
        "label": labels,
        "ttl": None if ttl_s is None else max(ttl_s, _SHORTEST_TTL_S),
    }
    options = {**on_cluster, "name": job.metadata.get("name"), "timeout": policy.get("activeDeadlineSeconds")}
    options.update(framework=None if job.kind is model.TFJOB else job.kind.framework, procs=job.procs)
    roles: dict[str, Layer] = {role: {"count": 0} for role in TENSORFLOW_ROLES}
    for replica in job.replicas:
        template = replica.template or stock_template(job)
        roles[replica.role] = {
            "count": replica.count,
            "replica": {
                "template": template,
                "restart": replica.restart,
                "place": replica.place,
                "count_place": replica.count_place,
                "problem": replica.unclear_container,
            },
        }
    annotated, problems = read_annotations(job.metadata.get("annotations", {}))
    about = {
        "problems": [f"{job.at('annotations')}: {problem}" for problem in problems],
        "place": job.place,
        "places": job.places,
        "stem": job.name,
        "labels": labels,
        "listed": job.is_pre_v1,
        "all_workers": job.all_workers,
        **{key: True for key in ("procs_by_cores", "counts_procs") if getattr(job, key)},
        **({LINGER: annotated.pop(LINGER)} if LINGER in annotated else {}),
        "decider": job.decider,
        "backoff_limit": policy.get("backoffLimit"),
        "suspend": policy.get("suspend", False),
        "on_cluster": [name for name, value in on_cluster.items() if value],
        "warnings": [*job.warnings, *unhonoured(job)],
    }
    about.update({"peers": asdict(peers)} if (peers := peers_of(job)) else {})
    options["stock_ps"] = any(each.role == PS and each.count and each.template is None for each in job.replicas)
    return {**{name: value for name, value in options.items() if value}, **annotated, "tfjob": about, "roles": roles}


def peers_of(job: TFJob) -> Peers | None:
    """None for a TFJob, whose tasks have TF_CONFIG."""
    if job.kind is model.TFJOB:
        return None
    role = MASTER if MASTER in job.counts else WORKER
    port = next((each.port for each in job.replicas if each.role == role), job.kind.port)
    return Peers(
        job.kind.framework, job.name, task_name(role, 0), port, job.is_elastic, job.metadata.get("namespace", "default")
    )


def stock_template(job: TFJob) -> Object:
    """The pod of the stock ps. With no tfImage it has a trainer's image: upstream's is too old for an agent."""
    templates = [replica.template for replica in job.replicas if replica.template]
    image = job.tf_image or next((own_container(each).get("image") for each in templates), None)
    spec: Object = {"containers": [{"name": model.CONTAINER, **({"image": image} if image else {})}]}
    pull_secrets = [each["spec"]["imagePullSecrets"] for each in templates if "imagePullSecrets" in each["spec"]]
    return {"metadata": {}, "spec": {**spec, **({"imagePullSecrets": pull_secrets[0]} if pull_secrets else {})}}


def unhonoured(job: TFJob) -> list[str]:
    """What only an operator would act on."""
    policy = job.run_policy
    keys = [key for key in job.metadata.get("annotations", ()) if key not in HONOURED]
    for_operator = [key for key in keys if key.startswith("tfrun/")]
    annotations = [key for key in keys if not key.startswith(("kubectl.", "tfrun/"))]
    has_stock = any(replica.template is None for replica in job.replicas)
    found = {
        "annotations": annotations and f"no {job.kind.name} is made to put them on. Move them to the pod templates.",
        "cleanPodPolicy": policy.get("cleanPodPolicy") == "All" and "ended pods stay until `tfrun delete`, or --ttl.",
        "managedBy": "managedBy" in policy and "tfrun runs the job itself.",
        "schedulingPolicy": "schedulingPolicy" in policy and "no PodGroup is made. See --queue and --priority-class.",
        "enableDynamicWorker": job.dynamic_workers and "the number of workers is fixed, and each sees all the others.",
        "tensorboard": job.tensorboard is not None and "none is started for it. Point your own at its logDir.",
        "tfImage": job.tf_image and not has_stock and "it is only for a ps with no template.",
    }
    warnings = [f"{job.at(key)}: not honoured: {reason}" for key, reason in found.items() if reason]
    for key in for_operator:
        reason = did_you_mean(key, HONOURED, "it is for the operator.", cutoff=0.9)
        warnings.append(f"{job.at('annotations')}: {key}: not honoured: {reason}")
    return warnings + [f"{each.place}: {said}" for each in job.replicas for said in _unhonoured_in(each, job.kind)]


def _unhonoured_in(replica: Replica, kind: model.JobKind) -> list[str]:
    said = []
    if kind is model.TFJOB and replica.port != kind.port:
        said.append(f"port {replica.port}: not honoured: tfrun chooses the port, and gives it in TF_CONFIG.")
    if replica.restart == model.ALWAYS:
        said.append("restartPolicy: Always is taken as OnFailure, so a task that exits with 0 stays ended.")
    if replica.template:
        names = [each["name"] for each in own_container(replica.template).get("env", ())]
        taken = [name for name in names if name in SET_BY_TFRUN]
        taken += [key for key in _OWN_POD_KEYS if key in replica.template["spec"]]
        said += [f"{name}: not honoured: tfrun sets it for each task." for name in taken]
    return said
