"""Reading a job's log: batches of numbered lines, progress bars and notices, in the order they arrived."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any, Iterable, Iterator

from tfrun.core.cluster import index_of, role_of
from tfrun.core.units import plural

LINES, PROGRESS, NOTICE, GAP = "lines", "progress", "notice", "gap"
# Its text is a core.progress.Progress as JSON, with only the metrics that were reported at that step.
METRICS = "metrics"
# A log that has lost its start begins with one of these for each source.
ROTATED = "rotated"


@dataclass(frozen=True)
class LogLine:
    time: float
    task: str
    role: str
    index: int
    attempt: int
    stream: str
    text: str

    def __str__(self) -> str:
        return f"[{self.task}] {self.text}"


@dataclass(frozen=True)
class Entry:
    type: str
    time: float
    text: str
    task: str = ""
    attempt: int = 0
    stream: str = ""
    # A traceback that the summary will show, or the noise of a task going down with another.
    fold: bool = False

    @property
    def texts(self) -> list[str]:
        return self.text.split("\n")[:-1] if self.type == LINES else [self.text]

    def lines(self) -> Iterator[LogLine]:
        role, index = role_of(self.task), index_of(self.task)
        for text in self.texts:
            yield LogLine(self.time, self.task, role, index, self.attempt, self.stream, text)


def parse_entry(line: bytes) -> dict[str, Any] | None:
    try:
        data = json.loads(line)
    except ValueError:
        return None  # Half a line, from a writer that was killed. The numbers tell what it held.
    return data if isinstance(data, dict) else None


def with_last_drawings(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Leave out the drawings of progress bars, and end with the last one of each unfinished bar, as a line."""
    drawings: dict[tuple[str, int, str], Entry] = {}
    for entry in entries:
        source = entry.task, entry.attempt, entry.stream
        if entry.type == PROGRESS:
            drawings[source] = entry
            continue
        if entry.type == LINES:
            drawings.pop(source, None)
        yield entry
    for entry in drawings.values():
        yield replace(entry, type=LINES, text=entry.text + "\n")


class LogReader:
    """Drops lines that were recorded twice, and names those that never arrived."""

    def __init__(self) -> None:
        self._next_line: dict[str, int] = {}

    def read(self, raw_lines: Iterable[bytes]) -> Iterator[Entry]:
        for data in filter(None, map(parse_entry, raw_lines)):
            yield from self.entries(data)

    def entries(self, data: dict[str, Any]) -> Iterator[Entry]:
        kind = data.get("type")
        if kind == NOTICE:
            yield Entry(NOTICE, data["time"], data["text"])
        elif kind == METRICS:
            yield Entry(METRICS, data["time"], data["text"], data["task"], data["attempt"])
        elif kind == ROTATED and data["source"] not in self._next_line:
            self._next_line[data["source"]] = data["first"]
            text = f"[tfrun: {plural(data['first'] - 1, 'earlier line')} dropped: {data['text']}]"
            yield Entry(GAP, data["time"], text, data["task"], data["attempt"], data["stream"])
        elif kind in (LINES, PROGRESS):
            labels = (data["task"], data["attempt"], data["stream"])
            if kind == LINES:
                missed = data["first"] - self._next_line.get(data["source"], 1)
                if missed < 0:
                    return
                self._next_line[data["source"]] = data["first"] + data["count"]
                if missed:
                    yield Entry(GAP, data["time"], f"[tfrun: {plural(missed, 'line')} missing here]", *labels)
            yield Entry(kind, data["time"], data["text"], *labels, data.get("fold", False))
