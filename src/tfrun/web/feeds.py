"""The end of each watched job's log, kept in memory so that every page and filter shares one reader."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from tfrun.core.cluster import role_of
from tfrun.core.errors import TfrunError
from tfrun.core.log import PROGRESS, Entry
from tfrun.views.console import plain

MOST_LINES_SHOWN = 1000
_MOST_LINE_CHARS = 2000
_MOST_KEPT_CHARS = 16 * 2**20
_ENTRY_OVERHEAD_CHARS = 300
_MOST_FEEDS = 8


@dataclass(frozen=True)
class Line:
    time: float
    task: str
    attempt: int
    text: str


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    # Pass it as `after` to get only what is newer.
    cursor: int
    # Whether earlier lines were left out, or not searched.
    is_cut: bool
    is_last: bool
    problem: str


class Feed:
    def __init__(self, entries: Callable[[], Iterable[Entry]]) -> None:
        self._lock = threading.Lock()
        self._kept: deque[Entry] = deque()
        self._kept_chars = self._count = 0
        self._wanted, self._ended = True, False
        self.problem = ""
        threading.Thread(target=self._follow, args=(entries,), daemon=True).start()

    def close(self) -> None:
        """The reader ends with the next entry, or with the job."""
        self._wanted = False

    def page(self, after: int, task: str, needle: str) -> Page:
        with self._lock:
            count, ended = self._count, self._ended
            unseen = count - after if 0 <= after <= count else count
            newest_first = list(itertools.islice(reversed(self._kept), unseen))
        found = list(itertools.islice(_matches(newest_first, task, needle.lower()), MOST_LINES_SHOWN + 1))
        is_cut = len(found) > MOST_LINES_SHOWN or len(newest_first) < unseen
        return Page(found[:MOST_LINES_SHOWN][::-1], count, is_cut, ended, self.problem)

    def _follow(self, entries: Callable[[], Iterable[Entry]]) -> None:
        try:
            for entry in entries():
                if not self._wanted:
                    return
                if entry.type != PROGRESS:
                    self._keep(entry)
        except (TfrunError, OSError) as error:
            self.problem = str(error)
        finally:
            self._ended = True

    def _keep(self, entry: Entry) -> None:
        with self._lock:
            self._kept.append(entry)
            self._count += 1
            self._kept_chars += len(entry.text) + _ENTRY_OVERHEAD_CHARS
            while self._kept_chars > _MOST_KEPT_CHARS and len(self._kept) > 1:
                self._kept_chars -= len(self._kept.popleft().text) + _ENTRY_OVERHEAD_CHARS


class Feeds:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._feeds: OrderedDict[Hashable, Feed] = OrderedDict()

    def of(self, job: Hashable, entries: Callable[[], Iterable[Entry]], retry: bool) -> Feed:
        """With `retry`, one whose reader failed is made anew."""
        with self._lock:
            if job not in self._feeds or (retry and self._feeds[job].problem):
                self._feeds[job] = Feed(entries)
            self._feeds.move_to_end(job)
            if len(self._feeds) > _MOST_FEEDS:
                self._feeds.popitem(last=False)[1].close()
            return self._feeds[job]


def _matches(newest_first: list[Entry], task: str, needle: str) -> Iterator[Line]:
    for entry in newest_first:
        if task and (not entry.task or task not in (entry.task, role_of(entry.task))):
            continue
        if needle and "\x1b" not in entry.text and needle not in entry.text.lower():
            continue
        for text in map(plain, reversed(entry.texts)):
            if needle in text.lower():
                shown = text if len(text) <= _MOST_LINE_CHARS else text[:_MOST_LINE_CHARS] + " …"
                yield Line(entry.time, entry.task, entry.attempt, shown)
