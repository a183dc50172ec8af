"""What every backend does. Each verb means the same on all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from tfrun.core.log import Entry
from tfrun.core.status import JobStatus
from tfrun.formats.layers import Layer
from tfrun.formats.plan import Plan

MASK = "***"
# The pickled call of `tfrun.run(fn)` travels as an input of this name.
CALL_INPUT = ".tfrun-call.pickle"
# Longer than a supervisor waits for its agents' answers.
ASK_TIMEOUT_S = 45.0
_SHORTEST_LOST_TIMEOUT_S = 8

Tell = Callable[[str], None]


def lost_timeout_problems(plan: Plan) -> list[str]:
    if plan["lost_timeout"] < _SHORTEST_LOST_TIMEOUT_S:
        return [f"--lost-timeout: a busy node would pass for a lost one. Use {_SHORTEST_LOST_TIMEOUT_S}s or more."]
    return []


@dataclass
class Request:
    """A job as its backend will send it. A dry run prints this, so the two cannot drift apart."""

    plan: Plan
    # Such as "on this machine: 2 workers, CPU only".
    summary: str
    # What would be sent, with secrets masked.
    preview: dict[str, Any]
    # The backend's own notes for `submit`.
    details: Any = None
    warnings: list[str] = field(default_factory=list)
    # A folder of outputs to start with, which `submit` may move away.
    resume_dir: str | None = None


@dataclass
class SavedJob:
    """What `rerun` needs of an earlier job."""

    settings: Layer
    cwd: str
    call: bytes | None = None
    # Set when the code was written out again: the folder that it was in, the one that it is in now, and why.
    moved: tuple[str, str] | None = None
    note: str = ""


class Backend(Protocol):
    """Methods that take a name raise NoSuchJob. All may raise BackendError."""

    # Whether Ctrl-C on `run` cancels the job, or only stops the watching.
    stops_with_caller: bool

    def render(self, plan: Plan) -> Request:
        """Check the plan against this backend. Creates nothing."""

    def stage(self, request: Request, tell: Tell) -> None:
        """Do the slow work that can fail, before any job of the same name is replaced."""

    def submit(self, request: Request, tell: Tell) -> None:
        """Return once the job no longer needs this process, or leave nothing behind. Raises NameInUse."""

    def status(self, name: str) -> JobStatus: ...

    def jobs(self) -> list[JobStatus]: ...

    def entries(self, name: str, follow: bool) -> Iterator[Entry]:
        """The log from its start. With `follow`, block until the job has ended."""

    def wait(self, name: str, timeout_s: float | None) -> JobStatus:
        """Block until the job has ended or the time is up, and return its status then."""

    def cancel(self, name: str, at_once: bool) -> None:
        """Ask the job to stop. Does not wait, and does nothing to one that has ended."""

    def delete(self, name: str) -> None: ...

    def fetch(self, name: str, destination: str, only: str | None = None) -> None:
        """Copy the outputs, or `only` one file at their top if it is there."""

    def saved(self, name: str, restore_code: bool) -> SavedJob: ...

    def exec(self, name: str, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        """Run a command beside a running task, and return its exit code."""


@runtime_checkable
class HoldsOutputs(Protocol):
    """A backend that may keep something running only so that a job's outputs can be fetched."""

    def release(self, name: str, only: str | None = None) -> None:
        """The user now has the outputs, or `only` one file of them."""


@runtime_checkable
class ReachesSupervisor(Protocol):
    def ask(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """Send one message to a running job's supervisor, and return its reply. Several threads may call it."""


@runtime_checkable
class ReadsOutputs(Protocol):
    """A backend that can look at outputs without fetching them all. Names are paths inside the outputs."""

    def output_sizes(self, name: str) -> dict[str, int]: ...

    def read_outputs(self, name: str, offsets: Mapping[str, int], destination: str) -> None:
        """Write what each file holds from its offset on, under its name in `destination`. Skip one that is gone."""
