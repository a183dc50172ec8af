"""How long `tfrun why` takes on a failed job that printed a gigabyte, beside one that printed nothing.

Both jobs really run. The commands take turns, so that a busy moment of the machine falls on both alike.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfrun.core.units import format_bytes
from tfrun.views.tables import table

TARGET_S = 1.0
_CAUSE = "worker-0 raised ValueError"
_SCRIPT = """\
import sys

megabyte = ("step 1200 loss 0.4812".ljust(99) + "\\n") * 10_000
for _ in range(int(sys.argv[1])):
    sys.stdout.write(megabyte)
raise ValueError("the last batch is empty")
"""


def measure(megabytes: int, runs: int) -> list[tuple[int, int, list[float]]]:
    """For the silent job and then the loud one: megabytes printed, bytes of log kept, and the seconds of each `why`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(_SCRIPT)
        env = {**os.environ, "TFRUN_HOME": os.path.join(folder, "home"), "TFRUN_BACKEND": "local"}

        def tfrun(*args: str, code: int = 0) -> str:
            command = [sys.executable, "-m", "tfrun", *args]
            result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            if result.returncode != code:
                sys.exit(f"`tfrun {' '.join(args)}` exited with code {result.returncode}:\n{result.stderr}")
            return result.stdout

        printed = {"silent": 0, "loud": megabytes}
        for name, size in printed.items():
            tfrun("-d", "-w", "1", "--name", name, "--python", sys.executable, "job.py", str(size))
            tfrun("wait", name, code=1)
        times: dict[str, list[float]] = {name: [] for name in printed}
        for _ in range(runs):
            for name in printed:
                began = time.perf_counter()
                answer = tfrun("why", name)
                times[name].append(time.perf_counter() - began)
                if _CAUSE not in answer:
                    sys.exit(f"`tfrun why {name}` did not name the cause:\n{answer}")
        logs = {name: Path(folder, "home", "jobs", name).glob("log*.jsonl") for name in printed}
        return [(size, sum(log.stat().st_size for log in logs[name]), times[name]) for name, size in printed.items()]


def report(jobs: list[tuple[int, int, list[float]]]) -> str:
    silent_s = statistics.median(jobs[0][2])
    rows = [["PRINTED", "LOG KEPT", "MEDIAN", "SLOWEST", "RATIO", f"TARGET {TARGET_S:.0f} s"]]
    for megabytes, kept, times in jobs:
        median = statistics.median(times)
        taken = [f"{seconds * 1000:.0f} ms" for seconds in (median, max(times))]
        verdict = "met" if max(times) <= TARGET_S else "missed"
        rows.append([f"{megabytes} MB", format_bytes(kept), *taken, f"{median / silent_s:.2f}x", verdict])
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.why_large_log", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="that the loud job prints (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=10, help="of `why` on each job (default: %(default)s)")
    options = parser.parse_args()
    if options.runs < 1 or options.megabytes < 1:
        parser.error("--runs and --megabytes must be at least 1")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. {options.runs} runs on each job.\n")
    print(report(measure(options.megabytes, options.runs)))


if __name__ == "__main__":
    main()
