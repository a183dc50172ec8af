"""How a job ended or why it waits: the cause first, the follow-ons folded, and the next command last."""

from __future__ import annotations

import textwrap

from tfrun.core import causes
from tfrun.core.ledger import CANCELLED, FAILED
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration, name_some, plural
from tfrun.views.explanation import Explanation, Folded, explain
from tfrun.views.tables import remarks, table
from tfrun.views.timeline import attempts, time_spent


def outcome(status: JobStatus, folded: Folded | None = None) -> str:
    """What `run` says last."""
    held_back = "" if status.state == FAILED else _held_back(folded or {})
    return _paragraphs(
        _explained(explain(status, folded)), held_back, _warnings(status), _time(status), _next_steps(status)
    )


def why(status: JobStatus) -> str:
    ending = (_time(status), _next_steps(status)) if status.ended else ()
    return _paragraphs(_explained(explain(status)), _timeline(status), _warnings(status), *ending)


def resume_command(name: str) -> str:
    return f"tfrun rerun {name} --resume {name}"


def _warnings(status: JobStatus) -> str:
    """Repeat the job's warnings: those of its start have scrolled away, and a job started with -d showed none."""
    return "\n".join(remarks(status))


def _explained(found: Explanation) -> str:
    follow_ons = table([[f"  {task}", text] for task, text in found.follow_ons])
    return _paragraphs(
        found.headline,
        textwrap.indent(found.evidence, "  "),
        found.advice and f"What to do: {found.advice}",
        follow_ons and f"Follow-on errors, folded:\n{follow_ons}",
    )


def _timeline(status: JobStatus) -> str:
    if not status.history:
        return ""
    rows = [["  ATTEMPT", "BEGAN AT", "LASTED", "STARTED", "OUTCOME"]]
    for each in attempts(status):
        times = map(format_duration, (each.began_at - status.created_at, each.duration_s))
        rows.append([f"  {each.number}", *times, each.tasks, each.outcome])
    return f"It restarted {plural(status.restarts, 'time')}:\n{table(rows)}"


def _time(status: JobStatus) -> str:
    spent = time_spent(status)
    progress = f"Progress: {status.progress}.\n" if status.progress else ""
    return (progress + (spent and f"Time: {spent}.")).strip()


def _held_back(folded: Folded) -> str:
    """Count the error lines that were kept off the screen, which nothing else mentions unless the job failed."""
    tasks = name_some(list(dict.fromkeys(task for task, _ in folded))) if folded else ""
    return tasks and f"Folded, and kept in the logs: {plural(sum(folded.values()), 'line')} of errors from {tasks}."


def _next_steps(status: JobStatus) -> str:
    name, cause = status.name, status.cause
    outputs = [["Outputs:", f"tfrun fetch {name}"]] if status.outputs else []
    if status.state != FAILED or cause is None:
        go_on = [["To go on:", resume_command(name)]] if outputs and status.state == CANCELLED else []
        return table([*outputs, *go_on, ["Logs:", f"tfrun logs {name}"]])
    own = [["Log of the cause:", f"tfrun logs {name} {cause.task}"]] if cause.task else []
    stacks = (
        [["Saved stacks:", f"tfrun stacks {name} --saved"]]
        if status.saved_stacks and (cause.kind == causes.HANG or cause.peer_lost)
        else []
    )
    return table([*own, *stacks, *(outputs if status.unsaved_tasks else ()), ["All logs:", f"tfrun logs {name}"]])


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
