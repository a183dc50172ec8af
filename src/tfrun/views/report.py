"""How a job ended or why it waits: the cause first, the follow-ons folded, and the next command last."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping

from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.ledger import CANCELLED, FAILED, SUCCEEDED
from tfrun.core.phrases import first_line, happened
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration, name_some, plural
from tfrun.views.tables import table

_MOST_FOLLOW_ONS = 8
_MOST_TRACEBACK_LINES = 40
_LAST_LINES_SHOWN = 10
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", "/tfrun/payload/", "<frozen ")
_TOLD_BY_MESSAGE = (causes.OUT_OF_MEMORY, causes.PREEMPTED, causes.LOST, causes.HANG, causes.START_FAILED)

Folded = Mapping[tuple[str, int], int]


def outcome(status: JobStatus, folded: Folded | None = None) -> str:
    name, cause = status.name, status.cause
    if status.state != FAILED or cause is None:
        return _paragraphs(_headline(status), status.note, _held_back(folded or {}), _next_steps(status))
    evidence = _own_frames(cause.traceback) or "\n".join(cause.last_lines.splitlines()[-_LAST_LINES_SHOWN:])
    if evidence and not cause.traceback:
        evidence = f"Its last lines:\n{evidence}"
    return _paragraphs(
        " ".join(filter(None, [_headline(status), status.note])),
        textwrap.indent(evidence.rstrip(), "  "),
        status.advice and f"What to do: {status.advice}",
        _follow_ons(cause, status.follow_ons, folded or {}),
        table(
            ([["Log of the cause:", f"tfrun logs {name} {cause.task}"]] if cause.task else [])
            + [["All logs:", f"tfrun logs {name}"]]
        ),
    )


def why(status: JobStatus) -> str:
    rows = [
        [
            f"  attempt {restart.attempt}",
            f"at {format_duration(restart.at - status.created_at)}",
            f"{name_some(list(restart.tasks)) or 'every task'}, after {_in_full(restart.cause)}",
        ]
        for restart in status.history
    ]
    restarts = f"It restarted {plural(status.restarts, 'time')}:\n{table(rows)}" if rows else ""
    if status.ended:
        *body, steps = outcome(status).split("\n\n")
        return _paragraphs(*body, restarts, steps)
    state = f"Job {status.name} is {status.state.lower()}, {format_duration(status.duration_s)} after it was submitted"
    if status.cause:
        return _paragraphs(f"{state}: {_sentence(status.cause.message)}", status.advice, restarts)
    return _paragraphs(f"{state}: {status.detail}." if status.detail else f"{state}. Nothing has gone wrong.", restarts)


def _headline(status: JobStatus) -> str:
    took = format_duration(status.duration_s)
    if status.state == SUCCEEDED:
        restarts = f", after {plural(status.restarts, 'restart')}" if status.restarts else ""
        return f"Job {status.name} succeeded in {took}{restarts}."
    if status.state == CANCELLED:
        return f"Job {status.name} was cancelled after {took}."
    if status.cause is None:
        return f"Job {status.name} is {status.state.lower()}."
    cause = status.cause
    code = f" (exit code {cause.exit_code})" if cause.exception and cause.exit_code else ""
    what = happened(cause) if cause.exception else _in_full(cause)
    return f"Job {status.name} failed after {took}: {_sentence(what + code)}"


def _in_full(failure: Failure) -> str:
    if failure.exception:
        return f"{failure.task} raised {first_line(failure.message)}"
    if failure.task and failure.task in failure.message:
        return failure.message
    if failure.kind == causes.OUT_OF_MEMORY:
        return f"{failure.task} {failure.message}"
    if failure.task and failure.kind in _TOLD_BY_MESSAGE:
        return f"{happened(failure)}: {failure.message}"
    return happened(failure)


def _sentence(text: str) -> str:
    # A full stop straight after a flag's value would be copied along with it.
    return text if text.endswith(".") or text.rsplit(" ", 2)[-2:][0].startswith("--") else f"{text}."


def _held_back(folded: Folded) -> str:
    """With no failure to report, nothing else would tell of the errors that were kept off the screen."""
    tasks = name_some(list(dict.fromkeys(task for task, _ in folded))) if folded else ""
    return tasks and f"Folded, and kept in the logs: {plural(sum(folded.values()), 'line')} of errors from {tasks}."


def _next_steps(status: JobStatus) -> str:
    outputs = [["Outputs:", f"tfrun fetch {status.name}"]] if status.outputs else []
    return table([*outputs, ["Logs:", f"tfrun logs {status.name}"]])


def _own_frames(traceback: str) -> str:
    """Fold runs of frames inside libraries, and the middle of a very long message."""
    lines: list[str] = []
    hidden, in_library = 0, False
    for line in traceback.splitlines():
        if line.startswith('  File "'):
            in_library = any(folder in line for folder in _LIBRARY_FOLDERS)
            hidden += in_library
        elif not line.startswith("    "):
            in_library = False
        if not in_library:
            if hidden:
                lines.append(f"  ... {plural(hidden, 'frame')} in libraries")
            lines.append(line if len(line) <= 500 else line[:500] + "…")
            hidden = 0
    if len(lines) > _MOST_TRACEBACK_LINES:
        head, tail = _MOST_TRACEBACK_LINES * 3 // 4, _MOST_TRACEBACK_LINES // 4
        lines[head:-tail] = [f"... {plural(len(lines) - head - tail, 'more line')} in the log"]
    return "\n".join(lines)


def _follow_ons(cause: Failure, others: tuple[Failure, ...], folded: Folded) -> str:
    rows = []
    for other in others[:_MOST_FOLLOW_ONS]:
        gap = other.at - cause.at
        when = f"{abs(gap):.1f}s {'later' if gap >= 0 else 'earlier'}"
        if other.peer_lost:
            lost = "a peer" if cause.peer_lost else cause.task
            text = f"{other.exception or other.message} {when}, after losing {lost}"
        elif other.exception and first_line(other.message) == first_line(cause.message):
            text = f"the same {other.exception}, {when}"
        else:
            text = f"{first_line(other.message, 100)}, {when}"
        count = folded.get((other.task or "", other.attempt))
        rows.append([f"  {other.task}", f"{text} ({plural(count, 'line')})" if count else text])
    if len(others) > _MOST_FOLLOW_ONS:
        rows.append(["  ...", f"and {len(others) - _MOST_FOLLOW_ONS} more"])
    return f"Follow-on errors, folded:\n{table(rows)}" if rows else ""


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
