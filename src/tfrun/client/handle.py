"""A submitted job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from tfrun.backends import home
from tfrun.backends.base import Backend, Job
from tfrun.config.backends import BACKENDS
from tfrun.config.values import did_you_mean
from tfrun.core.errors import BadInput, TfrunError
from tfrun.core.ledger import PENDING, RUNNING, SUSPENDED
from tfrun.core.log import GAP, LINES, PROGRESS, Entry, LogLine
from tfrun.core.progress import metric_rows
from tfrun.core.stacks import Stacks
from tfrun.core.status import JobStatus
from tfrun.core.units import name_some
from tfrun.runtime.debug import suppress
from tfrun.runtime.retry import Backoff

_TASKS_SHOWN = 16
_LAUNCH_S = 10.0


class Handle:
    """Holds nothing open: the job goes on without it, and `tfrun.get(name)` gives another."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.backend = backend
        self._asked: Job | None = None
        self._kept: Job | None = None

    def __repr__(self) -> str:
        return f"<tfrun job {self.name}>"

    def _repr_html_(self) -> str:
        """For notebooks."""
        from html import escape

        try:
            status = self.status()
        except TfrunError as error:
            return f"<pre>{escape(str(error))}</pre>"
        facts = [["Job", f"{status.name} ({status.backend})"], ["State", f"{status.state} {status.detail}"]]
        facts += [["Progress", status.progress.in_words()]] if status.progress else []
        facts += [
            ["Restarts", str(status.restarts)],
            *([task.name, task.state] for task in status.tasks[:_TASKS_SHOWN]),
        ]
        rows = "".join(f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in facts)
        return f"<table>{rows}</table>"

    def open(self) -> Job:
        """For tfrun's own use: the job that has this name now. Raises NoSuchJob."""
        return self._kept or self.backend.open(self.name)

    def keep_verdict(self) -> None:
        """For tfrun's own use: go on knowing how the job ended, even if it then removes itself."""
        job = self.open()
        self._kept = job if job.keep_verdict() else None

    def status(self) -> JobStatus:
        return self.open().status()

    def logs(self, task: str | None = None, *, follow: bool = False, attempt: int | None = None) -> Iterator[LogLine]:
        """The lines of all tasks, or of one task or role. With `follow`, it blocks until the job has ended."""
        return (line for entry in self.entries(task, follow=follow, attempt=attempt) for line in entry.lines())

    def entries(
        self, task: str | None = None, *, follow: bool = False, attempt: int | None = None, progress: bool = False
    ) -> Iterator[Entry]:
        """The same lines in their recorded batches, which is faster. `progress` adds each drawing of a progress bar."""
        types = (LINES, GAP, PROGRESS) if progress else (LINES, GAP)
        tasks = self._select(task, attempt, follow)
        return (
            entry
            for entry in self.open().entries(follow)
            if entry.type in types and entry.task in tasks and attempt in (None, entry.attempt)
        )

    def metrics(self) -> list[dict[str, Any]]:
        """A row for each recorded step, with its `time`, `attempt`, `step` and metrics, as `pandas.DataFrame` takes."""
        job = self.open()
        return metric_rows(job.entries(follow=False), [task.name for task in job.status().tasks])

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Block until the job has ended, well or badly. Raises TimeoutError after `timeout` seconds."""
        status = self.open().wait(timeout)
        if not status.ended:
            raise TimeoutError(f"{self.name} is still {status.state} after {timeout} s")
        return status

    def cancel(self, *, wait: bool = True, at_once: bool = False) -> JobStatus:
        """Stop the job and keep its record. `at_once` skips the grace period. Twice is harmless."""
        self.open().cancel(at_once)
        return self.wait() if wait else self.status()

    def delete(self, *, outputs: bool = False) -> None:
        """Stop the job, and remove its record, logs and outputs. Its folder in a `store` goes only with `outputs`."""
        from tfrun.client.deleting import delete

        delete(self.open(), outputs)

    def fetch(self, directory: str | os.PathLike[str] | None = None, *, force: bool = False) -> Path:
        """Copy the outputs into `directory`, by default a folder named after the job, and return it.

        Raises BadInput, and changes nothing, if that would overwrite a file that differs and `force` is not given.
        """
        from tfrun.client.fetching import fetch

        destination = Path(os.path.abspath(self.name if directory is None else directory))
        fetch(self.open(), str(destination), force)
        destination.mkdir(parents=True, exist_ok=True)
        return destination

    def outputs(self) -> dict[str, int]:
        """The path of each output file, in order, with its size in bytes."""
        from tfrun.client.outputs import open_outputs
        from tfrun.runtime.storage.store import LINK_SUFFIX

        with open_outputs(self.open()) as outputs:
            return {name: info.size for name, info in sorted(outputs.list().items()) if not name.endswith(LINK_SUFFIX)}

    def read_output(self, name: str, into: IO[bytes]) -> bool:
        """For tfrun's own use: write one output, and return whether there is such a file."""
        from tfrun.client.outputs import open_outputs

        with open_outputs(self.open()) as outputs:
            for store in reversed(outputs.layers):
                with suppress(FileNotFoundError):
                    store.get(name, into)
                    return True
        return False

    def bring_home(self) -> bool:
        """For tfrun's own use: take over the outputs that a cluster holds only until they are fetched.

        Not from inside a pod, whose own disk is about to go.
        """
        job = self.open()
        is_home = not home.is_in_pod() and job.bring_home()
        if is_home:
            job.release()
        return is_home

    def stacks(self, *, saved: bool = False) -> Stacks:
        """Where every task is now, which takes up to 10 s. After the end, or if asked, those saved at the last hang."""
        status = self.status()
        if saved or status.ended:
            if status.saved_stacks:
                return status.saved_stacks
            if status.ended:
                raise BadInput(
                    f"{self.name} has ended ({status.state}), and saved no stacks since it never hung. "
                    f"`tfrun why {self.name}` says how it ended."
                )
            raise BadInput(f"--saved: {self.name} has not hung. Leave the flag out to see where it is now.")
        if status.state in (PENDING, SUSPENDED):
            raise BadInput(f"no task of {self.name} has started yet. `tfrun why {self.name}` says what it waits for.")
        return Stacks.from_plain(self.ask({"type": "stacks"})["stacks"])

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """For tfrun's own use: send a message to the job's supervisor, and return the reply."""
        # The job is kept open while it answers, since a tunnel to TensorBoard asks for every file of a page.
        job, self._asked = self._asked or self.open(), None
        reply = job.ask(request)
        self._asked = job
        return reply

    def exec(self, task: str, command: Sequence[str], stdout: Callable[[bytes], object]) -> int:
        """Run a command beside a live task, with this process's stdin and stderr, and return its exit code."""
        # A job runs from the order to start its tasks, a moment before they are known to.
        for _ in Backoff(0.2, timeout_s=_LAUNCH_S):
            status = self.status()
            states = {each.name: each.state for each in status.tasks}
            if (status.state, states.get(task)) != (RUNNING, PENDING):
                break
        if task not in states:
            raise self._no_such_task(task, list(states))
        if states[task] != RUNNING:
            raise BadInput(
                f"{task} of {self.name} is not running but {states[task]}. `tfrun why {self.name}` says why."
            )
        return self.open().exec(task, list(command), stdout)

    def _no_such_task(self, task: str, names: list[str]) -> BadInput:
        return BadInput(f"{self.name} has no task {task!r}. {did_you_mean(task, names, f'It has {name_some(names)}.')}")

    def _select(self, task: str | None, attempt: int | None, follow: bool) -> set[str]:
        status = self.status()
        attempts = status.restarts + 1
        if attempt is not None and (attempt < 1 or (attempt > attempts and (status.ended or not follow))):
            raise BadInput(f"--attempt: {self.name} has no attempt {attempt}. Its attempts run from 1 to {attempts}.")
        names = [each.name for each in status.tasks]
        chosen = {each.name for each in status.tasks if task in (None, each.name, each.role)}
        if task is not None and not chosen:
            raise self._no_such_task(task, names)
        return chosen


def may_have_outputs(job: JobStatus) -> bool:
    """Whether the job may have left outputs, as far as that shows without reaching a cluster or a remote store."""
    if job.outputs is None or not BACKENDS[job.backend].is_local or not os.path.isabs(job.outputs):
        return job.outputs is not None
    try:
        return bool(os.listdir(job.outputs))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
