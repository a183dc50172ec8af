"""The operator's row, from its own benchmark."""

from __future__ import annotations

import argparse
import math

from benchmarks.measuring import Samples
from benchmarks.operator_client import BareClient
from benchmarks.operator_speed import time_large_job
from tests.clusters.operator.rig import install_crds

REPLICAS = 1000
# One turn takes as long as three of another row.
_RUNS_FOR_A_TURN = 3


def large_tfjob(samples: Samples, runs: int, upstream: str | None) -> None:
    install_crds()
    options = argparse.Namespace(replicas=REPLICAS, runs=1, upstream=upstream, upstream_seconds=20.0)
    for _ in range(math.ceil(runs / _RUNS_FOR_A_TURN)):
        times, samples.notes = time_large_job(BareClient(), options)
        for name, (seconds,) in times.items():
            samples.add(name, seconds)
