"""One cluster's part of a soak, run while it is up: python -m tests.faults.batch ORDER RESULTS."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

from tests.faults.matrix import CASES, OPERATOR
from tests.faults.running import run_all


def main() -> None:
    order, results = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    runs = [(CASES[name], seed) for name, seed in order["runs"]]
    if any(case.backend == OPERATOR for case, _ in runs):
        from tests.clusters.operator.rig import install_crds
        from tests.clusters.operator.running import let_users_edit_tfjobs

        install_crds()
        let_users_edit_tfjobs()
    for result in run_all(runs, order["at_once"], order["start_by"]):
        print(f"{'FAIL' if result.failure else 'ok  '} {result.case} ({result.seconds:.0f} s)", flush=True)
        if result.failure:
            print(f"{result.failure}\nRepeat it: {result.repeat}\n", flush=True)
        with results.open("a") as file:
            print(json.dumps(asdict(result)), file=file)


if __name__ == "__main__":
    main()
