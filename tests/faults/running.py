"""Running cases several at once, on a backend that is up."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from tests.faults.matrix import CASES, Case

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Result:
    case: str
    seed: int
    seconds: float
    # Empty if it passed.
    failure: str

    @property
    def repeat(self) -> str:
        return f"python -m tests.faults --case {self.case} --seed {self.seed}"


def run_one(case: Case, seed: int) -> Result:
    started = time.monotonic()
    # The small disk is mounted where only this case sees it.
    own_mounts = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    with tempfile.TemporaryDirectory(prefix="tfrun-fault-") as folder:
        command = [sys.executable, "-m", "tests.faults.case", str(case), str(seed), folder]
        done = subprocess.run(
            [*(own_mounts if case.fault.name == "fill_disk" else []), *command],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    failure = f"{done.stdout}{done.stderr}exit code {done.returncode}" if done.returncode else ""
    return Result(str(case), seed, round(time.monotonic() - started, 1), failure)


def run_all(runs: list[tuple[Case, int]], at_once: int, start_by: float = math.inf) -> Iterator[Result]:
    """Results as they come. No case is begun after the time `start_by`."""

    def run(case: Case, seed: int, delay_s: float = 0) -> Result | None:
        time.sleep(delay_s)
        return run_one(case, seed) if time.time() < start_by else None

    long = [each for each in runs if each[0].fault.is_long and each[0].backend == "local"]
    shared = [each for each in runs if each[0].fault.is_shared]
    others = sorted((each for each in runs if each not in long + shared), key=lambda each: not each[0].fault.is_long)
    # These sleep for over a minute, so they take no place from the others.
    with ThreadPoolExecutor(3 * at_once) as sleepers, ThreadPoolExecutor(at_once) as pool:
        started = [sleepers.submit(run, *each, place % (3 * at_once)) for place, each in enumerate(long)]
        started += [pool.submit(run, *each) for each in others]
        try:
            yield from filter(None, (future.result() for future in as_completed(started)))
        finally:
            for future in started:
                future.cancel()
    yield from filter(None, (run(*each) for each in shared))


def assert_pass(*names: str) -> None:
    """For the few cases that run with the tests."""
    results = list(run_all([(CASES[name], 1) for name in names], len(names)))
    assert len(results) == len(names)
    failures = [f"{result.repeat}\n{result.failure}" for result in results if result.failure]
    assert not failures, "\n\n".join(failures)
