"""Why a pod is not running: in the scheduler's or the kubelet's words, and then in ours."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from tfrun.core import causes
from tfrun.kube.client import Kube, Object
from tfrun.kube.pod_status import init_statuses
from tfrun.kube.pods import CONTAINER

# What an agent's container exits with if its image has no Python that will do, and the `reason` of that Wait.
NO_PYTHON_CODE, NO_PYTHON = 78, "NoPython"
_USE_NO_AGENT = "Choose an image that has Python 3.8 or later and /bin/sh, or run it as plain pods with --no-agent."
INITIALIZING = "PodInitializing"
BUSY = ("ContainerCreating", INITIALIZING)

# A pattern for the cluster's words, our advice, and whether waiting is pointless. The first that matches wins.
_ADVICE = (
    (
        r"exceeded quota",
        "The namespace's quota has no room. Wait for other jobs, ask for less, or have it raised.",
        False,
    ),
    (r"failed quota.*must specify", "The namespace's quota wants sizes stated. Set --cpus and --memory.", True),
    (r"violates PodSecurity", "The namespace forbids a setting of the pod. Remove that setting.", True),
    (r'serviceaccount "(.+?)" not found', r"Create the service account \1, or correct --service-account.", True),
    (r"no PriorityClass with name", "Correct --priority-class; `kubectl get priorityclass` lists them.", True),
    (r'secrets? "(.+?)" not found', r"Create the Secret \1 in this namespace, or correct its name.", False),
    (r'persistentvolumeclaim "(.+?)" not found', r"Create the claim \1 in this namespace, or correct its name.", False),
    (r"unbound .*PersistentVolumeClaims", "A claim has no volume yet. `kubectl describe pvc` says why.", False),
    (r"Multi-Attach", "That volume can be on one node at a time. Use a ReadWriteMany claim, or an s3:// store.", False),
    (r"Insufficient \S+/gpu", "No node has enough free GPUs. Wait, or lower --gpus or --workers.", False),
    (r"Insufficient memory", "No node has enough free memory. Wait, or lower --memory or --workers.", False),
    (r"Insufficient ephemeral", "No node has enough free disk. Wait, or lower --disk or --max-output-size.", False),
    (r"ephemeral.*(?:exceed|limit)|low on resource: ephemeral", "It needs more local disk. Raise --disk.", False),
    (r"Usage of EmptyDir volume", "Raise that volume's sizeLimit.", False),
    (r"Insufficient cpu", "No node has enough free cores. Wait, or lower --cpus or --workers.", False),
    (r"anti-affinity", "It may not run beside certain pods. A sweep's trial waits so for its turn.", False),
    (r"match pod affinity", "Its store's claim can be on one node only. Use a ReadWriteMany claim.", False),
    (r"didn't match Pod's node", "No node has the labels asked for. Check --node-selector.", False),
    (r"untolerated taint", "The nodes are tainted. If you may use them, add --toleration.", False),
    (r"nodes are available|no nodes available", "No node has room for it yet.", False),
    (
        r"InvalidImageName|(?:ErrImage|ImagePull).*(?:not found|manifest unknown|denied|[Uu]nauthorized|NeverPull)",
        "The image cannot be pulled. Check --image; a private one needs --pull-secret.",
        True,
    ),
    (r"ErrImage|ImagePull", "The image cannot be pulled. Check --image and --pull-secret.", False),
    (r"/bin/sh.*no such file", _USE_NO_AGENT, True),
    (r"exec format error", "The image is built for another processor than the node's. Choose another --image.", True),
)


@dataclass(frozen=True)
class Wait:
    words: str
    kind: str = causes.START_FAILED
    advice: str = ""
    hopeless: bool = False
    # Slow work that is going well, such as pulling an image.
    progress: bool = False
    suspended: bool = False
    # One word for programs, such as ImagePullBackOff, where there is one.
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.words.rstrip('. ')}. {self.advice}".strip()


def explain(words: str, kind: str = causes.START_FAILED) -> Wait:
    words = " ".join(re.split(r" (?:no new claims to deallocate|preemption: )", words)[0].split())
    for pattern, advice, hopeless in _ADVICE:
        match = re.search(pattern, words)
        if match:
            return Wait(words, kind, match.expand(advice), hopeless)
    return Wait(words, kind)


def pod_wait(kube: Kube, pod: Object) -> Wait | None:
    """None if the pod runs, has ended, or is starting with nothing to tell."""
    is_starting = pod.get("status", {}).get("phase") == "Pending" and not pod["metadata"].get("deletionTimestamp")
    return wait_in_status(pod) or (wait_in_events(kube, pod) if is_starting else None)


def wait_in_status(pod: Object) -> Wait | None:
    """What can be told without a call."""
    status = pod.get("status", {})
    if pod["metadata"].get("deletionTimestamp") or status.get("phase") in ("Succeeded", "Failed"):
        return None
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return explain(condition.get("message") or condition.get("reason", ""), causes.UNSCHEDULABLE)
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        ended = state.get("terminated") or (waiting and container.get("lastState", {}).get("terminated"))
        if ended and ended.get("exitCode"):
            last_words = (ended.get("message") or "").strip().rpartition("\n")[2]
            words = f"{container['name']} exited with code {ended['exitCode']} ({ended.get('reason')}) {last_words}"
            if ended["exitCode"] == NO_PYTHON_CODE and container["name"] == CONTAINER:
                return Wait(words, advice=_USE_NO_AGENT, hopeless=True, reason=NO_PYTHON)
            return explain(words)
        if waiting and waiting.get("reason") not in BUSY:
            reason = waiting.get("reason", "")
            return replace(explain(f"{reason}: {waiting.get('message', '')}"), reason=reason)
    for init in init_statuses(pod):
        if "running" in init.get("state", {}):
            return Wait(f"the init container {init['name']} has not finished", progress=True, reason=INITIALIZING)
    return None


def job_wait(kube: Kube, job: Object) -> Wait | None:
    """Why a Job lacks pods. Admission refuses them, over quota for one, where only an event tells of it."""
    if job["spec"].get("suspend"):
        queue = job["metadata"].get("labels", {}).get("kueue.x-k8s.io/queue-name")
        if not queue:
            return Wait(f"the Job {job['metadata']['name']} is suspended", causes.UNSCHEDULABLE, suspended=True)
        advice = "`kubectl get workloads` shows its place. If there is none, the cluster does not run Kueue."
        return Wait(f"Kueue has not admitted it from the queue {queue}", causes.UNSCHEDULABLE, advice, suspended=True)
    status = job.get("status", {})
    if status.get("active", 0) + status.get("succeeded", 0) >= job["spec"].get("completions", 1):
        return None
    refusals = [event for event in _events(kube, job) if event.get("reason") == "FailedCreate"]
    if not refusals:
        return None
    # Each try names a new pod, which would make one reason look like many.
    words = re.sub(r'^.*?pods "[^"]*" is forbidden: ', "", refusals[-1].get("message", ""))
    return explain(words, causes.UNSCHEDULABLE)


def wait_in_events(kube: Kube, pod: Object) -> Wait | None:
    events = _events(kube, pod)
    if events and events[-1].get("reason") == "Pulling":
        return Wait(events[-1].get("message", ""), progress=True)
    if events and events[-1].get("type") == "Warning":
        return explain(events[-1].get("message", ""))
    return None


def _events(kube: Kube, subject: Object) -> list[Object]:
    events = kube.items("events", fields=f"involvedObject.uid={subject['metadata']['uid']}", most=200)
    return sorted(
        events,
        key=lambda event: (event.get("lastTimestamp") or event.get("eventTime") or "", event["metadata"]["name"]),
    )
