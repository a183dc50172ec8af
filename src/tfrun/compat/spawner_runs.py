"""What `tf-spawner` does on the cluster: start a run, or delete one by its tag."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from typing import TypeVar

from tfrun.backends import home
from tfrun.backends.kubernetes.backend import KubernetesBackend
from tfrun.backends.kubernetes.plain import objects
from tfrun.backends.kubernetes.plain.bundle import MAX_DATA_BYTES
from tfrun.cli.watching import watch
from tfrun.client.handle import Handle
from tfrun.compat import spawner_files
from tfrun.compat.spawner_objects import SCRIPT_PATH, SECRET, TAG_LABEL, Spawn, build, default_pod, default_service
from tfrun.config.backends import KUBERNETES
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BadInput, NameInUse, TfrunError
from tfrun.core.units import format_bytes
from tfrun.frameworks.tensorflow.cluster import cluster_problems, size_problems
from tfrun.kube import marks
from tfrun.kube.client import Kube
from tfrun.kube.pods import leave_user_to_cluster
from tfrun.runtime.debug import suppress
from tfrun.views.console import Console

T = TypeVar("T")

POD_FILE, SERVICE_FILE = "pod.yaml", "service.yaml"


def start(options: argparse.Namespace, tag: str) -> int:
    console = Console()
    spawn, warnings = read_spawn(options, tag)
    console.warn(*warnings)
    kube = Kube.connect({"namespace": options.namespace})
    if _pod_path(options) is None and kube.is_openshift():
        leave_user_to_cluster(spawn.pod)
    named = f"{marks.JOB_LABEL}={tag}"
    if kube.items("jobs", named, most=1) or kube.items("configmaps", f"{named},!{TAG_LABEL}", most=1):
        raise NameInUse(f"a tfrun job in {kube.namespace} is named {tag}. Choose another tag with -t or -r.")
    try:
        objects.create(kube, build(spawn), console.warn)
    except objects.Taken as error:
        raise _in_use(kube, error) from error
    print(f"generated with label {TAG_LABEL}={tag}", flush=True)
    is_remembered = _remember(kube, tag, console)
    if options.wait:
        opening = f"Following {tag}. Ctrl-C stops only the watching."
        return watch(Handle(tag, KubernetesBackend(kube.where)), as_json=False, opening=opening)
    if is_remembered:
        console.say(f"Follow it:  tfrun attach {tag}")
    console.say(f"Remove it:  {_delete_command(kube, tag)}")
    return 0


def delete(options: argparse.Namespace, tag: str) -> int:
    """Goes by the tag alone, so it also removes what the original tool made."""
    kube, tagged = Kube.connect({"namespace": options.namespace}), f"{TAG_LABEL}={tag}"
    found = [
        (resource, each["metadata"]["name"])
        for resource in ("configmaps", "services", "pods")
        for each in kube.items(resource, tagged)
    ]
    secret = kube.get("secrets", SECRET)
    if secret and secret["metadata"].get("labels", {}).get(TAG_LABEL) == tag:
        found.append(("secrets", SECRET))
    if not found:
        print(f"nothing in {kube.namespace} is labelled {tagged}")
        return 0
    if not _confirmed(f"Delete all that is labelled {tagged} in {kube.namespace}? y/[n]"):
        raise TfrunError("nothing was deleted, since the answer was not y.")
    objects.delete_pods(kube, tagged)
    for resource, name in found:
        print(f"deleting {resource[:-1]} {name}", flush=True)
        if resource != "pods":
            kube.delete(resource, name)
    # The pods' names are fixed, so the next run can start only once these have gone.
    objects.remove_pods(kube, tagged)
    home.forget(tag, kube.where)
    return 0


def read_spawn(options: argparse.Namespace, tag: str) -> tuple[Spawn, list[str]]:
    """Return the run and any warnings. Needs no cluster, and raises BadInput with all that is wrong."""
    counts = {WORKER: options.workers}
    # This TF_CONFIG has a space after each comma.
    problems = cluster_problems(counts) or size_problems(counts, f" {WORKER}{options.workers}:{options.port}")

    def read(reader: Callable[[str], T], path: str | None) -> T | None:
        try:
            return None if path is None else reader(path)
        except BadInput as error:
            problems.extend(error.problems)
            return None

    script = read(spawner_files.read_script, options.training_script_path)
    pod = read(spawner_files.read_pod, _pod_path(options))
    service = read(spawner_files.read_service, SERVICE_FILE if os.path.exists(SERVICE_FILE) else None)
    command = read(spawner_files.read_command, options.command)
    variables = read(spawner_files.read_variables, options.env_file) or {}
    if sum(len(value.encode()) for value in variables.values()) > MAX_DATA_BYTES:
        problems.append(f"{options.env_file}: a Secret holds {format_bytes(MAX_DATA_BYTES)}. Pass less as variables.")
    if problems or script is None:
        raise BadInput(*problems)
    warnings = [
        f"the quotes around the value of {name} are part of it, as in TF-Spawner. Remove them if they are not meant."
        for name, value in variables.items()
        if re.fullmatch(r"""(["']).*\1""", value)
    ]
    if pod and pod["spec"]["containers"][0].pop("env", None):
        warnings.append("the `env` of the pod file is left out, as in TF-Spawner. Put its variables in an --env-file.")
    if pod and not (command or any(map(pod["spec"]["containers"][0].get, ("command", "args")))):
        warnings.append(
            "the pod file has no `command`, so the image's entrypoint runs, and it may exit 0 without the script. "
            f"Add `command: [python, {SCRIPT_PATH}]` to its container."
        )
    templates = (pod or default_pod(), service or default_service())
    return Spawn(tag, options.workers, options.port, options.image, script, *templates, command, variables), warnings


def _pod_path(options: argparse.Namespace) -> str | None:
    if options.pod_file is not None:
        return str(options.pod_file)
    return POD_FILE if os.path.exists(POD_FILE) else None


def _in_use(kube: Kube, taken: objects.Taken) -> NameInUse:
    holder = kube.get(f"{taken.kind.lower()}s", taken.name) or {"metadata": {}}
    tag = holder["metadata"].get("labels", {}).get(TAG_LABEL)
    if tag:
        return NameInUse(
            f"the run tagged {tag} is still in {kube.namespace}, and fixed names allow one run in a namespace. "
            f"Remove it with: {_delete_command(kube, tag)}"
        )
    return NameInUse(
        f"{kube.namespace} already has a {taken.kind} named {taken.name}, and tf-spawner's names are fixed. "
        "Delete it, or choose another namespace with -n."
    )


def _delete_command(kube: Kube, tag: str) -> str:
    return f"tf-spawner -d {tag}" + ("" if kube.namespace == kube.login.namespace else f" -n {kube.namespace}")


def _confirmed(question: str) -> bool:
    print(question, flush=True)
    try:
        return input() == "y"
    except EOFError:
        return False


def _remember(kube: Kube, tag: str, console: Console) -> bool:
    home.remember(tag, KUBERNETES, kube.where, project=os.getcwd())
    with suppress(TfrunError, OSError):
        if (home.job_document(tag) or {}).get("where") == kube.where:
            return True
    console.warn(f"tfrun's verbs will not find this run as {tag}: a local job has that name, or TFRUN_HOME is full.")
    return False
