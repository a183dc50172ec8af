"""What `tfrun.report` costs in a real job, beside the step of 1 ms that it follows."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from pathlib import Path

import tfrun

RUNS, TARGET = 5, 0.01
_SCRIPT = """\
import time, tfrun

clock, stepping, reporting = time.perf_counter, 0, 0
for step in range(10_000):
    began = clock()
    while (stepped := clock()) < began + 0.001:
        pass
    tfrun.report(step=step, total_steps=10_000, loss=1 / (step + 1), accuracy=0.5)
    stepping, reporting = stepping + stepped - began, reporting + clock() - stepped
print(reporting / stepping)
"""


def share() -> float:
    job = tfrun.submit(tfrun.Job(script="job.py", workers=1, backend="local", python=sys.executable))
    progress = job.wait().progress
    if not progress or progress.step != 9_999:
        sys.exit(f"The last step was not reported: {progress}")
    (line,) = job.logs()
    return float(line.text)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TFRUN_HOME"] = os.path.join(folder, "home")
        Path("job.py").write_text(_SCRIPT)
        shares = [share() for _ in range(RUNS)]
    median = statistics.median(shares)
    print(f"{median:.2%} ({min(shares):.2%} to {max(shares):.2%}) of a step. Under {TARGET:.0%}: {median < TARGET}")


if __name__ == "__main__":
    main()
