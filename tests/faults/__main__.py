"""The soak: cases of the fault matrix, drawn at random from a seed."""

from __future__ import annotations

import argparse
import fnmatch
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.matrix import BACKENDS, CASES, KUBERNETES, LOCAL, OPERATOR, SLURM, SSH, YARN, Case, draw, table
from tests.faults.running import ROOT, Result

# The backends that each test cluster serves, and how many of their cases two cores can carry.
_PLACES = (
    (None, (LOCAL,), 8),
    ("k8s_cluster", (KUBERNETES, OPERATOR), 8),
    ("yarn_cluster", (YARN,), 4),
    ("hosts_cluster", (SLURM, SSH), 8),
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--runs", type=int, help="how many to draw; by default, each chosen case once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="only this one; repeatable")
    parser.add_argument("--case", action="append", help="only BACKEND/FAULT/STAGE, where * is any; repeatable")
    parser.add_argument("--at-once", type=int, help="how many cases run side by side")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no case after this long")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--table", action="store_true", help="print the matrix as Markdown")
    return parser


def _run(runs: list[tuple[Case, int]], at_once: int | None, start_by: float) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="tfrun-soak-") as folder:
        order, results = Path(folder, "order.json"), Path(folder, "results.jsonl")
        results.touch()
        # On one of the clusters, the cases run as another user.
        Path(folder).chmod(0o755)
        results.chmod(0o666)
        for cluster, backends, usual in _PLACES:
            own = [(str(case), seed) for case, seed in runs if case.backend in backends]
            if own and time.time() < start_by:
                order.write_text(json.dumps({"runs": own, "at_once": at_once or usual, "start_by": start_by}))
                around = [sys.executable, "-m", f"tests.clusters.{cluster}", "with", "--"] if cluster else []
                subprocess.call([*around, sys.executable, "-m", "tests.faults.batch", order, results], cwd=ROOT)
        return [Result(**json.loads(line)) for line in results.read_text().splitlines()]


def main() -> int:
    parser, started = _parser(), time.time()
    args = parser.parse_args()
    cases = [
        case
        for name, case in CASES.items()
        if case.backend in (args.backend or BACKENDS) and any(fnmatch.fnmatch(name, each) for each in args.case or "*")
    ]
    if not cases:
        parser.error("no case matches. --list names them all.")
    runs = draw(cases, args.runs, args.seed) if args.runs else [(case, args.seed) for case in cases]
    if args.table or args.list:
        print(table() if args.table else "\n".join(str(case) for case, _ in runs))
        return 0

    results = _run(runs, args.at_once, started + 60 * args.minutes)
    print()
    for backend in BACKENDS:
        passes = [not result.failure for result in results if CASES[result.case].backend == backend]
        if drawn := sum(case.backend == backend for case, _ in runs):
            print(f"{backend}: {sum(passes)} passed, {passes.count(False)} failed, {drawn - len(passes)} not run")
    failed = [result for result in results if result.failure]
    for result in failed:
        print(f"Repeat: {result.repeat}")
    passed = len(results) - len(failed)
    print(f"{passed} of {len(runs)} passed in {time.time() - started:.0f} s, with seed {args.seed}.")
    return int(passed < len(runs))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
