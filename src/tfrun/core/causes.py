"""Failures: what kind each is, and which of several is the cause."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass
from typing import Any, Iterable, Mapping

from tfrun.core.cluster import rank_name, role_of
from tfrun.core.framework import Errors
from tfrun.core.serialization import from_plain
from tfrun.core.tracebacks import TRACEBACK_START
from tfrun.core.units import format_bytes

ERROR, CRASH, OUT_OF_MEMORY, PREEMPTED, LOST = "error", "crash", "out_of_memory", "preempted", "lost"
HANG, UNSCHEDULABLE, START_FAILED, TIMEOUT = "hang", "unschedulable", "start_failed", "timeout"
_BY_PLATFORM = (OUT_OF_MEMORY, PREEMPTED, LOST)

_EXCEPTION_LINE = re.compile(r"(?:\w+\.)*(?P<type>\w+)(?:: (?P<text>.*))?$")
# A module's class, such as queue.Empty or struct.error, or a name that ends as those of the built-in classes do.
_EXCEPTION_NAME = re.compile(
    r"(?:(?:\w+\.)+(?:_*[A-Z]\w*|\w*error|timeout)|\w*Exception|\w+(?:Error|Warning|Interrupt|Exit|Iteration))(?::|$)"
)
_EXCEPTION_AFTER_FRAME = re.compile(r"^  .*\n(?=(?:\w+\.)*\w+(?:Error|Exception)(?:: |$))", re.MULTILINE)
_FRAMES = re.compile(r'^  File ".*\n(?:  .*\n)*', re.MULTILINE)
# A script that runs its training as a command. SIGPIPE and SIGTERM may be its own doing.
_COMMAND_KILLED = r"(?s:^CalledProcessError: .* died with <Signals\.SIG(?:KILL|SEGV|BUS|ABRT):)"
_NATIVE_ERRORS_KEPT = 3


@dataclass(frozen=True)
class Failure:
    """How one task failed or, with no task, how the job did."""

    task: str | None
    kind: str
    message: str
    at: float = 0.0
    attempt: int = 0
    exit_code: int | None = None
    exception: str = ""
    traceback: str = ""
    last_lines: str = ""
    peer_lost: bool = False
    # Of a task that left early: a peer that was waiting for it, and that peer's traceback.
    waiting_task: str = ""
    waiting_traceback: str = ""
    # Of a task with several processes: the one that failed first.
    rank: int | None = None
    # Of such a task that only lost a peer: one of its processes that had finished.
    finished_rank: int | None = None

    @property
    def who(self) -> str:
        return rank_name(self.task or "", self.rank)

    @property
    def left_early(self) -> bool:
        return self.kind == ERROR and self.exit_code == 0

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Failure:
        return from_plain(cls, data)


@dataclass(frozen=True)
class Raised:
    """An exception that nothing caught."""

    type: str
    text: str
    traceback: str
    at: float


@dataclass(frozen=True)
class ScriptExit:
    """How a script left that had no uncaught exception."""

    # None after `raise SystemExit` or `exit()`, of which the hook sees no more.
    code: int | None = None
    # The text given to `sys.exit`, and the type of the exception that was being handled at that call.
    message: str = ""
    handling: str = ""


@dataclass(frozen=True)
class Ending:
    """The facts of a process that has ended, or is about to. A signal N gives the exit code 128 + N."""

    at: float
    exit_code: int | None = None
    raised: Raised | None = None
    last_lines: str = ""
    preempted: str = ""
    out_of_memory: bool = False
    start_error: str = ""
    # The exit code is known to be the program's own choice. Shells and containers give 128 + N for a signal too.
    own_exit: bool = False
    script_exit: ScriptExit | None = None
    # The code of a crash that came after the script's end. `exit_code` is then the script's, if that is known.
    crash_at_exit: int | None = None
    rank: int | None = None
    finished_rank: int | None = None


def classify(
    errors: Errors, task: str, attempt: int, ending: Ending, memory_bytes: int | None = None
) -> Failure | None:
    """Name what went wrong in a task, if anything did."""
    code = ending.exit_code
    raised = ending.raised or _printed_cause(errors, ending)
    facts: dict[str, Any] = {"at": ending.at, "attempt": attempt, "exit_code": code, "rank": ending.rank}
    facts["finished_rank"] = ending.finished_rank
    if ending.preempted:
        return Failure(task, PREEMPTED, ending.preempted, **facts)
    if ending.start_error:
        return Failure(task, START_FAILED, ending.start_error, last_lines=ending.last_lines, **facts)
    if code == 0:
        return None
    if ending.out_of_memory:
        return Failure(task, OUT_OF_MEMORY, _memory_message(task, memory_bytes), **facts)
    if raised is not None:
        peer_lost = errors.only_lost_a_peer(raised.type, raised.text)
        facts.update(at=raised.at, exception=raised.type, traceback=raised.traceback, peer_lost=peer_lost)
        # The reason for a bare "Deadline Exceeded" is often only in what native code logged.
        facts["last_lines"] = "\n".join(re.findall(errors.native_error, ending.last_lines)[-_NATIVE_ERRORS_KEPT:])
        gist = re.sub(errors.preamble, "", raised.text, count=1) or raised.text
        message = f"{raised.type}: {gist}" if gist else raised.type
        is_crash = peer_lost or re.search(f"{_COMMAND_KILLED}|{errors.child_killed}", f"{raised.type}: {raised.text}")
        return Failure(task, CRASH if is_crash else ERROR, message, **facts)
    if code is None:
        return None
    facts["last_lines"] = ending.last_lines
    name = None if ending.own_exit else signal_name(code)
    if name is None:
        said = ending.script_exit.message.strip() if ending.script_exit and ending.script_exit.code == code else ""
        return Failure(task, ERROR, f"exited with code {code}" + (f": {said}" if said else ""), **facts)
    peer_lost = name == "SIGABRT" and bool(re.search(errors.aborted_for_peer, ending.last_lines))
    if ending.crash_at_exit and not peer_lost:
        # An error, so that what has trained is not trained again.
        return Failure(task, ERROR, f"crashed with {name} at exit, after its script had ended", **facts)
    return Failure(task, CRASH, f"killed by {name}", peer_lost=peer_lost, **facts)


def rank(failures: Iterable[Failure]) -> list[Failure]:
    """The cause first: what the platform did, then a task's own fault, then errors that only say a peer was lost."""

    def order(failure: Failure) -> tuple[int, float, str]:
        tier = 2 if failure.peer_lost else 0 if failure.kind in _BY_PLATFORM else 1
        return tier, failure.at, failure.task or ""

    return sorted(failures, key=order)


def signal_name(exit_code: int) -> str | None:
    try:
        return signal.Signals(exit_code - 128).name
    except ValueError:
        return None


def after_last_traceback(text: str) -> str:
    """What follows the line that names the last printed exception. All of the text, if it has no traceback."""
    _, found, rest = text.rpartition(TRACEBACK_START)
    lines = rest.splitlines() if found else []
    named = _exception_line(lines)
    return text if named is None else "\n".join(lines[named[0] + 1 :])


def last_frames(traceback: str) -> str:
    """The frames of the last exception in a traceback, without its message."""
    frames = _FRAMES.search(traceback.rpartition(TRACEBACK_START)[2])
    return frames[0] if frames else ""


def _printed_cause(errors: Errors, ending: Ending) -> Raised | None:
    """The last exception on stderr, if it is why the process exited."""
    code, exit = ending.exit_code, ending.script_exit
    if not code or (code != 1 and not (exit and exit.code == code)):
        return None
    printed = _last_traceback(errors, ending)
    if printed is None or exit is None or errors.only_lost_a_peer(printed.type, printed.text):
        return printed
    # The script caught it, and may have carried on for hours.
    if exit.code is None:
        return None if "\n" in printed.text else printed
    return printed if exit.handling == printed.type else None


def _memory_message(task: str, memory_bytes: int | None) -> str:
    if memory_bytes is None:
        return "ran out of memory, and no --memory was given. Ask for more with --memory, or use smaller batches."
    doubled = -(-2 * memory_bytes // 2**20)
    suggestion = f"{doubled // 1024}Gi" if doubled % 1024 == 0 else f"{doubled}Mi"
    return (
        f"went over its memory limit of {format_bytes(memory_bytes)}. "
        f"Raise it, for example with --memory {role_of(task)}={suggestion}"
    )


def _last_traceback(errors: Errors, ending: Ending) -> Raised | None:
    """Read the exception from stderr, for a process that did not report one itself."""
    _, found, rest = ending.last_lines.rpartition(TRACEBACK_START)
    if not found:
        # A long traceback pushes its own header out of the last lines.
        frame = _EXCEPTION_AFTER_FRAME.search(rest)
        if frame is None:
            return None
        first_frame = rest.find('  File "', 0, frame.end())
        rest = rest[first_frame if first_frame >= 0 else frame.end() :]
    # Native code logs lost connections on the way out, whatever the exception was.
    rest = re.split(errors.native_line, rest, maxsplit=1)[0]
    lines = rest.splitlines()
    named = _exception_line(lines)
    if named is None:
        return None
    number, match = named
    text = "\n".join([match["text"] or "", *lines[number + 1 :]]).strip()
    return Raised(match["type"], text, found + rest, ending.at)


def _exception_line(lines: list[str]) -> tuple[int, re.Match[str]] | None:
    """Find the line of a traceback that names its exception. In a pod's log, lines of stdout may come before it."""
    raised = re.findall(r"^ +raise (\w+)", "\n".join(lines), re.MULTILINE)
    named = [(number, match) for number, match in enumerate(map(_EXCEPTION_LINE.match, lines)) if match]
    certain = [(number, match) for number, match in named if match["type"] in raised or _EXCEPTION_NAME.match(match[0])]
    # A class of the script's own is printed with no module, and may have any name.
    possible = [(number, match) for number, match in named if match["type"][0].isupper()]
    return next(iter(certain or possible), None)
