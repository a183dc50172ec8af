"""Each watched job's log, in a temporary database, so that all pages share one reader and reach any line."""

from __future__ import annotations

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tfrun.core.cluster import role_of
from tfrun.core.errors import TfrunError
from tfrun.core.log import LINES, METRICS, PROGRESS, Entry
from tfrun.views.console import plain

LINES_A_PAGE = 1000
_MOST_LINE_CHARS = 2000
_MOST_FEEDS = 8


class Choice(NamedTuple):
    """Which lines to show. An empty field takes all."""

    # Or a role.
    task: str = ""
    attempt: int = 0
    needle: str = ""


@dataclass(frozen=True)
class Line:
    id: int
    time: float
    task: str
    attempt: int
    text: str
    # Of the whole line, whose text may be cut.
    length: int


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    # Whether more lines match, in the direction that was asked for.
    has_more: bool
    # The id of the newest line that has been read.
    newest: int
    # The latest drawing of each progress bar that is not finished.
    bars: list[Line]
    is_last: bool
    problem: str


class Feed:
    def __init__(self, entries: Callable[[], Iterable[Entry]]) -> None:
        self._lock = threading.Lock()
        # With no name, it is in a file that SQLite has already removed, and that only this user could read.
        self._lines = sqlite3.connect("", check_same_thread=False)
        self._lines.execute("CREATE TABLE lines (time, task, role, attempt, text)")
        self._lines.create_function("folded", 1, str.casefold)
        self._bars: dict[tuple[str, str], Entry] = {}
        self._count = 0
        self._wanted, self.has_ended = True, False
        self.metrics: list[Entry] = []
        self.problem = ""
        threading.Thread(target=self._follow, args=(entries,), daemon=True).start()

    def close(self) -> None:
        """The reader ends with the next entry, or with the job."""
        self._wanted = False

    def page(self, choice: Choice, after: int | None = None, before: int | None = None) -> Page:
        """The first lines `after` an id, or else the last ones, which may be `before` one."""
        # SQLite's own `lower` is far quicker, and knows only ASCII.
        fold = "lower" if choice.needle.isascii() else "folded"
        query = f"""
            SELECT rowid, time, task, attempt, substr(text, 1, {_MOST_LINE_CHARS}), length(text) FROM lines
            WHERE rowid > :after AND rowid < :before AND (:task = '' OR :task IN (task, role))
                AND :attempt IN (0, attempt) AND (:needle = '' OR instr({fold}(text), :needle))
            ORDER BY rowid {"DESC" if after is None else "ASC"} LIMIT {LINES_A_PAGE + 1}
        """
        with self._lock:
            count, ended, drawn = self._count, self.has_ended, list(self._bars.values())
            values = {**choice._asdict(), "needle": plain(choice.needle).casefold(), "task": plain(choice.task)}
            rows = self._lines.execute(query, {**values, "after": after or 0, "before": before or count + 1}).fetchall()
        bars = [
            Line(0, bar.time, bar.task, bar.attempt, text[:_MOST_LINE_CHARS], 0)
            for bar in drawn
            if choice.task in ("", bar.task, role_of(bar.task)) and choice.attempt in (0, bar.attempt)
            if choice.needle.casefold() in (text := plain(bar.text)).casefold()
        ]
        lines = [Line(*row) for row in sorted(rows[:LINES_A_PAGE])]
        return Page(lines, len(rows) > LINES_A_PAGE, count, bars, ended, self.problem)

    def whole_line(self, line_id: int) -> str:
        with self._lock:
            found = self._lines.execute("SELECT text FROM lines WHERE rowid = ?", [line_id]).fetchone()
        return str(found[0]) if found else ""

    def _follow(self, entries: Callable[[], Iterable[Entry]]) -> None:
        try:
            for entry in entries():
                if not self._wanted:
                    return
                self._keep(entry)
        except (TfrunError, OSError, sqlite3.Error) as error:
            self.problem = str(error)
        finally:
            self.has_ended = True

    def _keep(self, entry: Entry) -> None:
        if entry.type == METRICS:
            self.metrics.append(entry)
            return
        with self._lock:
            if entry.type == PROGRESS:
                self._bars[entry.task, entry.stream] = entry
                return
            if entry.type == LINES:
                self._bars.pop((entry.task, entry.stream), None)
            role = role_of(entry.task) if entry.task else ""
            rows = [(entry.time, entry.task, role, entry.attempt, plain(text)) for text in entry.texts]
            self._lines.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", rows)
            self._count += len(rows)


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
