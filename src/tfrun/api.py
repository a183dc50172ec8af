"""The Python API: describe a job, submit it, get a handle. Or run a function and get its result."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from tfrun.backends import registry
from tfrun.client import functions, known_sweeps, starting
from tfrun.client.handle import Handle
from tfrun.config.options import Job, given
from tfrun.config.plan import make_plan, read_settings
from tfrun.core.errors import NoSuchJob, TfrunError
from tfrun.core.ledger import SUCCEEDED
from tfrun.core.status import JobStatus
from tfrun.views import report
from tfrun.views.console import Console
from tfrun.views.live import follow

__all__ = ["Handle", "JobFailed", "get", "jobs", "run", "submit"]

if TYPE_CHECKING:
    from typing import Unpack

T = TypeVar("T")


class JobFailed(TfrunError):
    """A job failed, or was cancelled from outside, in which case `cause` is None."""

    def __init__(self, status: JobStatus) -> None:
        Exception.__init__(self, status)
        self.status = status
        self.cause = status.cause

    def __str__(self) -> str:
        return report.outcome(self.status)


class Place(TypedDict, total=False):
    """Where to look for jobs that this machine did not submit."""

    backend: str | None
    namespace: str | None
    context: str | None
    login: str | None
    hosts: Sequence[str] | str | None


def submit(job: Job) -> Handle:
    """Start a job, and return once it no longer needs this process. Raises BadInput or BackendError."""
    plan = make_plan(read_settings(list(given(job).items()), as_flags=False), os.getcwd())
    console = Console()
    return starting.begin(plan, console.warn, console.say)[0]


def run(
    function: Callable[..., T],
    /,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> T:
    """Call `function` in every task, print their output, and return the chief's result. Takes Job's options.

    Blocks, and raises JobFailed. An interrupt cancels the job, since nobody would be left to take the result.
    """
    pairs = [(name, value) for name, value in options.items() if value is not None]
    console = Console()
    job, opening = starting.begin(functions.plan_call(function, args, kwargs or {}, pairs), console.warn, console.say)
    try:
        console.say(opening)
        status = follow(job, console)
    except KeyboardInterrupt:
        job.cancel()
        raise
    if status.state != SUCCEEDED:
        raise JobFailed(status)
    result: T = functions.result_of(job)
    return result


def get(name: str, **place: Unpack[Place]) -> Handle:
    """The handle of a job that was submitted earlier, by anyone if it is on a cluster. Raises NoSuchJob."""
    try:
        return Handle(name, registry.backend_of(name, place))
    except NoSuchJob as error:
        raise NoSuchJob(known_sweeps.explained(error, name)) from error


def jobs(**place: Unpack[Place]) -> list[JobStatus]:
    """Every job's status, newest first."""
    return registry.all_jobs(place, Console().warn)
