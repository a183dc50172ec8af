"""The one renderer of a plan's pods: a template, then the options, the launcher's own parts, and the pod file."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cached_property

from tfrun.config.plan import GPUS_NOT_COUNTED, Plan
from tfrun.config.pod_file import read_pod_file
from tfrun.config.scripts import find_python
from tfrun.core.framework import Framework
from tfrun.core.job import RoleSpec
from tfrun.kube import pods
from tfrun.kube.client import Object

_PRINT_VERSIONS = """
import sys
from importlib import metadata
for name in sys.argv[1:]:
    for found in metadata.distributions(name=name):
        print(found.version)
"""


class PodRenderer:
    def __init__(self, plan: Plan) -> None:
        """Raises BadInput for a pod file that cannot be read."""
        self.plan = plan
        self.overlay = read_pod_file(plan.options.pod_file) if plan.options.pod_file else None
        # Taken out of the overlay, so that --image wins over it.
        in_overlay = pods.main_container(self.overlay).pop("image", None) if self.overlay else None
        self._named_image: str | None = plan.options.image or in_overlay

    def task_pod(self, role: RoleSpec, labels: Mapping[str, str], launch: Callable[[Object], None]) -> Object:
        """`launch` adds what starts the task. The pod file may change all of that, but not `labels`."""
        if template := self.plan.templates.get(role.name):
            pod = pods.own_pod(template, role.name, labels, self.plan)
        else:
            pod = pods.task_pod(self.plan.framework, role, labels, self.plan.options)
        launch(pod)
        pod = self.finished(pod, role)
        pod["metadata"]["labels"].update(labels)
        return pod

    def finished(self, pod: Object, role: RoleSpec) -> Object:
        """With the pod file laid over it, and its image."""
        pod = pods.with_overlay(pod, self.overlay) if self.overlay else pod
        container = pod["spec"]["containers"][0]
        has_gpus = bool(pods.gpu_resources(container))
        if has_gpus and role.name not in self.plan.templates:
            pods.tolerate_gpus(pod)
        self.set_image(pod, container.get("image"), has_gpus)
        pods.keep_claims_read_only(pod)
        pods.keep_last_lines(pod)
        return pod

    def set_image(self, pod: Object, in_template: str | None, with_gpus: bool) -> None:
        image = self._named_image or in_template
        if not image:
            image = default_image(self.plan.framework, self._version, with_gpus, self.plan.options.registry)
            pods.prefer_amd64(pod)
        pod["spec"]["containers"][0]["image"] = image

    def gpu_library(self, role: RoleSpec) -> tuple[str, str] | None:
        """As `Framework.gpu_library`, for a role with GPUs whose image tfrun chooses."""
        is_named = self._named_image or role.name in self.plan.templates
        return None if is_named else self.plan.framework.gpu_library(self._version)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not (self._named_image or self.plan.templates or self._version):
            title = self.plan.framework.title
            warnings.append(f"{title} is not installed here, so the tasks get its latest image. See --image.")
        return warnings + (_gpu_warnings(self.plan, self.overlay) if self.overlay else [])

    @cached_property
    def _version(self) -> str | None:
        return installed_version(self.plan.framework)


def _gpu_warnings(plan: Plan, overlay: Object) -> list[str]:
    """Of the GPUs in a pod file that the task would not use."""
    main, warnings = pods.main_container(overlay), []
    if plan.would_miss_gpus and _has_several_gpus(main):
        warnings.append(f"--pod-file: {GPUS_NOT_COUNTED}")
    for container in overlay["spec"].get("containers") or ():
        if container is not main and pods.gpu_resources(container):
            warnings.append(
                f"--pod-file: the container {container.get('name')} is a sidecar, so its GPUs are not the task's. "
                f"If it is meant to be the task's own, name it {pods.CONTAINER}."
            )
    return warnings


def _has_several_gpus(container: Object) -> bool:
    limits = (container.get("resources") or {}).get("limits") or {}
    return any(str(limits.get(name, 1)) != "1" for name in pods.gpu_resources(container))


def installed_version(framework: Framework) -> str | None:
    """The version that the user's `python` has, or else ours. Never imports the framework."""
    for python in dict.fromkeys(filter(None, [find_python(None), sys.executable])):
        try:
            done = subprocess.run(
                [python, "-c", _PRINT_VERSIONS, *framework.distributions], capture_output=True, text=True
            )
        except OSError:
            continue
        if match := re.match(r"\d+\.\d+\.\d+(rc\d+)?$", done.stdout.partition("\n")[0].partition("+")[0]):
            return match.group()
    return None


def default_image(framework: Framework, version: str | None, with_gpus: bool, registry: str | None) -> str:
    name = framework.image(version, with_gpus)
    return f"{registry.rstrip('/')}/{name}" if registry else name
