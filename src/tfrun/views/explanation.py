"""Why a job is as it is, in parts that a terminal or a page can lay out. It never reads the log."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tfrun.core.causes import TIMEOUT, Failure, last_frames
from tfrun.core.diagnosis import advice_for, closing_lines
from tfrun.core.ledger import CANCELLED, PENDING, SUCCEEDED
from tfrun.core.phrases import first_line, happened, in_full
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration, name_some, plural
from tfrun.frameworks import FRAMEWORKS

_MOST_FOLLOW_ONS = 8
_MOST_TRACEBACK_LINES = 40
_MOST_LINE_CHARS = 500
# Stacks that are older than this at a timeout are those of an earlier silence.
_STACKS_AGE_S = 15.0
_LIBRARY = re.compile(r"/site-packages/|/dist-packages/|/lib(?:64)?/python3\.\d+/|/tfrun/payload/|<frozen ")
# TensorFlow says where a node was made once for each device that reported its error.
_REPEATED_ORIGIN = re.compile(r"^(Detected at node .*\n(?:  .*\n|\n)*)\1+", re.MULTILINE)

# How many lines the live view held back, for each task and attempt.
Folded = Mapping[tuple[str, int], int]


@dataclass(frozen=True)
class Explanation:
    """All of it may quote a task, so it is text to be escaped."""

    headline: str
    evidence: str = ""
    advice: str | None = None
    # A task, and what became of it.
    follow_ons: tuple[tuple[str, str], ...] = ()


def explain(status: JobStatus, folded: Folded | None = None) -> Explanation:
    cause = status.cause
    if not status.ended:
        last_restart = (
            advice_for(FRAMEWORKS[status.framework], status.history[-1].cause) if status.history and not cause else None
        )
        return Explanation(_so_far(status), advice=status.advice or last_restart)
    headline = " ".join(filter(None, [_ending(status), status.note]))
    if cause is None:
        return Explanation(headline)
    evidence = _places_at_timeout(status, cause) or _evidence(cause) + _places_while_waiting(status, cause)
    return Explanation(headline, evidence, status.advice, _follow_ons(cause, status.follow_ons, folded or {}))


def _so_far(status: JobStatus) -> str:
    state = f"Job {status.name} is {status.state.lower()}, {format_duration(status.duration_s)} after it was submitted"
    if status.cause:
        return f"{state}: {_sentence(status.cause.message)}"
    pending = [task.name for task in status.tasks if task.state == PENDING]
    if pending and status.detail == "starting":
        return f"{state}: it waits for {name_some(pending)} to start. The backend has reported no obstacle."
    return f"{state}: {_sentence(status.detail)}" if status.detail else f"{state}. Nothing has gone wrong."


def _ending(status: JobStatus) -> str:
    took = format_duration(status.duration_s)
    if status.state == SUCCEEDED:
        restarts = f", after {plural(status.restarts, 'restart')}" if status.restarts else ""
        return f"Job {status.name} succeeded in {took}{restarts}."
    if status.state == CANCELLED:
        return f"Job {status.name} was cancelled after {took}."
    if status.cause is None:
        return f"Job {status.name} is {status.state.lower()}: {_sentence(status.detail)}"
    cause = status.cause
    code = f" (exit code {cause.exit_code})" if cause.exception and cause.exit_code else ""
    what = happened(cause) if cause.exception else in_full(cause)
    return f"Job {status.name} failed after {took}: {_sentence(what + code)}"


def _sentence(text: str) -> str:
    # A full stop straight after a flag's value would be copied along with it.
    return text if text.endswith(".") or text.rsplit(" ", 2)[-2:][0].startswith("--") else f"{text}."


def _places_at_timeout(status: JobStatus, cause: Failure) -> str:
    stacks = status.saved_stacks
    if cause.kind != TIMEOUT or stacks is None or abs(cause.at - stacks.at) > _STACKS_AGE_S:
        return ""
    return f"At the timeout: {stacks.summary}" if any(group.threads for group in stacks.groups) else ""


def _places_while_waiting(status: JobStatus, cause: Failure) -> str:
    """A collective that times out fails only those that waited. The stacks of that silence show for whom."""
    stacks, began_at = status.saved_stacks, status.history[-1].at if status.history else 0.0
    if not cause.peer_lost or stacks is None or not began_at < stacks.at < cause.at:
        return ""
    return f"\n\nIn a silence {format_duration(cause.at - stacks.at)} earlier: {stacks.summary}"


def _evidence(cause: Failure) -> str:
    if cause.waiting_traceback:
        # TensorFlow's message only says that a peer has gone.
        frames = _own_frames(last_frames(cause.waiting_traceback))
        if frames:
            return f"{cause.waiting_task} was waiting for it at:\n{frames}"
    if cause.traceback:
        # A hung task raised nothing: this is where it stood.
        return ("" if cause.exception else "Its stack:\n") + _own_frames(cause.traceback).rstrip()
    last_lines = "\n".join(map(_cut, closing_lines(cause.last_lines)))
    return last_lines and f"Its last lines:\n{last_lines}"


def _cut(line: str) -> str:
    return line if len(line) <= _MOST_LINE_CHARS else line[:_MOST_LINE_CHARS] + "…"


def _own_frames(traceback: str) -> str:
    """Fold runs of frames inside libraries, and the middle of a very long message."""
    lines: list[str] = []
    hidden, in_library = 0, False
    previous = ""
    for line in _REPEATED_ORIGIN.sub(r"\1", traceback).splitlines():
        # In a graph's own traceback, an empty line follows each frame.
        spacing, previous = not line and previous.startswith('  File "'), line
        if spacing:
            continue
        if line.startswith('  File "'):
            in_library = bool(_LIBRARY.search(line))
            hidden += in_library
        elif not line.startswith("    "):
            in_library = False
        if not in_library:
            if hidden:
                lines.append(f"  ... {plural(hidden, 'frame')} in libraries")
            lines.append(_cut(line))
            hidden = 0
    if len(lines) > _MOST_TRACEBACK_LINES:
        head, tail = _MOST_TRACEBACK_LINES * 3 // 4, _MOST_TRACEBACK_LINES // 4
        lines[head:-tail] = [f"... {plural(len(lines) - head - tail, 'more line')} in the log"]
    return "\n".join(lines)


def _follow_ons(cause: Failure, others: tuple[Failure, ...], folded: Folded) -> tuple[tuple[str, str], ...]:
    rows = []
    for other in others[:_MOST_FOLLOW_ONS]:
        gap = other.at - cause.at
        when = f"{abs(gap):.1f}s {'later' if gap >= 0 else 'earlier'}"
        if other.peer_lost and cause.left_early:
            text = f"{other.exception or other.message}, after losing {cause.task}"
        elif other.peer_lost:
            lost = "a peer" if cause.peer_lost else cause.who
            text = f"{other.exception or other.message} {when}, after losing {lost}"
        elif other.exception and first_line(other.message) == first_line(cause.message):
            text = f"the same {other.exception}, {when}"
        else:
            text = f"{first_line(other.message, 100)}, {when}"
        count = folded.get((other.task or "", other.attempt))
        rows.append((other.who, f"{text} ({plural(count, 'line')})" if count else text))
    if len(others) > _MOST_FOLLOW_ONS:
        rows.append(("...", f"and {len(others) - _MOST_FOLLOW_ONS} more"))
    return tuple(rows)
