"""Events on TFJobs. They are sent in the background and may be dropped: no job waits for one."""

from __future__ import annotations

import logging
import os
import queue
import threading
import time

from tfrun.core.errors import BackendError
from tfrun.core.units import name_some
from tfrun.kube.client import Kube, Object, api_path
from tfrun.operator.telemetry import log, timestamp
from tfrun.runtime.debug import suppress

_BACKLOG, _SENDERS, _LONGEST_MESSAGE = 10_000, 2, 1024
# For more objects than this, an event each would double the writes of a large job.
_MOST_NAMED = 16
_OF_REPLICAS = ("Pod", "Service", "ExitedWithCode")


def name_in_logs(tfjob: Object) -> str:
    return f"{tfjob['metadata']['namespace']}/{tfjob['metadata']['name']}"


class Events:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube.within(kube.namespace, retry_for_s=2)
        self._backlog: queue.Queue[Object] = queue.Queue(_BACKLOG)

    def start(self) -> None:
        for _ in range(_SENDERS):
            threading.Thread(target=self._send, name="events", daemon=True).start()

    def tell(self, tfjob: Object, reason: str, message: str, warning: bool = False, task: str | None = None) -> None:
        marks = {"job": name_in_logs(tfjob), "replica": task, "reason": reason}
        log.log(logging.WARNING if warning else logging.INFO, "%s", message, extra=marks)
        metadata, now = tfjob["metadata"], timestamp(time.time())
        subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{metadata['name'][:200].rstrip('.-')}.{time.time_ns():x}{os.urandom(2).hex()}"},
            "involvedObject": {"apiVersion": tfjob["apiVersion"], "kind": tfjob["kind"], **subject},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "source": {"component": "tfrun-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(queue.Full):
            self._backlog.put_nowait(event)

    def tell_each(self, tfjob: Object, reason: str, wording: str, names: list[str]) -> None:
        """`wording` has {} where the name of an object goes."""
        if len(names) > _MOST_NAMED:
            self.tell(tfjob, reason, wording.format(name_some(names)))
            return
        prefix = f"{tfjob['metadata']['name']}-"
        for name in names:
            task = name.removeprefix(prefix) if reason.endswith(_OF_REPLICAS) and name.startswith(prefix) else None
            self.tell(tfjob, reason, wording.format(name), task=task)

    def _send(self) -> None:
        while True:
            event = self._backlog.get()
            try:
                self._kube.call("POST", api_path("v1", "events", event["involvedObject"]["namespace"]), body=event)
            except BackendError as error:
                log.debug("an event was lost: %s", error)
