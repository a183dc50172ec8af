"""The log of a job with no supervisor, which is that of its pods. Kubernetes merges stderr into stdout."""

from __future__ import annotations

import heapq
import queue
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from tfrun.core.errors import BackendError
from tfrun.core.log import GAP, LINES, NOTICE, Entry
from tfrun.kube.client import ApiError, Kube, Object, Unreachable
from tfrun.kube.pod_status import failed_init, seconds
from tfrun.runtime.debug import suppress
from tfrun.runtime.retry import Backoff

_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d) ?(.*)", re.DOTALL)
# Each stream holds a socket. A larger run takes turns.
_MOST_STREAMS = 100
# stdout and stderr are stamped apart, so lines are not quite in order of time.
_OVERLAP_S = 2
_LAST_TRIES, _PAUSE_S, _DRAIN_S = 5, 0.5, 10.0


class PodLog:
    """One container's log, read in as many requests as it takes. No line is given twice."""

    def __init__(self, kube: Kube, task: str, pod: str, container: str, previous: bool = False) -> None:
        self._previous = previous
        self._kube, self._task, self._pod, self._container = kube, task, pod, container
        # The API resumes only at a whole second, so the lines of the last seconds are kept to tell repeats by.
        self._recent: dict[float, Counter[bytes]] = {}

    def read(self, follow: bool) -> Iterator[Entry]:
        since = max(self._recent) - _OVERLAP_S if self._recent else None
        since_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since)) if since else None
        repeats = sum(self._recent.values(), Counter[bytes]())
        for raw in self._kube.log_lines(
            self._pod, self._container, timestamps=True, follow=follow, sinceTime=since_time, previous=self._previous
        ):
            match = _STAMPED.match(raw)
            if not match:
                # The kubelet tells of its own trouble in the body of a reply that says 200.
                words = raw.decode(errors="replace")
                raise ApiError(words, 400, words)
            if repeats[raw]:
                repeats[raw] -= 1
                continue
            second = _second(match[1] + match[3])
            self._remember(second, raw)
            # Of a progress bar, only its last state.
            text = match[4].rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
            yield Entry(LINES, second + float(match[2] or 0), text + "\n", self._task, 1, "stdout")

    def read_rest(self) -> Iterator[Entry]:
        """What is there now, or a line that says why not."""
        for is_last in Backoff(_PAUSE_S, tries=_LAST_TRIES):
            try:
                with suppress(*(() if is_last else (Unreachable,))):
                    yield from self.read(follow=False)
                    return
            except ApiError as error:
                if error.status in (401, 403):
                    raise
                yield gap(self._task, f"lines may be missing here: {error.words}")
                return

    def _remember(self, second: float, raw: bytes) -> None:
        if second not in self._recent:
            self._recent = {at: lines for at, lines in self._recent.items() if at >= second - _OVERLAP_S}
            self._recent[second] = Counter()
        self._recent[second][raw] += 1


class View(NamedTuple):
    """A job's pods at one moment."""

    # Of those that have started, by uid, and the uids of those that may write more.
    logs: dict[str, PodLog]
    live: set[str]
    # Why the job is not running, if it is not.
    waiting: str


def polls(timeout_s: float | None = None) -> Backoff:
    """Often at first, when most things go wrong, and then seldom enough for a run of days."""
    return Backoff(0.3, 3.0, growth=1.02, timeout_s=timeout_s)


def read(view: View) -> Iterator[Entry]:
    logs = list(view.logs.values())
    for first in range(0, len(logs), _MOST_STREAMS):
        yield from heapq.merge(*(log.read_rest() for log in logs[first:][:_MOST_STREAMS]), key=lambda entry: entry.time)


def of_failed_inits(kube: Kube, pods: Mapping[str, Object]) -> Iterator[Entry]:
    """The output of each init container that has kept its task from starting. `pods` is by task."""
    for task, pod in pods.items():
        if init := failed_init(pod):
            yield from PodLog(kube, task, pod["metadata"]["name"], init["name"]).read_rest()


def follow(look: Callable[[], tuple[View, bool]]) -> Iterator[Entry]:
    """Lines as they come and reasons for waiting as they change, until `look` says that its view is the last."""
    followers, said, pauses, is_last = _Followers(), "", polls(), False
    try:
        while not is_last:
            view, is_last = look()
            if view.waiting not in ("", said):
                said = view.waiting
                yield Entry(NOTICE, time.time(), said)
            for uid, log in view.logs.items():
                followers.add(uid, log, streamed=len(view.logs) <= _MOST_STREAMS)
            for uid in followers.over.keys() - view.live:
                followers.over[uid].set()
            yield from followers.finish() if is_last else followers.take(pauses.next_pause_s())
    finally:
        followers.close()


def gap(task: str, words: str, attempt: int = 1) -> Entry:
    return Entry(GAP, time.time(), f"[tfrun: {words}]", task, attempt, "stderr")


class _Followers:
    """A thread for each pod, and one queue of what they have read."""

    def __init__(self) -> None:
        # Set when a pod's container has ended, so that one more read gets all of its log.
        self.over: dict[str, threading.Event] = {}
        # None says that a thread is done.
        self._queue: queue.Queue[Entry | BackendError | None] = queue.Queue(10_000)
        self._turns = threading.Semaphore(_MOST_STREAMS)
        self._closed = False
        self._done = 0

    def add(self, uid: str, log: PodLog, streamed: bool) -> None:
        if uid not in self.over:
            self.over[uid] = threading.Event()
            threading.Thread(target=self._follow, args=(log, self.over[uid], streamed), daemon=True).start()

    def take(self, for_s: float) -> Iterator[Entry]:
        deadline = time.monotonic() + for_s
        with suppress(queue.Empty):
            while (left_s := deadline - time.monotonic()) > 0:
                yield from self._next(left_s)

    def finish(self) -> Iterator[Entry]:
        for over in self.over.values():
            over.set()
        try:
            while self._done < len(self.over):
                yield from self._next(_DRAIN_S)
        except queue.Empty:
            yield Entry(NOTICE, time.time(), "A node does not answer, so the last lines of a log may be missing.")

    def close(self) -> None:
        self._closed = True
        for over in self.over.values():
            over.set()

    def _next(self, timeout_s: float) -> Iterator[Entry]:
        item = self._queue.get(timeout=timeout_s)
        if isinstance(item, BackendError):
            raise item
        if item is None:
            self._done += 1
        else:
            yield item

    def _follow(self, log: PodLog, over: threading.Event, streamed: bool) -> None:
        try:
            while not over.is_set():
                try:
                    self._forward(log.read(follow=streamed))
                except (ApiError, Unreachable) as error:
                    if isinstance(error, ApiError) and error.status in (401, 403):
                        raise
                over.wait(_PAUSE_S if streamed else 10 * _PAUSE_S)
            if not self._closed:
                self._forward(log.read_rest())
        except BackendError as error:
            self._put(error)
        self._put(None)

    def _forward(self, entries: Iterator[Entry]) -> None:
        with self._turns:
            for entry in entries:
                if not self._put(entry):
                    return

    def _put(self, item: Entry | BackendError | None) -> bool:
        while not self._closed:
            with suppress(queue.Full):
                self._queue.put(item, timeout=_PAUSE_S)
                return True
        return False


@lru_cache(maxsize=256)
def _second(timestamp: bytes) -> float:
    return seconds(timestamp.decode())
