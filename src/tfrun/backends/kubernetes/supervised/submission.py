"""Creating a supervised job's objects: all of them, or none."""

from __future__ import annotations

import copy
import math
import os
import time
from collections.abc import Iterator

from tfrun.backends import home
from tfrun.backends.base import Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.kubernetes import pod_stores
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import holds, store_folders
from tfrun.backends.kubernetes.supervised.objects import JobObjects, await_running, remove_run
from tfrun.backends.kubernetes.supervised.rendering import Objects
from tfrun.backends.kubernetes.supervised.templates import SUPERVISOR, runtime_command, supervisor_name
from tfrun.backends.submitting import interrupted_by_signals, send_resumed
from tfrun.config.backends import KUBERNETES
from tfrun.core.errors import BackendError, BadInput, TfrunError
from tfrun.kube import limit_ranges, marks, network_policy, pods
from tfrun.kube.client import ApiError, Kube, Object, Unreachable, unless_status
from tfrun.packing.archives import Archive
from tfrun.packing.progress import progress_bar
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import Terms
from tfrun.runtime.record.documents import CODE_FILE
from tfrun.runtime.retry import Backoff

# Until the last step lifts it, the supervisor's Job has a deadline and no time to live. So the objects of a
# client that is killed halfway remove themselves.
_CREATING_S = 120
_UPLOADING_S = 3600
_UPLOAD_TRIES = 3
_PLACING_KEYS = ("nodeSelector", "affinity", "tolerations")
_ONE_NODE_LABEL = "tfrun/one-node"


def check(kube: Kube, request: Request, tell: Tell) -> None:
    """Fit the objects to this cluster, and have it judge them, before any is created."""
    objects: Objects = request.details
    if kube.is_openshift():
        for job in (objects.supervisor, objects.verdict, *objects.task_jobs):
            pods.leave_user_to_cluster(job["spec"]["template"])
    with unless_status(403):
        ranges = kube.items("limitranges")
        for job in (objects.supervisor, objects.verdict):
            limit_ranges.fit(job["spec"]["template"]["spec"]["containers"][0], ranges)
    store = objects.payload.about["store"]
    claim = kube.get("persistentvolumeclaims", store["claim"]) if store and "claim" in store else None
    if store and claim and "ReadWriteMany" not in claim["spec"].get("accessModes", ()):
        tell(f"The claim {store['claim']} is not ReadWriteMany, so all of the job's tasks must fit on one node.")
        _keep_on_one_node(objects.supervisor, objects.task_jobs, objects.payload.job["hold"])
    plan = request.plan
    if plan.options.resume:
        access = pod_stores.claim_access(kube, objects.supervisor, plan.options.python)
        request.access = {**access, "env": store_folders.store_variables(kube, objects.payload.job)}
    written_in = plan.settings["tfjob"]["place"] if plan.templates else plan.options.pod_file
    for job in objects.task_jobs if written_in else ():
        _try_pod(kube, job, str(written_in))


def _keep_on_one_node(supervisor: Object, task_jobs: list[Object], hold: Terms | None) -> None:
    """The supervisor's pod is the first to be placed, so it goes where the tasks may follow."""
    own, first = supervisor["spec"]["template"], task_jobs[0]["spec"]["template"]
    own["spec"].update({key: copy.deepcopy(first["spec"][key]) for key in _PLACING_KEYS if key in first["spec"]})
    # That keeps tasks apart. Two trials' supervisors that had it would each hold the other's tasks back.
    own["spec"].get("affinity", {}).pop("podAntiAffinity", None)
    together = {_ONE_NODE_LABEL: hold["key"] if hold else supervisor["metadata"]["labels"][marks.RUN_LABEL]}
    for job in (supervisor, *task_jobs):
        job["spec"]["template"]["metadata"]["labels"].update(together)
        pods.keep_together(job["spec"]["template"], together)


def _try_pod(kube: Kube, job: Object, written_in: str) -> None:
    template = job["spec"]["template"]
    metadata = {**template["metadata"], "name": f"tfrun-check-{os.urandom(4).hex()}"}
    try:
        kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}, dry_run=True)
    except ApiError as error:
        if error.status in (400, 422) or "violates PodSecurity" in error.words:
            raise BadInput(f"{written_in}: the cluster refuses the pod: {error.words}. Fix the file.") from error


@interrupted_by_signals()
def submit(kube: Kube, request: Request, tell: Tell) -> None:
    objects: Objects = request.details
    plan, payload = request.plan, objects.payload
    name, code = plan.spec.name, payload.project.code
    payload.job["resumes"] = bool(request.resume_dir)
    uploads = Backoff(0, tries=_UPLOAD_TRIES)
    timeout_s = plan.options.start_timeout or math.inf
    try:
        sends_code = _take_hold(kube, objects, tell) != code.sha256 and not payload.is_code_in_secret
        objects.secret["data"] = payload.secret_data()
        has_uploads = payload.job["resumes"] or sends_code
        deadline_s = _CREATING_S + (min(timeout_s, 86400) + _UPLOADING_S if has_uploads else 0)
        job, verdict = _create(kube, objects, round(deadline_s), tell)
        if not has_uploads:
            _commit(kube, objects, verdict)
        pod = await_running(kube, name, job.run_id, SUPERVISOR, timeout_s, tell)
        if sends_code:
            uploads.retry(lambda: _send_code(job, pod, code), Unreachable)
        if request.resume_dir:
            uploads.retry(lambda: _send_outputs(job, pod, request), Unreachable)
        if has_uploads:
            _commit(kube, objects, verdict)
    except BaseException as error:
        _roll_back(kube, objects, tell)
        if isinstance(error, ApiError) and error.status == 409:
            if "jobs.batch" in error.words and any(
                f'"{each}"' in error.words for each in (name, supervisor_name(name))
            ):
                raise home.name_in_use(name) from error
            raise BadInput(
                f"the job needs a name that another object has: {error.words}. Choose another --name."
            ) from error
        raise
    home.remember(name, KUBERNETES, kube.where, plan.spec.project)
    if not payload.is_code_in_secret:
        with suppress(OSError), open(os.path.join(home.job_dir(name), CODE_FILE), "wb") as file:
            file.writelines(code.chunks())


def _take_hold(kube: Kube, objects: Objects, tell: Tell) -> str:
    """Return the hash of the code's archive that held pods have already."""
    job, about = objects.payload.job, objects.payload.about
    if not objects.hold:
        return ""
    code = holds.take_or_create(kube, objects.hold, job, tell)
    assert job["held"]
    about["hold"] = job["held"]["id"]
    objects.supervisor["metadata"]["annotations"] = marks.write_about(about)
    return code


def _create(kube: Kube, objects: Objects, deadline_s: int, tell: Tell) -> tuple[JobObjects, Object]:
    """Return the job, and the Job that shows its verdict."""
    tentative = copy.deepcopy(objects.supervisor)
    tentative["spec"].update(activeDeadlineSeconds=deadline_s, ttlSecondsAfterFinished=0)
    owner = kube.create(tentative)
    for each in objects.others:
        network_policy.create_owned(kube, each, owner, tell)
    verdict = {**objects.verdict, "metadata": {**objects.verdict["metadata"], "ownerReferences": marks.owned_by(owner)}}
    return JobObjects(kube, owner), kube.create(verdict)


def _commit(kube: Kube, objects: Objects, verdict: Object) -> None:
    ttl_s = objects.supervisor["spec"].get("ttlSecondsAfterFinished")
    lifted = {"spec": {"activeDeadlineSeconds": None, "ttlSecondsAfterFinished": ttl_s}}
    owned = {"metadata": {"ownerReferences": marks.owned_by(verdict)}}
    kube.patch("jobs", objects.supervisor["metadata"]["name"], {**lifted, **owned})


def _send_code(job: JobObjects, pod: str, archive: Archive) -> None:
    with progress_bar("Sending the project", archive.size) as advance:

        def chunks() -> Iterator[bytes]:
            for chunk in archive.chunks():
                yield chunk
                advance(len(chunk))

        job.run_command(pod, "receive", archive.sha256, str(archive.size), stdin=chunks())


def _send_outputs(job: JobObjects, pod: str, request: Request) -> None:
    """Through the supervisor's pod, which can reach the job's store where this machine may not."""
    command = runtime_command(job.about["python"], layout.COMMANDS, "serve_outputs")
    with store_errors(), pod_stores.open_served(job.kube, pod, command, job.about["outputs"]) as store:
        send_resumed(request, store)
    job.run_command(pod, "resumed")


def _roll_back(kube: Kube, objects: Objects, tell: Tell) -> None:
    name, run_id = objects.verdict["metadata"]["name"], objects.payload.about["run_id"]
    kube.retry_for_s = min(kube.retry_for_s, 10)
    deadline = time.monotonic() + 20
    while True:
        try:
            # By label, since a create may have gone through although its reply never came.
            held = objects.payload.job["held"]
            for each in (run_id, held["id"]) if held else (run_id,):
                if kube.items("jobs", marks.selector(each)):
                    remove_run(kube, each)
            return
        except KeyboardInterrupt:
            if time.monotonic() > deadline:
                raise
        except TfrunError as error:
            if not isinstance(error, ApiError) and isinstance(error, BackendError):
                tell(f"What was created could not be removed. When the cluster answers: tfrun delete -b k8s {name}")
            return
