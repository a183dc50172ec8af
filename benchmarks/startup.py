"""How long `tfrun --help` and a whole two-worker job of an empty script take, beside a bare Python start.

The commands take turns, so that a busy moment of the machine falls on all of them alike.
"""

from __future__ import annotations

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfrun.views.tables import table

BARE, HELP, JOB = "python -c pass", "tfrun --help", "tfrun -w 2 empty.py"
HELP_OVER_BARE_S, JOB_S = 0.1, 0.4
_WARM_UPS = 2


def measure(runs: int) -> dict[str, list[float]]:
    """Seconds from starting each command to its exit."""
    commands = [BARE, HELP, JOB]
    times: dict[str, list[float]] = {command: [] for command in commands}
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        (project / "empty.py").touch()
        env = _environment(home=os.path.join(folder, "home"))
        for turn in range(_WARM_UPS + runs):
            first = turn % len(commands)
            for command in commands[first:] + commands[:first]:
                began = time.perf_counter()
                result = subprocess.run(command.split(), cwd=project, env=env, capture_output=True, text=True)
                times[command].append(time.perf_counter() - began)
                if result.returncode:
                    sys.exit(f"`{command}` exited with code {result.returncode}:\n{result.stderr}")
    return {command: taken[_WARM_UPS:] for command, taken in times.items()}


def _environment(home: str) -> dict[str, str]:
    # An installed tfrun has its bytecode. Here the warm-up runs write it.
    env = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", "TFRUN_BACKEND")
    }
    return {**env, "TFRUN_HOME": home, "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])}


def report(times: dict[str, list[float]]) -> str:
    medians = {command: statistics.median(taken) for command, taken in times.items()}
    bare_s = medians[BARE]
    targets = {
        BARE: "",
        HELP: f"bare + {_ms(HELP_OVER_BARE_S)} ms: {_verdict(medians[HELP], bare_s + HELP_OVER_BARE_S)}",
        JOB: f"{_ms(JOB_S)} ms: {_verdict(medians[JOB], JOB_S)}",
    }
    rows = [["COMMAND", "MEDIAN", "QUARTILES", "RANGE", "OVER BARE", "RATIO", "TARGET"]]
    for command, taken in times.items():
        low, median, high = statistics.quantiles(taken, method="inclusive")
        spread = [f"{_ms(low)}-{_ms(high)}", f"{_ms(min(taken))}-{_ms(max(taken))}"]
        against_bare = [f"+{_ms(median - bare_s)} ms", f"{median / bare_s:.1f}x"]
        rows.append([command, f"{_ms(median)} ms", *spread, *against_bare, targets[command]])
    return table(rows)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f}"


def _verdict(taken_s: float, target_s: float) -> str:
    return "met" if taken_s <= target_s else f"missed by {_ms(taken_s - target_s)} ms"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="of each command (default: %(default)s)")
    runs = parser.parse_args().runs
    if runs < 2:
        parser.error("--runs must be at least 2, to have a spread")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    machine = f"{platform.system()} {platform.machine()}, {cores} cores, load {os.getloadavg()[0]:.1f}"
    print(f"Python {platform.python_version()} on {machine}. {runs} runs of each command.\n")
    print(report(measure(runs)))


if __name__ == "__main__":
    main()
