"""How far training gets in ten minutes with a worker killed each minute. Steps since the last checkpoint are lost."""

from __future__ import annotations

import os
import random
import signal
import time

from benchmarks.launchers import OURS, RAY, TORCHRUN
from benchmarks.measuring import Samples, workspace
from benchmarks.training import FIRST_STEP, counting_job, read_from_disk

LEFT_ALONE = "left alone"
_MINUTES, _STEP_S = 10, 0.1
# All run at once, and are killed at these seconds of each minute, so that no two restarts share the cores.
_KILLED_AT_S = {RAY: 1, TORCHRUN: 31, OURS: 51}
# Kills would otherwise always come at the same time after a checkpoint.
_JITTER_S = 2.0


def useful_steps(samples: Samples, runs: int) -> None:
    """One run, whatever `runs` is."""
    read_from_disk("tensorflow")
    with workspace():
        os.environ["BENCH_STEP_S"], jitter = str(_STEP_S), random.Random(0)
        jobs = {name: counting_job(name if name in _KILLED_AT_S else OURS) for name in (*_KILLED_AT_S, LEFT_ALONE)}
        began, before = time.time(), {name: job.steps() for name, job in jobs.items()}
        killed_at = dict.fromkeys(_KILLED_AT_S, 0.0)
        for minute in range(_MINUTES):
            for name, second in _KILLED_AT_S.items():
                time.sleep(max(began + 60 * minute + second + jitter.uniform(0, _JITTER_S) - time.time(), 0))
                victim = jobs[name].marks(FIRST_STEP, killed_at[name])[1]["pid"]
                killed_at[name] = time.time()
                os.kill(victim, signal.SIGKILL)
        time.sleep(max(began + 60 * _MINUTES - time.time(), 0))
        for name, job in jobs.items():
            samples.add(name, job.steps() - before[name])
