"""Measures tfrun beside its peers. Each row's samples go to build/bench as they come, in place of that row's last.

The table and the chart are then made from all the rows that are there.
"""

from __future__ import annotations

import argparse
import os
import pkgutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import chart, peers, report
from benchmarks.measuring import BenchError, Samples
from tests.clusters.k8s_cluster.tools import seaweedfs
from tests.framework_environment import framework_python
from tfrun.runtime.processes import adopt_orphans

# With loopback alone, no peer can call out, and the open ports of TensorFlow and Ray cannot be reached.
_AS_ROOT = ("--user", "--map-root-user") if os.geteuid() else ()
LOOPBACK = ("unshare", *_AS_ROOT, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
KUBERNETES = (sys.executable, "-m", "tests.clusters.k8s_cluster", "with", "--")
CONTROL_PLANE = (*KUBERNETES[:-1], "--no-node", "--")
YARN = (sys.executable, "-m", "tests.clusters.yarn_cluster", "with", "--")
HOSTS = (sys.executable, "-m", "tests.clusters.hosts_cluster", "with", "--")

# Each row's function, the command that it runs under, and the peers that it needs.
ROWS = {
    "empty": ("commands:empty_script", LOOPBACK, [peers.install_torch]),
    "two-workers": ("training:two_workers", LOOPBACK, [peers.install_torch, peers.install_ray]),
    "pace": ("training:pace", LOOPBACK, []),
    "useful": ("useful_steps:useful_steps", LOOPBACK, [peers.install_torch, peers.install_ray]),
    "lines": ("commands:million_lines", LOOPBACK, []),
    "supervisor": ("supervisor_scale:supervisor_scale", LOOPBACK, []),
    "idle": ("idle_agent:idle_agent", LOOPBACK, []),
    "status": ("commands:status", LOOPBACK, []),
    "four-workers": ("training:four_workers", LOOPBACK, [peers.install_torch, peers.install_ray]),
    "pytorch": ("other_frameworks:pytorch", LOOPBACK, [framework_python]),
    "jax": ("other_frameworks:jax", LOOPBACK, [framework_python]),
    "s3": ("s3_transfer:small_files", LOOPBACK, [seaweedfs, peers.install_s3_clients]),
    "s3-memory": ("s3_transfer:memory", LOOPBACK, [seaweedfs]),
    "kubernetes": ("cluster_restart:kubernetes", KUBERNETES, []),
    "kubernetes-start": ("kubernetes_start:kubernetes_start", KUBERNETES, []),
    "yarn": ("cluster_restart:yarn", YARN, []),
    "slurm-start": ("hosts:slurm_start", HOSTS, []),
    "slurm": ("hosts:slurm_restart", HOSTS, []),
    "ssh-start": ("hosts:ssh_start", HOSTS, []),
    "held": ("holds:local", LOOPBACK, []),
    "slurm-held": ("holds:slurm", HOSTS, []),
    "ssh-held": ("holds:ssh", HOSTS, []),
    "kubernetes-held": ("holds:kubernetes", KUBERNETES, []),
    "yarn-held": ("holds:yarn", YARN, []),
    "operator": ("large_tfjob:large_tfjob", CONTROL_PLANE, []),
}
_LOOP = [
    *(row for row in ROWS if row.endswith("held")),
    *("useful", "empty", "kubernetes-start", "pace", "lines", "status", "supervisor"),
]
_GROUPS = {"all": list(ROWS), "loop": _LOOP, "local": [row for row in ROWS if ROWS[row][1] == LOOPBACK], "none": []}


def main() -> int:
    options = _parse()
    options.into.mkdir(parents=True, exist_ok=True)
    if options.inside:
        return _measure(options)
    # The rows on one of the clusters run as another user.
    options.into.chmod(0o777)
    for row in options.rows:
        for install in ROWS[row][2]:
            install()
    code = 0
    for setting in dict.fromkeys(ROWS[row][1] for row in options.rows):
        rows = ",".join(row for row in options.rows if ROWS[row][1] == setting)
        flags = ["--inside", f"--rows={rows}", f"--runs={options.runs}", f"--into={options.into}"]
        flags += [f"--upstream={options.upstream}"] if options.upstream else []
        with subprocess.Popen([*setting, sys.executable, "-m", "benchmarks", *flags], cwd=peers.ROOT) as inside:
            try:
                code |= inside.wait() != 0
            except KeyboardInterrupt:
                inside.wait()  # It has had the same Ctrl-C, and takes down what it started.
                code = 130
                break
    _write_report(options.into)
    return code


def _measure(options: argparse.Namespace) -> int:
    """A row that fails does not stop the others."""
    adopt_orphans()
    # As after Ctrl-C, the row then ends the jobs that it started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = 0
    for row in options.rows:
        path, began = options.into / f"{row}.json", time.monotonic()
        path.unlink(missing_ok=True)
        more = [options.upstream] if row == "operator" else []
        try:
            pkgutil.resolve_name(f"benchmarks.{ROWS[row][0]}")(Samples.begin(path), options.runs, *more)
            print(f"{row} took {time.monotonic() - began:.0f} s.", flush=True)
        except BenchError as error:
            print(f"error: {row}: {error}", file=sys.stderr, flush=True)
            code = 1
    return code


def _write_report(folder: Path) -> None:
    saved = {row: Samples.read(path) for row in ROWS if (path := folder / f"{row}.json").exists()}
    table = report.markdown(saved)
    (folder / "table.md").write_text(table)
    (folder / "performance.svg").write_text(chart.svg(saved))
    print(f"\n{table}\nWrote table.md and performance.svg in {folder}.")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = ", ".join([*ROWS, *_GROUPS])
    parser.add_argument("--rows", default="all", metavar="A,B", help=f"some of {choices} (default: all)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="of each contender (default: %(default)s)")
    parser.add_argument("--upstream", metavar="BINARY", help="Kubeflow's training operator 1.9, to compare with")
    parser.add_argument("--into", type=Path, default=peers.ROOT / "build/bench", metavar="FOLDER")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.rows = [row for name in options.rows.split(",") for row in _GROUPS.get(name, [name])]
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"--rows: there is no row {unknown[0]!r}. Choose from {choices}.")
    if options.runs < 1:
        parser.error("--runs must be at least 1.")
    if options.upstream and not os.access(options.upstream, os.X_OK):
        parser.error(f"--upstream: {options.upstream} is not a program that can be run.")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, for its network namespaces and /proc.")
    options.into, options.upstream = options.into.resolve(), options.upstream and os.path.abspath(options.upstream)
    return options


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, subprocess.CalledProcessError, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
