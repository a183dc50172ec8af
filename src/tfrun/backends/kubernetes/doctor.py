"""Whether this user can run jobs in this namespace. Nothing is created: the cluster is only asked."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tfrun.backends.base import Check
from tfrun.config.layers import Layer
from tfrun.config.resolved import Options
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BackendError
from tfrun.core.job import COMMAND, Program, RoleSpec
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.kube import pods
from tfrun.kube.client import ApiError, Kube, Object, unless_status
from tfrun.kube.quantities import parse
from tfrun.kube.renderer import default_image
from tfrun.kube.waiting import explain
from tfrun.runtime.debug import suppress

# Sidecars that end with the task came with this version.
OLDEST_VERSION = (1, 29)
_ALL_VERBS = ("create", "get", "list", "patch", "delete", "deletecollection")
RIGHTS = {
    "jobs": _ALL_VERBS,
    "pods": _ALL_VERBS,
    "pods/log": ("get",),
    "pods/exec": ("create", "get"),
    "secrets": ("create", "get", "list", "delete", "deletecollection"),
    "services": ("create", "get", "list", "delete"),
    "configmaps": ("create", "get", "list", "patch", "delete"),
    "events": ("list",),
    "persistentvolumeclaims": ("get",),
}
# What the smallest job takes of a quota: one task, the supervisor and the verdict. Of a size, any room will do.
_LEAST = {"pods": 3, "jobs.batch": 3, "secrets": 1, "services": 2}
_SIZES = ("cpu", "memory")


def checks(settings: Layer) -> Iterator[Check]:
    try:
        kube = Kube.connect(settings)
        yield _login(kube)
    except BackendError as error:
        yield Check.failed("login", error)
        return
    steps: dict[str, Callable[[], Check]] = {
        "version": lambda: version_check(kube.call("GET", "/version")),
        "rights": lambda: _rights(kube),
        "quota": lambda: _quota(kube),
        "admission": lambda: _admission(kube, settings),
    }
    for name, step in steps.items():
        try:
            yield step()
        except BackendError as error:
            yield Check.failed(name, error)


def version_check(about: Object) -> Check:
    version = str(about.get("gitVersion"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_VERSION:
        return Check("version", f"Kubernetes {version}")
    oldest = ".".join(map(str, OLDEST_VERSION))
    return Check("version", f"Kubernetes {version}", f"tfrun needs {oldest} or later. Ask an admin to upgrade it.")


def _login(kube: Kube) -> Check:
    # Unlike /version, this is refused to someone who is not logged in.
    _may(kube, "pods", "get")
    who = "logged in"
    # Clusters before 1.28 cannot say who.
    with suppress(ApiError):
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        review = kube.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=body)
        who = review["status"]["userInfo"]["username"]
    through = f"context {kube.login.context}" if kube.login.context else "this pod's service account"
    return Check("login", f"{who} at {kube.login.configuration.host}, through {through}")


def _rights(kube: Kube) -> Check:
    needed = [(resource, verb) for resource, verbs in RIGHTS.items() for verb in verbs]
    with ThreadPoolExecutor(4) as pool:
        allowed = list(pool.map(lambda right: _may(kube, *right), needed))
    missing: dict[str, list[str]] = {}
    for (resource, verb), has in zip(needed, allowed, strict=True):
        if not has:
            missing.setdefault(resource, []).append(verb)
    if not missing:
        return Check("rights", f"all {len(needed)} that tfrun needs, in {kube.namespace}")
    listed = "; ".join(f"{resource}: {', '.join(verbs)}" for resource, verbs in missing.items())
    return Check(
        "rights",
        f"missing in {kube.namespace}: {listed}" if any(allowed) else f"none in {kube.namespace}",
        "Choose your own namespace with -n, or ask an admin to run: "
        f"kubectl create rolebinding NAME --clusterrole=edit --user=YOU -n {kube.namespace}",
    )


def _may(kube: Kube, resource: str, verb: str) -> bool:
    kind, _, part = resource.partition("/")
    group = "batch" if kind == "jobs" else ""
    asked = {"namespace": kube.namespace, "verb": verb, "group": group, "resource": kind, "subresource": part}
    body = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked},
    }
    review = kube.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body=body)
    return bool(review["status"].get("allowed"))


def _quota(kube: Kube) -> Check:
    with unless_status(403):
        return quota_check(kube.items("resourcequotas"))
    return Check("quota", "unknown: you may not read it, and jobs do not need to")


def quota_check(quotas: list[Object]) -> Check:
    told, full = [], []
    for quota in quotas:
        status, spec = quota.get("status", {}), quota.get("spec", {})
        # A quota with a scope may not count tfrun's pods at all. The dry run tells.
        applies = not (spec.get("scopes") or spec.get("scopeSelector"))
        for resource, hard in status.get("hard", {}).items():
            used = status.get("used", {}).get(resource, "0")
            told.append(f"{resource} {used} of {hard}")
            room, bare = parse(hard) - parse(used), re.sub(r"^(count/|requests\.|limits\.)", "", resource)
            if applies and (room < _LEAST[bare] if bare in _LEAST else bare in _SIZES and room <= 0):
                full.append(f"{resource} in {quota['metadata']['name']}")
    fix = f"No job has room: {', '.join(full)}. Delete old jobs (`tfrun status` lists them), or have it raised."
    return Check("quota", f"used: {', '.join(told)}" if told else "none", fix if full else "")


def _admission(kube: Kube, settings: Layer) -> Check:
    """The server's dry run goes through Pod Security, quotas and webhooks, as a real pod would."""
    bare = RoleSpec(WORKER, 1, Program(COMMAND, "true"))
    sized = RoleSpec(WORKER, 1, bare.program, cpus=0.1, memory_bytes=128 * 2**20)
    try:
        try:
            kube.create(_probe(kube, bare, settings), dry_run=True)
        except ApiError as error:
            if "must specify" not in error.words:
                raise
            kube.create(_probe(kube, sized, settings), dry_run=True)
            return Check("admission", "a restricted pod is admitted if it states its sizes: use --cpus and --memory")
    except ApiError as error:
        words = re.sub(r'^pods "[^"]*" is forbidden: ', "", error.words)
        otherwise = "Ask an admin what pods in this namespace must have. --pod-file can add it."
        fix = "Get the missing rights first." if " cannot " in words else explain(words).advice or otherwise
        return Check("admission", f"a restricted pod is refused: {words}", fix)
    return Check("admission", "a restricted pod is admitted")


def _probe(kube: Kube, role: RoleSpec, settings: Layer) -> Object:
    options = Options(settings)
    pod = pods.task_pod(TENSORFLOW, role, {}, options)
    pod["spec"]["containers"][0]["image"] = options.image or default_image(TENSORFLOW, None, False, options.registry)
    if kube.is_openshift():
        pods.leave_user_to_cluster(pod)
    pod["metadata"]["name"] = f"tfrun-doctor-{os.urandom(3).hex()}"
    return {"apiVersion": "v1", "kind": "Pod", **pod}
