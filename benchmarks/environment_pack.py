"""How long tfrun and cluster-pack take to pack the same packages. Neither download nor upload is timed.

cluster-pack builds a pex from wheels on this disk. tfrun packs an environment that they were installed in, and adds
the interpreter and bytecode. Both start with an empty cache.
"""

from __future__ import annotations

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tfrun.core.units import format_bytes
from tfrun.runtime.processes import usable_cores
from tfrun.views.tables import table

PEER = "cluster-pack==0.3.19"
PEER_HOME = Path.home() / ".cache" / "tfrun-tests" / "cluster-pack"
TIMES_AS_FAST, UNCHANGED_S = 4, 1
PEX, BY_PIP, BY_UV = "cluster-pack", "tfrun, installed by pip", "tfrun, installed by uv (no .pyc)"
BUILT, UNCHANGED = "tfrun, built from the wheels", "tfrun, unchanged"

_UV = [sys.executable, "-m", "uv", "--quiet"]
# Each prints the seconds that its call took, imports included for tfrun, and the archive's size.
_CLUSTER_PACK = """
import os, sys, time
from cluster_pack.packaging import pack_in_pex
output, wheels, *pins = sys.argv[1:]
began = time.perf_counter()
pack_in_pex(pins, output, additional_repo="file://" + wheels, additional_indexes=[wheels])
print(time.perf_counter() - began, os.path.getsize(output))
"""
_TFRUN = """
import sys, time
began = time.perf_counter()
from tfrun.packing.environments import Target, task_environment
cache, python, *pip = sys.argv[1:]
size = task_environment(cache, Target(python), pip=pip).archive.size
print(time.perf_counter() - began, size)
"""


def run(*argv: str | Path, **env: str) -> str:
    result = subprocess.run(argv, env={**os.environ, **env}, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{argv[0]} exited with code {result.returncode}:\n{result.stderr[-4000:]}")
    return result.stdout


def measure(packages: list[str], runs: int, folder: Path) -> dict[str, list[tuple[float, int]]]:
    """Seconds and bytes of each run."""
    peer = PEER_HOME / "bin" / "python"
    run(*_UV, "venv", "--allow-existing", "--seed", "--python", sys.executable, PEER_HOME)
    run(*_UV, "pip", "install", "--python", peer, PEER)
    run(peer, "-m", "pip", "wheel", "--wheel-dir", folder / "wheels", *packages)
    wheels = sorted((folder / "wheels").iterdir())
    pins = ["==".join(wheel.name.split("-")[:2]) for wheel in wheels]
    by_pip, by_uv = (folder / name / "bin" / "python" for name in ("pip", "uv"))
    for python in (by_pip, by_uv):
        run(*_UV, "venv", "--python", sys.executable, python.parents[1])
    run(peer, "-m", "pip", "--python", by_pip, "install", "--no-index", *wheels)
    run(*_UV, "pip", "install", "--no-index", "--python", by_uv, *wheels)

    results = defaultdict(list)

    def timed(row: str, *argv: str | Path, **env: str) -> None:
        seconds, size = run(*argv, **env).splitlines()[-1].split()
        results[row].append((float(seconds), int(size)))

    for _ in range(runs):
        with tempfile.TemporaryDirectory(dir=folder) as work:
            pex = {"PEX_ROOT": f"{work}/pex", "PATH": f"{peer.parent}{os.pathsep}{os.environ['PATH']}"}
            timed(PEX, peer, "-c", _CLUSTER_PACK, f"{work}/a.pex", folder / "wheels", *pins, **pex)
            timed(BY_PIP, sys.executable, "-c", _TFRUN, f"{work}/pip", by_pip)
            timed(BY_UV, sys.executable, "-c", _TFRUN, f"{work}/uv", by_uv)
            timed(BUILT, sys.executable, "-c", _TFRUN, f"{work}/built", by_uv, *wheels, UV_CACHE_DIR=f"{work}/cache")
            timed(UNCHANGED, sys.executable, "-c", _TFRUN, f"{work}/pip", by_pip)
    return results


def report(results: dict[str, list[tuple[float, int]]]) -> str:
    peer_s = statistics.median(seconds for seconds, _ in results[PEX])
    rows = [["PACKER", "MEDIAN", "RANGE", "ARCHIVE", "AS FAST", "TARGET"]]
    for row, runs in results.items():
        times = [seconds for seconds, _ in runs]
        median = statistics.median(times)
        if row == UNCHANGED:
            target = f"under {UNCHANGED_S} s: {'met' if median < UNCHANGED_S else 'missed'}"
        else:
            target = (
                "" if row == PEX else f"{TIMES_AS_FAST}x: {'met' if peer_s >= TIMES_AS_FAST * median else 'missed'}"
            )
        spread = f"{min(times):.2f}-{max(times):.2f}"
        rows.append([row, f"{median:.2f} s", spread, format_bytes(runs[0][1]), f"{peer_s / median:.1f}x", target])
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.environment_pack", description=__doc__)
    parser.add_argument("packages", nargs="*", default=["tensorflow-cpu==2.22.0"], help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="of each packer (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    machine = f"{platform.system()} {platform.machine()}, {usable_cores()} cores, load {os.getloadavg()[0]:.1f}"
    print(f"{' '.join(arguments.packages)}, beside {PEER}. Python {platform.python_version()} on {machine}.\n")
    with tempfile.TemporaryDirectory() as folder:
        print(report(measure(arguments.packages, arguments.runs, Path(folder))))


if __name__ == "__main__":
    main()
