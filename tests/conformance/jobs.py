"""Starting stand-in jobs and waiting on them, through the public API."""

from __future__ import annotations

import os
import shutil
import signal
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

import tfrun
from tests.conformance.harness import Harness
from tfrun import Handle, JobStatus

T = TypeVar("T")

EXAMPLES = Path(__file__).parents[2] / "examples"
DEADLINE_S = 180.0
# A lost timeout. The harnesses' own is short, and Kubernetes waits 10 s before it even replaces a supervisor.
OUTLASTS_A_TAKEOVER = "2m"
_PRELUDE = "import json, os, signal, subprocess, sys, time\nfrom standin import *\n"


class Jobs:
    def __init__(self, backend: Harness) -> None:
        self._backend = backend

    def submit(self, *, tensorflow: bool = False, shared_outputs: bool = False, **options: Any) -> Handle:
        return tfrun.submit(tfrun.Job(**self.options(tensorflow, shared_outputs, **options)))

    def start(self, source: str, **options: Any) -> Handle:
        """Submit a stand-in script."""
        return self.submit(script=write_script(source), **options)

    def options(self, tensorflow: bool = False, shared_outputs: bool = False, **options: Any) -> dict[str, Any]:
        """The harness's options with the test's over them."""
        own = self._backend.options(tensorflow=tensorflow, shared_outputs=shared_outputs)
        env = {**own.get("env", {}), **options.get("env", {})}
        return {**own, **options, **({"env": env} if env else {})}

    def go(self, job: Handle, *tasks: str, attempt: int = 1) -> None:
        """Let tasks out of `hold()`, once all of them are in it."""
        wait_for_line(job, "holding", *tasks, attempt=attempt)
        for task in tasks:
            self._backend.signal_process(job, task, signal.SIGUSR1)

    def assert_nothing_left(self, job: Handle) -> None:
        wait_until(lambda: self._backend.leftovers(job), lambda left: not left)


def write_script(source: str, path: str = "job.py") -> str:
    """Write a script into the project. It can use all of standin.py, and the commonest standard modules."""
    shutil.copy(Path(__file__).with_name("standin.py"), "standin.py")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(_PRELUDE + textwrap.dedent(source), encoding="utf-8")
    return path


def copy_example(name: str) -> str:
    shutil.copy(EXAMPLES / name, name)
    return name


def unique_name() -> str:
    """A cluster may hold the jobs of other tests."""
    return f"named-{os.urandom(3).hex()}"


def wait_until(look: Callable[[], T], is_done: Callable[[T], object] = bool) -> T:
    """Look again and again, and return what was seen last."""
    deadline, pause_s = time.monotonic() + DEADLINE_S, 0.02
    while not is_done(seen := look()):
        if time.monotonic() > deadline:
            pytest.fail(f"after {DEADLINE_S:.0f} s it is still: {seen!r}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, 0.5)
    return seen


def wait_for_line(job: Handle, start: str, *tasks: str, attempt: int = 1) -> None:
    """Wait until each of the tasks has printed a line that starts so."""

    def look() -> set[str]:
        ended = job.status().ended
        said = {line.task for line in job.logs() if line.attempt == attempt and line.text.startswith(start)}
        silent = set(tasks) - said
        if silent and ended:
            pytest.fail(f"{sorted(silent)} never said {start!r} in attempt {attempt}.\n{describe(job)}")
        return silent

    wait_until(look, lambda silent: not silent)


def wait_for_task(job: Handle, task: str, state: str) -> JobStatus:
    status = wait_until(job.status, lambda seen: seen.ended or task_of(seen, task).state == state)
    assert task_of(status, task).state == state, describe(job)
    return status


def ends(job: Handle, state: str, restarts: int = 0) -> JobStatus:
    """Wait for the end, and check how it came."""
    status = wait_until(job.status, lambda seen: seen.ended)
    assert (status.state, status.restarts) == (state, restarts), describe(job)
    assert not {task.state for task in status.tasks} & {"Pending", "Running", "Unknown"}, describe(job)
    return status


def task_of(status: JobStatus, name: str) -> Any:
    (task,) = (task for task in status.tasks if task.name == name)
    return task


def texts(job: Handle, task: str | None = None, attempt: int | None = None) -> list[str]:
    return [line.text for line in job.logs(task, attempt=attempt)]


def attempts_run(job: Handle) -> dict[str, list[int]]:
    """For each task, the attempt of every "started" that it printed."""
    found: dict[str, list[int]] = {}
    for line in job.logs():
        if line.text == "started":
            found.setdefault(line.task, []).append(line.attempt)
    return found


def describe(job: Handle) -> str:
    lines = [f"[{line.task} attempt {line.attempt}] {line.text}" for line in job.logs()]
    return "\n".join([repr(job.status()), *lines[-60:]])


def notices(job):
    return "\n".join(entry.text for entry in job.open().entries(follow=False) if entry.type == "notice")
