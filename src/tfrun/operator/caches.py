"""The operator's view of the cluster: TFJobs of every group, and the objects that they own."""

from __future__ import annotations

from collections.abc import Callable

from tfrun.kube import tfjobs
from tfrun.kube.client import ApiError, Kube, Object, api_path
from tfrun.kube.watch import Cache
from tfrun.operator import trimming
from tfrun.operator.render import gangs
from tfrun.operator.settings import Settings
from tfrun.operator.telemetry import log
from tfrun.operator.trimming import Key

_OWNED = f"{tfjobs.OPERATOR_LABEL}={tfjobs.OPERATOR_NAME}"
Listener = Callable[[Key, Object, bool], None]


class Caches:
    """Each listener is told the job's key, the object, and whether it has gone."""

    def __init__(self, kube: Kube, settings: Settings, on_job: Listener, on_pod: Listener, on_other: Listener) -> None:
        self._kube, self._namespace, self._on_job = kube, settings.namespace, on_job
        self._jobs: dict[tuple[str, str], Cache[Key]] = {}
        self._missing: set[tuple[str, str]] = set()

        def owned(
            version: str, resource: str, labels: str, trim: Callable[[Object], Object], tell: Listener
        ) -> Cache[Key]:
            return Cache(kube, api_path(version, resource, self._namespace), labels, trimming.key_of_owner, trim, tell)

        self._owned = [
            owned("v1", "pods", _OWNED, trimming.trim_pod, on_pod),
            owned("v1", "services", _OWNED, trimming.trim_service, on_other),
        ]
        if settings.gang_scheduler_name:
            # Upstream's have no labels.
            version = gangs.api_version(settings.gang_scheduler_name)
            self._owned.append(owned(version, "podgroups", "", trimming.trim_group, on_other))

    def start(self) -> None:
        for cache in self._owned:
            cache.start()

    @property
    def are_filled(self) -> bool:
        return all(cache.filled.is_set() for cache in (*self._owned, *self._jobs.values()))

    def discover(self) -> None:
        """Watch each kind of TFJob whose CRD has been installed since the last call. Raises BackendError."""
        for kind in tfjobs.RESOURCES:
            if kind in self._jobs:
                continue
            path = api_path(*kind, self._namespace)
            try:
                self._kube.call("GET", path, {"limit": 1})
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                if kind not in self._missing:
                    self._missing.add(kind)
                    log.warning(
                        "%s %s cannot be served yet: %s", *kind, "no CRD" if error.status == 404 else error.words
                    )
                continue
            cache = Cache(self._kube, path, "", trimming.key_of_job, trimming.trim_job, self._on_job)
            self._jobs = {**self._jobs, kind: cache}
            cache.start()

    def job(self, key: Key) -> Object | None:
        return next((tfjob for cache in self._jobs.values() for tfjob in cache.group(key).values()), None)

    def children(self, key: Key) -> tuple[dict[str, Object], dict[str, Object], Object | None]:
        """A job's pods and services by name, and its PodGroup."""
        pods, services, *groups = (cache.group(key) for cache in self._owned)
        return pods, services, next((group for found in groups for group in found.values()), None)

    def refresh_job(self, old: Object, new: Object) -> Object:
        """Take in a newer copy of a job than the watch has brought, and return it as it is kept."""
        new = trimming.trim_job(new)
        for cache in self._jobs.values():
            cache.refresh(old, new)
        return new
