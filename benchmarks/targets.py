"""The lines of the table: what each compares, and when its target is met."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.commands import BARE, HELP, INTO_A_FILE, UNBUFFERED
from benchmarks.holds import FEW, FRESH, MANY
from benchmarks.launchers import OURS, RAY, SHELL, TORCHRUN, TORCHX
from benchmarks.other_frameworks import COLD
from benchmarks.s3_transfer import AWS_CLI, S5CMD
from benchmarks.useful_steps import LEFT_ALONE

Values = Mapping[str, list[float]]


@dataclass(frozen=True)
class Line:
    measure: str
    row: str
    # The name of tfrun's samples in that row.
    ours: str
    unit: str
    target: str = ""
    # On the ratio to the best of `against`, or on tfrun's own figure if that is empty.
    limit: float | None = None
    # Labels, with the names of their samples. Those `beside` are only shown.
    against: Mapping[str, str] = field(default_factory=dict)
    beside: Mapping[str, str] = field(default_factory=dict)
    more_is_better: bool = False
    # Whether the limit holds for the worst run, and not only for the median.
    every_run: bool = False

    def others(self, values: Values) -> dict[str, list[float]]:
        return {label: values[name] for label, name in {**self.against, **self.beside}.items() if name in values}

    def rival(self, values: Values) -> list[float] | None:
        """None while any is missing, since that one might be the best."""
        if not self.against or any(name not in values for name in self.against.values()):
            return None
        best = max if self.more_is_better else min
        return best((values[name] for name in self.against.values()), key=statistics.median)

    def ratio(self, values: Values) -> float | None:
        rival = self.rival(values)
        return statistics.median(values[self.ours]) / statistics.median(rival) if rival else None

    def verdict(self, values: Values) -> str:
        """It is in doubt if some run of ours and some run of the rival's would give the other verdict."""
        if self.ours not in values or (self.against and self.rival(values) is None):
            return "not measured"
        if self.limit is None:
            return ""
        ours, rival, limit = values[self.ours], self.rival(values) or [1.0], self.limit

        def holds(figure: float) -> bool:
            return figure >= limit if self.more_is_better else figure <= limit

        extremes = {holds(min(ours) / max(rival)), holds(max(ours) / min(rival))}
        if self.every_run:
            return "met" if all(extremes) else "missed"
        word = "met" if holds(statistics.median(ours) / statistics.median(rival)) else "missed"
        return word if len(extremes) == 1 else f"{word}, within the spread"


def _of(measure: str, *launchers: str) -> dict[str, str]:
    return {launcher: f"{launcher}: {measure}" for launcher in launchers}


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _first_step(workers: int, row: str, limit: float) -> Line:
    against, beside = _of("first step", SHELL), _of("first step", TORCHX, TORCHRUN, RAY)
    measure = f"To the first step, {workers} workers"
    return Line(measure, row, f"{OURS}: first step", "s", f"{limit} of the shell loop", limit, against, beside)


def _cluster_restart(where: str, row: str, units: str) -> Line:
    against, beside = {f"{units} made anew": "made anew"}, {"with a Job's back-off": "made anew by a Job"}
    measure = f"From a killed worker to the next step, on {where}"
    return Line(measure, row, "in place", "s", "1/4", 1 / 4, against, beside)


def _supervisor(measure: str, name: str, unit: str, target: str, limit: float | None) -> Line:
    """The limit is on the ratio to a tenth as many agents, and for memory on the figure itself."""
    smaller, ours = {"1,000 agents": f"1000 agents: {name}"}, f"10000 agents: {name}"
    against, beside = ({}, smaller) if unit == "MiB" else (smaller, {})
    return Line(f"Supervisor of 10,000: {measure}", "supervisor", ours, unit, target, limit, against, beside)


def _status(count: int, limit: float) -> Line:
    first = {"the first time": f"{count} jobs, the first time"}
    measure = f"tfrun status, {count:,} finished jobs"
    return Line(measure, "status", f"{count} jobs", "s", f"{limit} times", limit, _same(HELP), first)


def _held(where: str, row: str) -> tuple[Line, Line]:
    return (
        Line(f"Held, to the first line after the import, {where}", row, FEW, "s", "0.1", 0.1, _same(FRESH)),
        Line(f"Held, one file changed among 10,000, {where}", row, MANY, "s", "1.5", 1.5, _same(FEW)),
    )


# fmt: off
LINES = (
    Line("Empty script, 2 workers, to exit", "empty", OURS, "s", "0.2 of the faster", 0.2, _same(TORCHX, TORCHRUN)),
    _first_step(2, "two-workers", 1.05),
    _first_step(4, "four-workers", 0.6),
    Line("From a killed worker to the next step", "two-workers", f"{OURS}: restart", "s",
         "1/6 of the faster", 1 / 6, _of("restart", TORCHRUN, RAY)),
    _cluster_restart("Kubernetes", "kubernetes", "pods"),
    _cluster_restart("YARN", "yarn", "containers"),
    Line("Steps a second, once running", "pace", OURS, "a second",
         "0.99 or more", 0.99, _same(SHELL), more_is_better=True),
    Line("Useful steps, with a kill each minute", "useful", OURS, "steps", "0.95 or more", 0.95, _same(LEFT_ALONE),
         _same(TORCHRUN, RAY), more_is_better=True),
    Line("PyTorch, 4 processes, to the first step", "pytorch", f"{OURS}: first step", "s",
         "0.6", 0.6, _of("first step", TORCHRUN)),
    Line("PyTorch, from a killed rank to the next step", "pytorch", f"{OURS}: restart", "s",
         "0.2", 0.2, _of("restart", TORCHRUN)),
    Line("PyTorch, steps a second, once running", "pytorch", f"{OURS}: pace", "a second",
         "0.98 or more", 0.98, _of("pace", TORCHRUN), more_is_better=True),
    Line("JAX, from a killed worker to the next step", "jax", f"{OURS}: restart", "s",
         "0.3", 0.3, _of("restart", COLD)),
    Line("A million lines, beside a Python that buffers them", "lines", OURS, "s", "3 times", 3, _same(INTO_A_FILE)),
    Line("A million lines, both unbuffered", "lines", OURS, "s", "3 times", 3, _same(UNBUFFERED)),
    Line("A million lines: lost", "lines", "lost", "lines", "none", 0, every_run=True),
    Line("Peak memory with 3 million lines", "lines", "peak at 3 million", "MiB",
         "flat: 1.2", 1.2, {"1 million": "peak at 1 million"}),
    _supervisor("CPU a task", "cpu a task", "s", "linear: 1.25", 1.25),
    _supervisor("all told to restart", "told", "s", "linear: 12.5", 12.5),
    _supervisor("all told to run again", "running again", "s", "linear: 12.5", 12.5),
    _supervisor("peak memory", "memory", "MiB", "500 MiB", 500),
    Line("An idle agent: memory", "idle", "memory", "MiB", "25 MiB", 25),
    Line("An idle agent: share of a core", "idle", "cpu", "%", "0.5%", 0.5),
    _status(1000, 2), _status(10_000, 4),
    Line("10,000 small files to S3 and back", "s3", f"{OURS}: both", "s", "no slower", 1, _of("both", AWS_CLI)),
    Line("10,000 small files, beside s5cmd", "s3", f"{OURS}: both", "s", "no slower", 1, _of("both", S5CMD)),
    Line("10,000 small files: the client's CPU", "s3", f"{OURS}: cpu", "s", beside=_of("cpu", S5CMD, AWS_CLI)),
    Line("Peak memory with 10,000 files on S3", "s3-memory", "10,000 files", "MiB",
         "flat: 1.2", 1.2, _same("1,000 files")),
    Line("Peak memory with a file of 1 GiB on S3", "s3-memory", "1 GiB", "MiB", "flat: 1.2", 1.2, _same("128 MiB")),
    Line("The operator, 1,000 replicas", "operator", "tfrun operator", "s", "1/5", 1 / 5,
         {"Kubeflow's, on its defaults": "upstream, defaults"}, {"a bare client": "bare parallel client"}),
    Line("The operator, beside no rate limit", "operator", "tfrun operator", "s", "no slower", 1,
         {"Kubeflow's, limit lifted": "upstream, no rate limit"}),
    Line(HELP, "empty", HELP, "s", beside=_same(BARE)),
    Line("To the script's first line, on Kubernetes", "kubernetes-start", OURS, "s", "1.5", 1.5,
         _same("bare Indexed Job")),
    Line("To the script's first line, on Slurm", "slurm-start", OURS, "s", "1.25", 1.25, _same("sbatch and srun")),
    Line("From a killed worker to the next step, on Slurm", "slurm", OURS, "s", "0.1", 0.1,
         {"submitit, after its wait": "submitit"}, _same("submitit's wait")),
    Line("To the script's first line, by SSH, second run", "ssh-start", OURS, "s", "1.5", 1.5, _same(SHELL)),
    *_held("here", "held"), *_held("on Slurm", "slurm-held"), *_held("by SSH", "ssh-held"),
    *_held("on Kubernetes", "kubernetes-held"), *_held("on YARN", "yarn-held"),
)
# fmt: on
