"""The fault matrix: each fault, at each stage, on each backend where it can happen."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tests.faults.witness import SERVER, VICTIM, WORKERS

BACKENDS = LOCAL, KUBERNETES, OPERATOR, YARN, SLURM, SSH = "local", "kubernetes", "operator", "yarn", "slurm", "ssh"
SUPERVISED = (LOCAL, KUBERNETES, YARN, SLURM, SSH)
# Of a soak's runs. A case on a cluster costs several times the processor time of a local one.
SHARES = {LOCAL: 0.46, KUBERNETES: 0.16, OPERATOR: 0.10, YARN: 0.08, SLURM: 0.10, SSH: 0.10}

# The state in which each stage leaves a job to end.
STAGES = {
    "submitting": "Succeeded",
    "starting": "Succeeded",
    "running": "Succeeded",
    "restarting": "Succeeded",
    "finishing": "Succeeded",
    "failing": "Failed",
    "cancelling": "Cancelled",
}
ALL = tuple(STAGES)
SUBMITTED = ALL[1:]
LAUNCHED = ALL[2:]


@dataclass(frozen=True)
class Fault:
    # Of its function in strikes.py.
    name: str
    words: str
    backends: tuple[str, ...]
    stages: tuple[str, ...] = SUBMITTED
    # What it costs a running job.
    restarts: int = 0
    # It lasts past the time after which a silent task is replaced.
    is_long: bool = False
    # It would hit every job in the cluster, so its cases run one at a time.
    is_shared: bool = False


FAULTS = (
    Fault("kill_process", "SIGKILL to the user's process", BACKENDS, restarts=1),
    Fault("kill_agent", "SIGKILL to the agent alone", SUPERVISED, restarts=1),
    Fault("kill_supervisor", "SIGKILL to the supervisor", SUPERVISED),
    Fault("kill_daemon", "SIGKILL to the daemon that started a task's agent", (SLURM, SSH), restarts=1),
    Fault("kill_client", "SIGKILL to `tfrun run`", SUPERVISED, ALL),
    Fault("kill_operator", "SIGKILL to the operator", (OPERATOR,)),
    Fault("pause_process", "SIGSTOP to the user's process, for 2 s", BACKENDS),
    Fault("pause_agent", "SIGSTOP to the agent, for 6 s", SUPERVISED),
    Fault("pause_supervisor", "SIGSTOP to the supervisor, for 6 s", SUPERVISED),
    Fault("pause_client", "SIGSTOP to `tfrun run`, until the job has ended", SUPERVISED, LAUNCHED),
    Fault(
        "freeze_process",
        "SIGSTOP to the user's process, until `--hang-timeout` ends it",
        SUPERVISED,
        ("running", "finishing"),
        1,
    ),
    Fault("freeze_agent", "SIGSTOP to the agent, past the lost timeout", SUPERVISED, restarts=1, is_long=True),
    Fault(
        "freeze_supervisor",
        "SIGSTOP to the supervisor, which cuts every task off, past the lost timeout",
        SUPERVISED,
        restarts=1,
        is_long=True,
    ),
    Fault("freeze_operator", "SIGSTOP to the leading operator, until a standby leads", (OPERATOR,), is_long=True),
    Fault(
        "cut_off",
        "A task's packets to the supervisor dropped, past the lost timeout",
        (KUBERNETES,),
        restarts=1,
        is_long=True,
    ),
    Fault("lose_machine", "A task's agent, process and pod or container gone at once", BACKENDS, restarts=1),
    Fault("lose_node", "A node killed with all that runs on it", (YARN, SLURM, SSH), ("running",), 1, is_shared=True),
    Fault("evict", "A task evicted or preempted", BACKENDS, LAUNCHED, restarts=1),
    Fault("evict_ten_times", "Ten evictions, of each worker in turn", BACKENDS, ("running",), 10, is_long=True),
    Fault("evict_supervisor", "The supervisor's pod evicted", (KUBERNETES,)),
    Fault(
        "restart_manager",
        "The API server or ResourceManager killed and started again",
        (KUBERNETES, OPERATOR, YARN),
        ("starting", "restarting"),
        is_shared=True,
    ),
    Fault("reply_409", "409 to the first try of every write", (KUBERNETES, OPERATOR), ALL),
    Fault("reply_410", "Every watch dropped, and 410 when it is resumed", (OPERATOR,), ALL),
    Fault("reply_429", "429 to the first try of every call", (KUBERNETES, OPERATOR), ALL),
    Fault("reply_500", "500 to the first try of every call", (KUBERNETES, OPERATOR), ALL),
    Fault("lose_reply", "The first try of every write done, and its reply lost", (KUBERNETES, OPERATOR), ALL),
    Fault("fill_disk", "`TFRUN_HOME` full, until the job has ended", (LOCAL,), ALL),
    Fault("reboot", "Every process of the job gone at once, as in a reboot", (LOCAL,)),
)


# What a job has to recover from, and what may strike while it does.
_FIRST = ("kill_process", "kill_agent", "lose_machine", "evict", "kill_supervisor", "evict_supervisor", "kill_operator")
_SECOND = (*_FIRST, "kill_client", "pause_agent", "pause_supervisor", "reply_500", "lose_reply")
# What strikes a job that has a parameter server: that server, one of its workers, or neither.
_AT_A_TASK = ("kill_process", "kill_agent", "lose_machine", "evict")
_WITH_PS = {SERVER: _AT_A_TASK, VICTIM: (*_AT_A_TASK, "kill_supervisor", "kill_operator")}
_PS_STAGES = ("starting", "running", "failing", "cancelling")
# One run of a soak in this many has two faults.
_TWO_FAULTS_EVERY = 5


@dataclass(frozen=True)
class Case:
    backend: str
    fault: Fault
    stage: str
    # It comes during the recovery from `fault`.
    second: Fault | None = None
    has_ps: bool = False
    victim: str = VICTIM

    @property
    def faults(self) -> tuple[Fault, ...]:
        return (self.fault, self.second) if self.second else (self.fault,)

    @property
    def tasks(self) -> tuple[str, ...]:
        return (*WORKERS, SERVER) if self.has_ps else WORKERS

    def has(self, *names: str) -> bool:
        return any(fault.name in names for fault in self.faults)

    def __str__(self) -> str:
        faults = "+".join(fault.name for fault in self.faults)
        return f"{self.backend}/{faults}/{self.stage}" + (f"/with-ps/{self.victim}" if self.has_ps else "")


def _cases_of(fault: Fault, backend: str) -> Iterator[Case]:
    for stage in fault.stages:
        yield Case(backend, fault, stage)
        for victim, names in _WITH_PS.items():
            if fault.name in names and stage in _PS_STAGES:
                yield Case(backend, fault, stage, has_ps=True, victim=victim)
    for second in FAULTS if fault.name in _FIRST else ():
        if second.name in _SECOND and backend in second.backends:
            yield Case(backend, fault, "running", second)


CASES = {str(case): case for fault in FAULTS for backend in fault.backends for case in _cases_of(fault, backend)}


def draw(cases: list[Case], runs: int, seed: int) -> list[tuple[Case, int]]:
    """Cases at random, each with a seed for its timing.

    None comes again until its backend has had all the others with as many faults.
    """
    chance = random.Random(seed)
    backends = [backend for backend in BACKENDS if any(case.backend == backend for case in cases)]
    counts: Counter[str] = Counter()
    decks: dict[tuple[str, bool], list[Case]] = {}
    drawn = []
    for _ in range(runs):
        backend = min(backends, key=lambda each: (counts[each] + 0.5) / SHARES[each])
        counts[backend] += 1
        has_two = counts[backend] % _TWO_FAULTS_EVERY == 0
        if not decks.get((backend, has_two)):
            own = [case for case in cases if case.backend == backend]
            deck = decks[backend, has_two] = [case for case in own if bool(case.second) == has_two] or own
            chance.shuffle(deck)
        drawn.append((decks[backend, has_two].pop(), chance.randrange(10**6)))
    return drawn


def table() -> str:
    """As docs/faults.md shows it."""
    rows = ["| Fault | Is | Backends | Stages | Also |", "|---|---|---|---|---|"]
    for fault in FAULTS:
        stages = {ALL: "all", SUBMITTED: "from starting", LAUNCHED: "from running"}.get(fault.stages)
        backends = "all" if fault.backends == BACKENDS else ", ".join(fault.backends)
        uses = {"first": _FIRST, "second": _SECOND, "with ps": _WITH_PS[VICTIM]}
        also = ", ".join(use for use, names in uses.items() if fault.name in names)
        rows.append(f"| `{fault.name}` | {fault.words} | {backends} | {stages or ', '.join(fault.stages)} | {also} |")
    return "\n".join(rows)
