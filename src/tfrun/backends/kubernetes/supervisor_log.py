"""Reading a job's log from its supervisor's pod, through dropped streams and replaced supervisors."""

from __future__ import annotations

import itertools
import math
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

from tfrun.core.ledger import PENDING
from tfrun.core.log import NOTICE, Entry, LogReader, parse_entry
from tfrun.core.status import JobStatus
from tfrun.kube import pods
from tfrun.kube.client import ApiError, Kube, Object, Unreachable
from tfrun.kube.pod_status import container_state
from tfrun.runtime.debug import suppress

_REASON_INTERVAL_S = 3.0
_RECONNECT_S = 0.5
# While following, a laptop's network may be away this long before the watching gives up.
_FOLLOW_TIMEOUT_S = 300.0

# A log entry, as it was written.
Record = dict[str, Any]


class Source(Protocol):
    kube: Kube

    def supervisor_pod(self) -> Object | None: ...

    def has_ended(self) -> bool:
        """Raises NoSuchJob."""

    def waiting(self, logged_state: str) -> tuple[str, str] | None:
        """Why the job is not running: something that changes only with the reason, and a line for the user."""

    def earlier_records(self, is_all: bool) -> Iterator[Record]:
        """Another copy of what the pod's log has lost. With `is_all`, the pod has given nothing."""


def entries(job: Source, follow: bool) -> Iterator[Entry]:
    reader, state, told = LogReader(), PENDING, ""
    for record in log_records(job, follow):
        if record is None:
            if (wait := job.waiting(state)) and wait[0] != told:
                told = wait[0]
                yield Entry(NOTICE, time.time(), wait[1])
        elif record["type"] == "status":
            state = record["status"]["state"]
        else:
            yield from reader.entries(record)


def log_records(job: Source, follow: bool) -> Iterator[Record | None]:
    """The log's entries, each once, and the job's changes of state. None stands for a pause."""
    shown: dict[str, int] = {}
    if follow:
        job.kube.retry_for_s = _FOLLOW_TIMEOUT_S
    records = _with_gaps_filled(job, _records(job, follow))
    for record in _with_pauses(records, _REASON_INTERVAL_S) if follow else records:
        if record is None or record.get("type") in ("status", "rotated"):
            yield record
        elif record.get("n", 0) > shown.get(record.get("by", ""), 0):
            shown[record["by"]] = record["n"]
            yield record


def wait(job: Source, timeout_s: float | None) -> None:
    """Return when the job has ended or the time is up."""
    if timeout_s == 0:
        return
    if timeout_s is None:
        job.kube.retry_for_s = _FOLLOW_TIMEOUT_S
        timeout_s = math.inf
    deadline = time.monotonic() + timeout_s
    for _ in _with_pauses(_records(job, follow=True, from_start=False), min(timeout_s, _REASON_INTERVAL_S)):
        if time.monotonic() >= deadline:
            break


def _records(job: Source, follow: bool, from_start: bool = True) -> Iterator[Record | None]:
    """Parsed lines, some more than once, and None after each stream. Following ends with the final status."""
    resume_at: dict[str, str] = {}
    is_first = from_start
    while True:
        pod = job.supervisor_pod()
        state = container_state(pod)
        broke_off = False
        if pod and ("running" in state or "terminated" in state):
            name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
            start = {"sinceTime": resume_at[uid]} if uid in resume_at else {} if from_start else {"tailLines": 20}
            try:
                for line in job.kube.log_lines(name, pods.CONTAINER, follow=follow, timestamps=True, **start):
                    stamp, _, text = line.partition(b" ")
                    record = parse_entry(text)
                    if record is None:
                        continue
                    if is_first and not record.get("whole"):
                        yield from job.earlier_records(is_all=False)
                    # The API takes whole seconds, so a resumed stream repeats a few lines.
                    is_first, resume_at[uid] = False, stamp[:19].decode() + "Z"
                    yield record
                    if record.get("type") == "status" and JobStatus.from_plain(record["status"]).ended:
                        return
            except Unreachable:
                broke_off = True
            except ApiError as error:
                # The pod has just gone, or its container is between two starts.
                if error.status not in (400, 404, 500):
                    raise
        if not broke_off and (not follow or job.has_ended()):
            if is_first:
                yield from job.earlier_records(is_all=True)
            # A job that ended a moment ago may have written more since the stream closed.
            if not follow or not resume_at:
                return
            follow = False
        yield None
        time.sleep(_RECONNECT_S)


def _with_gaps_filled(job: Source, records: Iterator[Record | None]) -> Iterator[Record | None]:
    """The node may rotate the pod's log while a reader is behind or away, as a sleeping laptop is."""
    newest: dict[str, int] = {}
    for record in records:
        skipped = record and record.get("by") in newest and record["n"] > newest[record["by"]] + 1
        for each in itertools.chain(job.earlier_records(is_all=False) if skipped else (), [record]):
            if each and "by" in each:
                newest[each["by"]] = max(each["n"], newest.get(each["by"], 0))
            yield each


def _with_pauses(records: Iterator[Record | None], pause_s: float) -> Iterator[Record | None]:
    """The same records, with None whenever none has come for `pause_s`."""
    inbox: queue.Queue[Any] = queue.Queue(64)
    abandoned, end = threading.Event(), object()

    def read() -> None:
        outcome: object = end
        try:
            for record in records:
                inbox.put(record)
                if abandoned.is_set():
                    return
        except Exception as error:
            outcome = error
        inbox.put(outcome)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            try:
                item = inbox.get(timeout=pause_s)
            except queue.Empty:
                item = None
            if isinstance(item, Exception):
                raise item
            if item is end:
                return
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            inbox.get_nowait()  # It may be waiting for room.
