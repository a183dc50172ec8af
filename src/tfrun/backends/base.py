"""What every backend does. Each verb means the same on all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tfrun.config.layers import Layer
from tfrun.config.plan import Plan
from tfrun.core.errors import BackendError, BadInput, TfrunError
from tfrun.core.log import Entry
from tfrun.core.status import JobStatus, Listed

if TYPE_CHECKING:
    from tfrun.packing.changes import Packed
    from tfrun.runtime.net.wire import Message
    from tfrun.runtime.storage.store import Store

MASK = "***"
# The pickled call of `tfrun.run(fn)` travels as an input of this name.
CALL_INPUT = ".tfrun-call.pickle"
# Longer than a supervisor waits for its agents' answers.
ASK_TIMEOUT_S = 45.0
_SHORTEST_LOST_TIMEOUT_S = 8

Tell = Callable[[str], None]


def lost_timeout_problems(plan: Plan) -> list[str]:
    if plan.options.lost_timeout < _SHORTEST_LOST_TIMEOUT_S:
        return [f"--lost-timeout: a busy node would count as lost. Use {_SHORTEST_LOST_TIMEOUT_S}s or more."]
    return []


@dataclass
class Request:
    """A job as its backend will send it. A dry run prints this, so the two cannot drift apart."""

    plan: Plan
    # Such as "on this machine" and "2 workers, CPU only".
    where: str
    shape: str
    # What would be sent, with secrets masked.
    preview: dict[str, Any]
    # The backend's own notes for `submit`.
    details: Any = None
    warnings: list[str] = field(default_factory=list)
    # A folder of outputs to start with, which `submit` may move away.
    resume_dir: str | None = None
    # Set by `stage`: the job's folder in its `--store`, if this machine can look into it, and the job's `access`.
    store_url: str | None = None
    access: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # How it runs, if not in the backend's usual way.
    manner: str = ""
    # What a dry run prints for people, if not the preview.
    text: str = ""
    # Its code, if that is packed. With `--hold`, the next job sends only what differs from it.
    packed: Packed | None = None
    # A job whose code it must have too, where that is copied at the submission and not packed.
    same_code_as: str = ""

    @property
    def summary(self) -> str:
        title = f"{self.plan.framework.title}, " if self.plan.is_framework_known else ""
        return f"{self.where} {self.manner}".rstrip() + f": {title}{self.shape}"


@dataclass(frozen=True)
class StoreFolder:
    """A job's folder in a `--store`."""

    url: str
    # What tells that the folder is this job's: see runtime.storage.ownership. The id is empty if nothing does.
    run_id: str
    created_at: float
    # How to reach it: `env` for S3, `where` for a cluster, and for a claim also `python`, `template` and maybe `pod`.
    access: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def parent_url(self) -> str:
        return self.url.rpartition("/")[0] or "/"

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class OutputsGone(BackendError):
    """The outputs that tfrun held of a job are no longer anywhere that this machine can reach."""


class NoOutputs(BadInput):
    """The job is of a kind whose outputs tfrun does not keep."""


@dataclass
class SavedJob:
    """What `rerun` needs of an earlier job."""

    settings: Layer
    cwd: str
    call: bytes | None = None
    # Set when the code was written out again: the folder that it was in, the one that it is in now, and why.
    moved: tuple[str, str] | None = None
    note: str = ""


@dataclass(frozen=True)
class Check:
    """One finding of `tfrun doctor`."""

    name: str
    found: str
    # What to do about it. Empty when all is well.
    fix: str = ""

    @property
    def ok(self) -> bool:
        return not self.fix

    @classmethod
    def failed(cls, name: str, error: TfrunError, otherwise: str = "Ask the cluster's admin.") -> Check:
        return cls(name, error.problem.rstrip("."), error.fix or otherwise)


class Backend(ABC):
    """One place where jobs run. Any method may raise BackendError."""

    def __init__(self, where: Mapping[str, Any]) -> None:
        """`where` is a job's settings, or what `home.remember` was told of its place."""
        self.where = where

    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        """For `tfrun doctor`."""
        return iter(())

    @abstractmethod
    def render(self, plan: Plan) -> Request:
        """Check the plan against this backend. Creates nothing, and raises BadInput."""

    def stage(self, request: Request, tell: Tell) -> None:
        """Do the slow work that can fail, before any job of the same name is replaced."""

    def unstage(self, request: Request) -> None:
        """Remove what `stage` has left, for a job that will not be submitted after all. Never raises."""

    @abstractmethod
    def submit(self, request: Request, tell: Tell) -> None:
        """Return once the job no longer needs this process, or leave nothing behind. Raises NameInUse."""

    @abstractmethod
    def open(self, name: str) -> Job:
        """Raises NoSuchJob. A job whose record is damaged still opens."""

    @abstractmethod
    def jobs(self) -> list[JobStatus]:
        """The status of every job here."""

    def listed(self) -> list[Listed]:
        """The same jobs, for a backend that has a quicker way to this much of them."""
        return [job.listed() for job in self.jobs()]

    @property
    def place(self) -> Mapping[str, Any]:
        """The keys of `where` that name the cluster. A backend that `holds` gives them, and the next two methods."""
        return {}

    def hold_left_s(self, key: str) -> float | None:
        """The time that a hold has left. None if there is no such hold, or it has ended."""
        return None

    def end_hold(self, key: str) -> None:
        """Give up the machines of a hold. Does nothing to one that has ended."""

    def clear_caches(self, older_than_s: float, dry_run: bool) -> list[str]:
        """Remove what no job has used for that long, and return its paths or URLs."""
        return []


class Job(ABC):
    """One job on its backend. Any method may raise BackendError, or NoSuchJob if the job has gone meanwhile."""

    name: str

    # These read, and change nothing.

    @abstractmethod
    def status(self) -> JobStatus: ...

    @abstractmethod
    def entries(self, follow: bool) -> Iterator[Entry]:
        """The log from its start. With `follow`, block until the job has ended."""

    def store_folder(self) -> StoreFolder | None:
        return None

    def unsaved_outputs(self) -> list[str]:
        """Of a job that has ended: the folders in which its machines still hold outputs that were not saved."""
        return []

    @abstractmethod
    def own_outputs(self) -> AbstractContextManager[Store | None]:
        """The outputs in tfrun's own keeping. With a `--store`, these are only the ones that it refused.

        Works whatever state the job's record is in. Raises NoOutputs.
        """

    @abstractmethod
    def saved(self, restore_code: bool) -> SavedJob: ...

    def code(self) -> dict[str, bytes]:
        """The files that it was submitted with, by their paths in the project."""
        import shutil
        from pathlib import Path

        from tfrun.runtime.files import list_files

        if not (moved := self.saved(restore_code=True).moved):
            return {}
        try:
            return {name: Path(moved[1], name).read_bytes() for name in list_files(moved[1])}
        finally:
            shutil.rmtree(moved[1], ignore_errors=True)

    @abstractmethod
    def ask(self, request: Message) -> Message:
        """Send one message to a running job's supervisor, and return its reply. Several threads may call it."""

    def keep_verdict(self) -> bool:
        """If the job may remove itself at its end, watch it in the background so that this object has its verdict."""
        return False

    # These act.

    @abstractmethod
    def wait(self, timeout_s: float | None) -> JobStatus:
        """Block until the job has ended or the time is up, and return its status then.

        For a job that has ended, do what its supervisor could not: store the verdict, and stop what is left.
        """

    def follow(self) -> Iterator[Entry]:
        """The log to its end, for a caller that will then `wait`."""
        return self.entries(follow=True)

    @abstractmethod
    def cancel(self, at_once: bool) -> None:
        """Ask the job to stop. Does not wait, and does nothing to one that has ended."""

    @abstractmethod
    def delete(self) -> None:
        """Stop the job, and remove all that tfrun keeps of it. Its folder in a `--store` is left."""

    def set_aside(self, new_name: str, folder: StoreFolder | None) -> None:
        """Rename a job that has ended and has outputs. `folder` is where its folder in a `--store` now is."""
        raise NoOutputs(f"{self.name} cannot be set aside. Delete it, or choose another --name.")

    @abstractmethod
    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        """Run a command beside a running task, and return its exit code."""

    # Whether something may be kept running only so that the job's outputs can be fetched.
    holds_outputs = False

    def bring_home(self, required: bool = False) -> bool:
        """Copy what an ended job holds into TFRUN_HOME, and return whether it is now there.

        If that is `required`, a failure is raised, and the job's record is copied even if it holds nothing.
        """
        return False

    def release(self) -> None:
        """Stop holding outputs that have been brought home."""
