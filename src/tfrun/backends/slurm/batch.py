"""The batch script: what a job asks of Slurm."""

from __future__ import annotations

import math
import os
import re

from tfrun.backends.remote.drafting import after_setup
from tfrun.backends.remote.host import layout
from tfrun.config.plan import Plan
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.errors import BadInput
from tfrun.core.job import RoleSpec

DEFAULT_TIME_S = 4 * 3600.0
_SHORT = {"-N": "--nodes", "-n": "--ntasks", "-c": "--cpus-per-task", "-t": "--time", "-x": "--exclude", "-G": "--gpus"}
_SHORT |= {"-p": "--partition", "-A": "--account", "-o": "--output", "-e": "--error", "-D": "--chdir", "-a": "--array"}
_SHORT |= {"-M": "--clusters", "-W": "--wait", "-d": "--dependency", "-J": "--job-name"}
_SHORT |= {"-q": "--qos", "-C": "--constraint", "-m": "--distribution", "-S": "--core-spec"}
_LOGS = "tfrun keeps the logs. Read them with `tfrun logs`."
_REFUSED = {
    "--output": _LOGS,
    "--error": _LOGS,
    "--chdir": "tasks run in a copy of the project. Name its folder with --project.",
    "--array": "each element would run the same job. Submit a job for each.",
    "--wrap": "tfrun writes the batch script. Put the command after `--`.",
    "--wait": "`tfrun run` waits unless it is given --detach.",
    "--test-only": "nothing would be submitted. --dry-run prints the batch script.",
    "--clusters": "name that cluster's login node with --login.",
    "--ntasks": "it follows from --workers.",
    "--gpus-per-task": "NCCL cannot work with it. Use --gpus, which asks by node and shares them out.",
}
_REFUSED_IN_A_SWEEP = dict.fromkeys(
    ("--dependency", "--job-name"), "a sweep sets it, to keep to --parallel. Leave it out."
)
# HUP and INT reach the tasks only if Slurm sends them to the step.
_SIGNALS = r"(([RB]*:)?((SIG)?USR[12]|10|12)|(R:)?((SIG)?(HUP|INT)|1|2))(@.*)?"
# A variable wins over a line of the script. Most are named as their option is, but for these.
_VARIABLES = {"--time": "TIMELIMIT", "--mem": "MEM_PER_", "--mem-per-cpu": "MEM_PER_"}
_ALWAYS_UNSET = ("ERROR", "ARRAY_INX", "WAIT", "CLUSTERS")


def users_options(plan: Plan) -> dict[str, str]:
    """`--sbatch`, by each option's long name, with its value."""
    found = {}
    for words in plan.options.sbatch or ():
        name, _, value = words[0].partition("=") if words[0].startswith("--") else (words[0][:2], "", words[0][2:])
        found[_SHORT.get(name, name)] = value or "".join(words[1:])
    reasons = _REFUSED | (_REFUSED_IN_A_SWEEP if plan.spec.trial else {})
    if "--signal" in found and not re.fullmatch(_SIGNALS, found["--signal"], re.IGNORECASE):
        reasons["--signal"] = (
            "only USR1 and USR2 can be passed on to the script. tfrun itself sends SIGTERM before --time is up, "
            "and --grace says how long before."
        )
    if refused := [f"--sbatch={name}: {reasons[name]}" for name in found if name in reasons]:
        raise BadInput(*refused)
    return found


def users_ask_for_several_gpus(plan: Plan) -> bool:
    users = users_options(plan)
    asked = [users.get("--gpus-per-node", ""), *re.findall(r"gpu:[^,]*", users.get("--gres", ""))]
    return any(re.search(r"(^|:)(?!1$)\d+$", each) for each in asked)


def own_options(plan: Plan, time_s: float) -> dict[str, str | None]:
    options, users = plan.options, users_options(plan)
    tasks = [role for role in plan.spec.tasks.values() if role.name != TENSORBOARD]
    found: dict[str, str | None] = {"--job-name": plan.spec.name, "--time": _written(time_s)}
    if trial := plan.spec.trial:
        # Slurm runs the jobs of one name one at a time.
        found |= {"--job-name": trial.lane, "--dependency": "singleton"}
    found |= {name: value for name, value in (("--partition", options.queue), ("--account", options.account)) if value}
    found |= _by_node(tasks, users) if any(role.gpus for role in tasks) else _by_task(tasks, users)
    if {"--mem", "--mem-per-cpu", "--mem-per-gpu"} & set(users):
        found = {name: value for name, value in found.items() if not name.startswith("--mem")}
    # Not --no-kill: with it, Slurm 22 keeps an allocation that has lost its batch script, and never requeues it.
    found |= {"--requeue": None, "--export": "ALL"}
    return found | {"--output": layout.OWN_LOG, "--open-mode": "append"}


def script(plan: Plan, time_s: float, module: str = "slurm.host.supervisor") -> str:
    users = users_options(plan)
    own = own_options(plan, time_s)
    lines = [[name if value is None else f"{name}={value}"] for name, value in own.items() if name not in users]
    lines += plan.options.sbatch or ()
    directives = "".join(f"#SBATCH {' '.join(map(_quoted, words))}\n" for words in lines)
    return f"#!/bin/bash\n{directives}\n{starting(plan, module)}"


def starting(plan: Plan, module: str) -> str:
    """On the login node, `--setup` may name files of the folder in which it was typed."""
    # `rerun` names that folder, which may have gone since.
    typed_in = plan.settings.get("setup_dir", "")
    folder = "" if plan.options.login else typed_in if os.path.isdir(typed_in) else plan.cwd
    return after_setup(plan.options.setup or "", module, folder=folder)


def overriding_variables(plan: Plan) -> list[str]:
    names = {*own_options(plan, DEFAULT_TIME_S), *users_options(plan)}
    own = (_VARIABLES.get(name, name[2:].upper().replace("-", "_")) for name in names)
    return [f"SBATCH_{each}" for each in (*_ALWAYS_UNSET, *own) if each]


def _by_task(tasks: list[RoleSpec], users: dict[str, str]) -> dict[str, str | None]:
    """Slurm packs them as it likes. Each has room for the largest, so that any can move to any node."""
    found: dict[str, str | None] = {"--ntasks": str(max(len(tasks), _number(users, "--nodes")))}
    cores = max(map(_cores, tasks))
    if cores > 1:
        found["--cpus-per-task"] = str(cores)
    if memory := max(role.memory_bytes or 0 for role in tasks):
        found["--mem-per-cpu"] = f"{math.ceil(memory / 2**20 / (_number(users, '--cpus-per-task') or cores))}M"
    return found


def _by_node(tasks: list[RoleSpec], users: dict[str, str]) -> dict[str, str | None]:
    """A node for each task with GPUs, unless the user packs them. Tasks without any are spread over those nodes."""
    with_gpus = sorted((role for role in tasks if role.gpus), key=lambda role: -(role.gpus or 0))
    count = _number(users, "--nodes") or math.ceil(len(with_gpus) / (_number(users, "--ntasks-per-node") or 1))
    ordered = [*with_gpus, *(role for role in tasks if not role.gpus)]
    nodes = [ordered[number::count] for number in range(count)]
    found: dict[str, str | None] = {"--nodes": str(count), "--ntasks-per-node": "1"}
    if not {"--gpus", "--gpus-per-node"} & set(users):
        found["--gres"] = f"gpu:{max(sum(role.gpus or 0 for role in node) for node in nodes)}"
    cores = max(sum(map(_cores, node)) for node in nodes)
    # Left out if it can be, so that a site's default for each GPU holds.
    if cores > 1 and "--cpus-per-gpu" not in users:
        found["--cpus-per-task"] = str(math.ceil(cores / (_number(users, "--ntasks-per-node") or 1)))
    if memory := max(sum(role.memory_bytes or 0 for role in node) for node in nodes):
        found["--mem"] = f"{math.ceil(memory / 2**20)}M"
    return found


def _cores(role: RoleSpec) -> int:
    return math.ceil(role.cpus or role.procs)


def _number(users: dict[str, str], name: str) -> int:
    """Of a range, the least. 0 if it is not given."""
    found = re.match(r"\d+", users.get(name, ""))
    return int(found[0]) if found else 0


def _written(time_s: float) -> str:
    hours, minutes = divmod(math.ceil(time_s / 60), 60)
    return f"{hours:02}:{minutes:02}:00"


def _quoted(word: str) -> str:
    """As sbatch reads a directive, which is not as a shell would."""
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
