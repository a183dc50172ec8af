"""What the hook in a task's Python processes reports, and what that adds to the task's exit status.

A *script* is a Python that has the hook: the task's own process, or one that a shell or another wrapper started.
A *rank* is one of the several processes of a PyTorch task, which payload/ranks.py or a torchrun has started.
The other side is in payload/hook/_tfrun_hook.
"""

from __future__ import annotations

import re
import signal
from typing import Any, Mapping, NamedTuple

from tfrun.core.framework import Errors
from tfrun.runtime.net.messages import Facts
from tfrun.runtime.processes import TERMINATED_CODE

TERMINATED = "its process was sent SIGTERM"
ASKED_BY_TENSORFLOW = "TensorFlow's PreemptionCheckpointHandler saved a checkpoint and exited"
ASKED_BY_JAX = "JAX told it that a task was sent SIGTERM, and it exited"
# What TensorFlow's own handler logs, once a multi-worker strategy has installed it.
NATIVE_SIGTERM_LINE = "] SIGTERM caught"
# That handler lets training go on. A script that has not left after this long was not stopped by the signal.
_NATIVE_SIGTERM_S = 30.0
# Under a shell, a crash this long after a script's end is taken for another command's.
_EXITING_S = 10.0
_ABORTED = 128 + signal.SIGABRT
_CRASHES = {128 + number for number in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)}


def lines_of_rank(text: str, rank: int) -> str:
    """Remove this rank's marks from `text`, and the lines of the other ranks."""
    own = re.sub(rf"(?m)^\[rank{rank}\]:? ?", "", text)
    return re.sub(r"(?m)^\[rank\d+\].*\n?", "", own)


class _RankExit(NamedTuple):
    """The exit status of a failed rank."""

    code: int
    signalled: bool
    at: float


class _Script:
    """What one hooked Python has reported. Not a dataclass: that import would slow every agent's start."""

    def __init__(self, in_background: bool) -> None:
        self.in_background = in_background
        self.terminated_at: float | None = None
        self.reached_sync_point = False
        # Whether its last Keras `fit` ran to its end, and deleted its backup.
        self.deleted_backup = False
        # The fields of core.causes.Raised and ScriptExit, as they go to the supervisor.
        self.raised: dict[str, Any] | None = None
        self.exit: dict[str, Any] | None = None
        self.ended_at: float | None = None
        # Whether another script ended while this one ran. A SIGTERM is then a shell's cleanup, not a preemption.
        self.outlived_another = False

    @property
    def code(self) -> int | None:
        return self.exit.get("code") if self.exit else None


class ScriptReports:
    """Times are seconds since the epoch."""

    def __init__(self, root: int, is_python: bool = False, started_ranks: bool = False) -> None:
        """`root` is the task's own process, or the ranks' parent. A Python may lack the hook, as with `python -I`."""
        self._root, self._is_python, self._started_ranks = root, is_python, started_ranks
        self._scripts: dict[int, _Script] = {}
        self._ended: list[_Script] = []
        self._raised_in_fork: dict[str, Any] | None = None
        self._native_sigterm_at: float | None = None
        # The pid of each rank's latest script.
        self.ranks: dict[int, int] = {}
        self._rank_exits: dict[int, _RankExit] = {}
        self._rank_crash_at_exit: int | None = None

    @property
    def running(self) -> set[int]:
        """The scripts that have not reported their end. Some may have been killed."""
        return {pid for pid, script in self._scripts.items() if script.ended_at is None}

    def add(self, report: Mapping[str, Any], now: float) -> None:
        """Raises KeyError or TypeError for a report that is malformed."""
        pid, event = report["pid"], report["event"]
        if event == "started":
            self._scripts[pid] = _Script(bool(report["background"]))
            if "rank" in report:
                self.ranks[report["rank"]] = pid
            return
        if event == "exited":
            self._add_exit(report["rank"], _RankExit(report["code"], report["signalled"], now))
            return
        script = self._scripts.get(pid)
        if script is None:
            self._raised_in_fork = report["raised"]
        elif event == "raised":
            script.raised = report["raised"]
        elif event == "sigterm":
            is_helper = script.outlived_another or (script.in_background and not report["trains"])
            if script.ended_at is None and script.terminated_at is None and (pid == self._root or not is_helper):
                script.terminated_at = now
        elif event == "sync_point":
            script.reached_sync_point = True
        elif event == "ended":
            script.exit, script.ended_at, script.deleted_backup = dict(report["exit"]), now, report["deleted_backup"]
            self._ended.append(script)
            for other in self.running:
                self._scripts[other].outlived_another = True

    def _add_exit(self, rank: int, exit: _RankExit) -> None:
        # Gloo often aborts as Python exits. That is no failure, and the other ranks may still be saving.
        is_direct = self._started_ranks and self._is_python
        if is_direct and exit.signalled and exit.code in _CRASHES and self._script_of(rank).code == 0:
            self._rank_crash_at_exit = exit.code
        else:
            self._rank_exits[rank] = exit

    def is_crash(self, rank: int) -> bool | None:
        """Whether a rank that has exited was killed before its script's end. None if it has not failed."""
        exit = self._rank_exits.get(rank)
        return exit and exit.signalled and exit.code != TERMINATED_CODE and self._script_of(rank).ended_at is None

    def raised_now(self, pid: int) -> Facts:
        """Return the facts to report before exit for an exception in `pid`. Empty if a wrapper may survive it."""
        rank = next((rank for rank, own in self.ranks.items() if own == pid), None)
        if rank is not None and self._is_python and self._failed_ranks() == {rank} and self._started_ranks:
            return {"raised": self._scripts[pid].raised, "rank": rank}
        is_own = pid == self._root and pid in self._scripts and not self._rank_exits
        return {"raised": self._scripts[pid].raised} if is_own else {}

    def note_native_sigterm(self, now: float) -> None:
        self._native_sigterm_at = now

    def preemption(self, now: float) -> Facts:
        """The facts of a preemption that came to a script directly, if one did."""
        times = [script.terminated_at for script in self._scripts.values() if script.terminated_at is not None]
        if self._native_sigterm_at is not None and now - self._native_sigterm_at < _NATIVE_SIGTERM_S:
            times.append(self._native_sigterm_at)
        if self._rank_exits:
            # Once a rank has failed, torchrun sends the others SIGTERM.
            times = [at for at in times if at <= min(map(self._failed_at, self._failed_ranks()))]
        if times:
            return {"preempted": TERMINATED, "at": min(times)}
        if any(script.reached_sync_point for script in self._ended):
            return {"preempted": ASKED_BY_JAX}
        asked = any(script.exit and script.exit.get("by_preemption_handler") for script in self._ended)
        return {"preempted": ASKED_BY_TENSORFLOW} if asked else {}

    def has_trained_undisturbed(self) -> bool:
        """Whether the task's own script finished its `fit`, and then ended with no word of a SIGTERM."""
        own = self._scripts.get(self._root)
        if own is None or not own.deleted_backup or (own.exit and own.exit.get("by_preemption_handler")):
            return False
        return not any(each.terminated_at is not None or each.reached_sync_point for each in self._scripts.values())

    def ending(self, code: int, signalled: bool, now: float, errors: Errors, stderr: str) -> Facts:
        """The facts of a task whose own process has ended with `code`, by a signal or not."""
        if code and self._rank_exits:
            return self._ending_of_ranks(errors, stderr)
        if code == self._rank_crash_at_exit and not signalled and not self.running:
            return {"exit_code": 0, "own_exit": True, "crash_at_exit": code}
        own = self._scripts.get(self._root)
        # A wrapper in Python, such as `pdm run`, exits with -N for a script that signal N killed.
        as_in_a_shell = 128 + (256 - code)
        if not own and self.running and as_in_a_shell in (128 + signal.SIGKILL, *_CRASHES):
            return {"exit_code": as_in_a_shell, "own_exit": False}
        failed = [script for script in self._ended if script.code != 0]
        script = own or next(reversed(failed or self._ended), None)
        facts: Facts = {
            "exit_code": code,
            "own_exit": bool(own or (self._is_python and not self._started_ranks)) and not signalled,
        }
        raised = (script and script.raised) or self._raised_in_fork
        if raised and code == 1:
            facts["raised"] = raised
        if script is None or script.ended_at is None or script.raised:
            return facts
        facts["script_exit"] = script.exit
        # A shell gives 128 + N for a command that was killed, and such a command reports no end.
        if not own and (self.running or signalled):
            return facts
        if code in _CRASHES and (signalled if own else code != script.code and now - script.ended_at < _EXITING_S):
            facts["crash_at_exit"] = code
            # A shell may have had more to run, so only the task's own process is taken at its word.
            if own and script.code is not None:
                facts.update({"exit_code": script.code, "own_exit": True})
        elif not own:
            facts["own_exit"] = script.code in (code, None)
        return facts

    def _ending_of_ranks(self, errors: Errors, stderr: str) -> Facts:
        """Return the exit facts of the rank that is the cause. It may be noticed after those that lost it as a peer."""
        failed = self._failed_ranks()
        killed = [rank for rank, exit in self._rank_exits.items() if exit.signalled and exit.code != _ABORTED]
        at_fault = killed or [rank for rank in failed if not self._lost_a_peer(rank, errors, stderr)]
        facts = self._ending_of_rank(min(at_fault or failed, key=self._failed_at))
        finished = [rank for rank in set(self.ranks) - failed if self._script_of(rank).code == 0]
        if finished and not at_fault:
            facts["finished_rank"] = min(finished)
        return facts

    def _lost_a_peer(self, rank: int, errors: Errors, stderr: str) -> bool:
        if raised := self._script_of(rank).raised:
            return errors.only_lost_a_peer(raised["type"], raised["text"])
        is_abort = self._rank_exits[rank].code == _ABORTED
        return is_abort and bool(re.search(errors.aborted_for_peer, lines_of_rank(stderr, rank)))

    def _ending_of_rank(self, rank: int) -> Facts:
        script = self._script_of(rank)
        if script.raised:
            return {"rank": rank, "exit_code": 1, "own_exit": True, "raised": script.raised}
        exit, has_ended = self._rank_exits[rank], script.ended_at is not None
        facts: Facts = {"rank": rank, "exit_code": exit.code, "raised": None, "script_exit": script.exit}
        facts["own_exit"] = has_ended and not exit.signalled
        if has_ended and exit.signalled and exit.code in _CRASHES:
            facts["crash_at_exit"] = exit.code
        return facts

    def _failed_ranks(self) -> set[int]:
        return {*self._rank_exits, *(rank for rank in self.ranks if self._script_of(rank).raised)}

    def _failed_at(self, rank: int) -> float:
        script, exit = self._script_of(rank), self._rank_exits.get(rank)
        times = [script.raised["at"] if script.raised else script.ended_at, exit.at if exit else None]
        return float(min(filter(None, times)))

    def _script_of(self, rank: int) -> _Script:
        """The rank's latest script, or an empty one if it runs no Python."""
        return self._scripts.get(self.ranks.get(rank, 0)) or _Script(in_background=False)
