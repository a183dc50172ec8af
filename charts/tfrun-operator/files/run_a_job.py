"""`helm test`: a TFJob succeeds, has a pod and a service for each replica, and leaves nothing once deleted."""

import json
import sys
import time

from tfrun.kube.client import Kube

namespace, pod = sys.argv[1], json.loads(sys.argv[2])
kube = Kube.connect({"namespace": namespace})
jobs = f"/apis/kubeflow.org/v1/namespaces/{namespace}/tfjobs"
roles = ("Chief", "Worker", "PS")
# Under the five minutes that Helm waits, so that this says what went wrong.
deadline = time.monotonic() + 270


def pause(waiting_for):
    if time.monotonic() > deadline:
        sys.exit(f"gave up waiting for {waiting_for}")
    time.sleep(0.3)


def names_of(resource):
    return {each["metadata"]["name"] for each in kube.items(resource, f"training.kubeflow.org/job-name={name}")}


spec = {
    "tfReplicaSpecs": {role: {"template": {"spec": pod}} for role in roles},
    # The job removes itself if this pod is killed.
    "runPolicy": {"activeDeadlineSeconds": 300, "ttlSecondsAfterFinished": 300},
}
job = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"generateName": "helm-test-"}, "spec": spec}
name = kube.call("POST", jobs, body=job)["metadata"]["name"]
try:
    while True:
        conditions = kube.call("GET", f"{jobs}/{name}").get("status", {}).get("conditions", ())
        said = {each["type"]: each["message"] for each in conditions if each["status"] == "True"}
        if "Failed" in said:
            sys.exit(f"{name} failed: {said['Failed']}")
        if "Succeeded" in said:
            break
        pause(f"{name} to succeed: {said or 'no operator has seen it'}")
    expected = {f"{name}-{role.lower()}-0" for role in roles}
    for resource in ("pods", "services"):
        if names_of(resource) != expected:
            sys.exit(f"{name} has the {resource} {sorted(names_of(resource))}, and should have {sorted(expected)}")
finally:
    kube.call("DELETE", f"{jobs}/{name}")
while left := names_of("pods") | names_of("services"):
    pause(f"{sorted(left)} to go")
print(f"{name} ran, and is gone")
