"""Real training on this machine: the time to the first step, the pace, and the time from a kill to the next step."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.launchers import OURS, RAY, SHELL, TORCHRUN, TORCHX, command
from benchmarks.measuring import PROGRAMS, BenchError, Samples, descendants, in_turn, run, tail, wait_for, workspace

FIRST_STEP, PACE = "first step", "pace"
_LAUNCHERS = (OURS, SHELL, TORCHX, TORCHRUN, RAY)
# With four workers Ray takes longer than all the others together, and no target rests on it.
_RAY_EVERY = 3
_TURNS, _TURN_S = 20, 1.0

Mark = dict[str, Any]


def two_workers(samples: Samples, runs: int) -> None:
    read_from_disk("tensorflow")
    for _, launcher in in_turn(_LAUNCHERS, runs):
        with workspace():
            job = Job(launcher, 2)
            firsts = job.marks(FIRST_STEP)
            samples.add(f"{launcher}: first step", latest(firsts) - job.began)
            if launcher in (OURS, TORCHRUN, RAY):
                killed_at = time.time()
                os.kill(firsts[1]["pid"], signal.SIGKILL)
                samples.add(f"{launcher}: restart", latest(job.marks(FIRST_STEP, killed_at)) - killed_at)


def four_workers(samples: Samples, runs: int) -> None:
    read_from_disk("tensorflow")
    for turn, launcher in in_turn(_LAUNCHERS, runs):
        if launcher != RAY or turn % _RAY_EVERY == 0:
            with workspace():
                job = Job(launcher, 4)
                samples.add(f"{launcher}: first step", latest(job.marks(FIRST_STEP)) - job.began)


def pace(samples: Samples, runs: int) -> None:
    """Two jobs take turns of a second, and all processes of the other are stopped meanwhile."""
    for _ in range(runs):
        with workspace():
            jobs, trees, rates = {}, {}, {OURS: [], SHELL: []}
            for launcher in rates:
                others = descendants()
                jobs[launcher] = counting_job(launcher)
                trees[launcher] = [process for process in descendants() if process not in others]
            for _, launcher in in_turn(list(rates), _TURNS):
                for each, tree in trees.items():
                    _signal(tree, signal.SIGCONT if each == launcher else signal.SIGSTOP)
                time.sleep(0.05)
                began, before = time.perf_counter(), jobs[launcher].steps()
                time.sleep(_TURN_S)
                rates[launcher].append((jobs[launcher].steps() - before) / (time.perf_counter() - began))
            for launcher, each in rates.items():
                samples.add(launcher, statistics.mean(each))


def _signal(processes: list[psutil.Process], number: int) -> None:
    # Parents are stopped before their children and go on after them, so that none sees a child stopped.
    for process in processes if number == signal.SIGSTOP else reversed(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def counting_job(launcher: str) -> Job:
    """One of several in a workspace, once it has made a step."""
    project = Path(tempfile.mkdtemp(dir=Path.cwd().parent, prefix="")) / "p"
    project.mkdir()
    with contextlib.chdir(project):
        job = Job(launcher, 2, "train_counted.py")
        job.marks(FIRST_STEP)
    wait_for("the count of steps", job.steps)
    return job


def of_every_worker(marks: list[Mark], event: str, workers: int, since: float) -> list[Mark] | None:
    """In the workers' order, once each has made this mark."""
    found = {mark["index"]: mark for mark in marks if mark["event"] == event and mark["at"] > since}
    return [found[index] for index in range(workers)] if len(found) == workers else None


def latest(marks: list[Mark]) -> float:
    return max(mark["at"] for mark in marks)


def read_from_disk(module: str, python: str = "python") -> None:
    """Whoever went first would otherwise pay for bringing the framework into the page cache."""
    with workspace():
        run(python, "-c", f"import {module}")


class Job:
    def __init__(self, launcher: str, workers: int, program: str = "train.py", words: list[str] | None = None) -> None:
        shutil.copy(PROGRAMS / program, "train.py")
        self._launcher, self._workers, self._marks = launcher, workers, Path("../marks").resolve()
        self._marks.touch()
        self._output = str(Path("../output").resolve())
        words, env = words or command(launcher, "train.py", workers), {**os.environ, "BENCH_MARKS": str(self._marks)}
        with open("../output", "wb") as output:
            self.began = time.time()
            self._process = subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def steps(self) -> int:
        """Of train_counted.py."""
        return int(Path(f"{self._marks}.count").read_text() or 0)

    def marks(self, event: str, since: float = 0.0) -> list[Mark]:
        def look() -> list[Mark] | None:
            if self._process.poll() is not None:
                raise BenchError(f"{self._launcher} exited with code {self._process.returncode}:\n{tail(self._output)}")
            marks = [json.loads(line) for line in self._marks.read_text().split("\n")[:-1]]
            return of_every_worker(marks, event, self._workers, since)

        return wait_for(f"the {event} under {self._launcher}", look)
