"""The command line and the variables with which a task's process starts."""

from __future__ import annotations

import os
import re
import signal
import sys
import zlib
from typing import TYPE_CHECKING, Any, Mapping

import tfrun
from tfrun.core.cluster import TENSORBOARD, Cluster, role_of
from tfrun.core.framework import Framework, Member
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.net.messages import Assignment

if TYPE_CHECKING:
    from tfrun.core.job import JobSpec

PAYLOAD_DIR = os.path.join(os.path.dirname(os.path.abspath(tfrun.__file__)), "payload")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# A child inherits ignored signals: from Python itself, from nohup, or from a shell's `&`.
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
# The kind of program that a container's command is: `$(NAME)` in its words is filled in as the task starts.
EXPANDED = "expanded"
REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)\)")
# Not after `$`: in `sh -c`, that is one of the shell's own variables.
FOLDER_PLACEHOLDER = re.compile(r"(?<!\$)\{(output_dir|input_dir)\}")
# Python code in a command, as Kubeflow's SDK writes it, may have a variable of that name.
_F_STRING = re.compile(r"""((?<![\w"'%-])r?fr?\\?(?:"[^"\n]*"|'[^'\n]*'))""")
_FORMATS_FOLDER = re.compile(r"\.format\((?:out|in)put_dir=")

# 3,000 heartbeats a second cost the supervisor a third of a core, so larger jobs send only every second or third.
# Any fewer would come near the 5 s after which an agent counts as silent.
_HEARTBEATS_A_SECOND, _MAX_HEARTBEAT_EVERY = 3000, 3


def expand(text: str, values: Mapping[str, str]) -> str:
    """As the kubelet does: `$$` gives `$`, and a reference with no value stays as it is."""
    return REFERENCE.sub(lambda match: values.get(match[1], match[0]) if match[1] else "$", text)


def assignment_of(job: JobSpec, task: str) -> Assignment:
    role, program = job.tasks[task], job.tasks[task].program
    return {
        "job": job.name,
        "task": task,
        "framework": job.framework,
        "program": {"kind": program.kind, "target": program.target, "args": list(program.args)},
        "env": role.env,
        "memory_bytes": role.memory_bytes,
        "gpus": role.gpus,
        "procs": role.procs,
        "own_launcher": role.own_launcher,
        "max_restarts": job.policy.max_restarts,
        "cluster_flags": job.cluster_flags,
        "log_format": job.log_format,
        "warm": job.warm,
        "import_ahead": list(job.import_ahead),
        "keras_patch": job.keras_patch,
        "attachable": False,
        "idle_limit_s": None,
        "roles_differ": any(other.env != role.env for other in job.roles),
        "is_first": task == next(iter(job.tasks)),
        "heartbeat_every": min(1 + len(job.tasks) // _HEARTBEATS_A_SECOND, _MAX_HEARTBEAT_EVERY),
    }


def member_of(assignment: Assignment, cluster: Cluster, attempt: int) -> Member:
    sizes = assignment["procs"], assignment["own_launcher"], assignment["max_restarts"]
    return Member(assignment["job"], assignment["task"], attempt, cluster, *sizes)


def ranks_to_start(assignment: Assignment) -> int:
    """How many copies of the program payload/ranks.py is to start. 0 if the program runs without it."""
    return assignment["procs"] if assignment["procs"] > 1 and not assignment["own_launcher"] else 0


def with_ranks(argv: list[str], env: Mapping[str, str], count: int) -> list[str]:
    """Wrap `argv` in payload/ranks.py to start `count` ranks. Raises OSError if the program is not found."""
    if not count:
        return argv
    # Isolated, so that the hook is left for the ranks.
    return [
        sys.executable,
        "-I",
        "-S",
        os.path.join(PAYLOAD_DIR, "ranks.py"),
        str(count),
        find_program(argv[0], env),
        *argv,
    ]


def task_variables(assignment: Assignment, cluster: Cluster, attempt: int) -> dict[str, str]:
    task, framework = assignment["task"], FRAMEWORKS[assignment["framework"]]
    peers = {} if role_of(task) == TENSORBOARD else framework.variables(member_of(assignment, cluster, attempt))
    return {"TFRUN_JOB": assignment["job"], "TFRUN_TASK": task, "TFRUN_ATTEMPT": str(attempt), **peers}


def command_line(assignment: Assignment, cluster: Cluster, python: str) -> list[str]:
    program, framework = assignment["program"], FRAMEWORKS[assignment["framework"]]
    kind, target = program["kind"], program["target"]
    if kind == "payload":
        return [python, os.path.join(PAYLOAD_DIR, f"{target}.py"), *program["args"]]
    flags = framework.flags(cluster, assignment["task"]) if assignment["cluster_flags"] else []
    if kind == EXPANDED:
        # The attempt is not known here, so the plan lets no reference to it through.
        values = {**os.environ, **task_variables(assignment, cluster, 0)}
        values.update(assignment["env"])
        return [*(expand(word, values) for word in (target, *program["args"])), *flags]
    start = {"script": [python, target], "module": [python, "-m", target], "command": [target]}[kind]
    return [*start, *program["args"], *flags]


def with_folders(argv: list[str], env: Mapping[str, str], kind: str) -> list[str]:
    """Fill in `{output_dir}` and `{input_dir}` in the arguments of a program of this kind. Other braces stay."""
    at = {"script": 2, "payload": 2, "module": 3}.get(kind, 1)

    def filled(word: str) -> str:
        if _FORMATS_FOLDER.search(word):
            return word
        # Every second part is an f-string.
        parts = _F_STRING.split(word)
        parts[::2] = [
            FOLDER_PLACEHOLDER.sub(lambda match: env[f"TFRUN_{match[1].upper()}"], part) for part in parts[::2]
        ]
        return "".join(parts)

    return [*argv[:at], *map(filled, argv[at:])]


def environment(
    inherited: Mapping[str, str],
    assignment: Assignment,
    cluster: Cluster,
    attempt: int,
    peer_hosts: list[str],
    cache_dir: str = "",
    seed: str = "",
) -> dict[str, str]:
    """Build the task's environment variables. PYTHONHASHSEED is derived from `seed`, or else the job's name."""
    framework = FRAMEWORKS[assignment["framework"]]
    env = framework.defaults(member_of(assignment, cluster, attempt), cache_dir)
    # A caller that is itself a task would otherwise pass its own on.
    env.update((name, value) for name, value in inherited.items() if name not in framework.variable_names)
    # Buffered lines would arrive late, and never from a process that is killed.
    env.setdefault("PYTHONUNBUFFERED", "1")
    # Tasks forked from one import hash alike. With one seed for the job, so do cold ones, and sets keep their order.
    env["PYTHONHASHSEED"] = env.get("PYTHONHASHSEED") or str(zlib.crc32((seed or assignment["job"]).encode()))
    env.update(task_variables(assignment, cluster, attempt))
    env.update(assignment["env"])
    if not assignment["keras_patch"]:
        env["TFRUN_NO_KERAS_PATCH"] = "1"
    if assignment["gpus"]:
        env["TFRUN_GPUS"] = str(assignment["gpus"])
    if assignment["attachable"]:
        env["TFRUN_ATTACHABLE"] = "1"
    if any(env.get(name) for name in _PROXY_VARIABLES):
        hosts = (address.rpartition(":")[0].strip("[]") for addresses in cluster.values() for address in addresses)
        suffixes = tuple(f".{domain}" for domain in peer_hosts)
        others = dict.fromkeys(host for host in hosts if not f".{host}".endswith(suffixes))
        _bypass_proxy(env, peer_hosts, list(others))
    return env


def with_hook(env: Mapping[str, str], report_path: str, framework: Framework) -> dict[str, str]:
    """Have Python load payload/hook/sitecustomize.py, which takes these changes back as it starts."""
    hook = os.path.join(PAYLOAD_DIR, "hook")
    path = hook + os.pathsep + env["PYTHONPATH"] if env.get("PYTHONPATH") else hook
    return {**env, "PYTHONPATH": path, "TFRUN_REPORT": report_path, "TFRUN_MODULES": ",".join(framework.modules)}


def spawn(argv: list[str], env: Mapping[str, str], fds: list[int]) -> int:
    """Start a process with no stdin and `fds` as its descriptors from 1 on, in a group of its own."""
    actions: list[Any] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    actions += [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds, 1)]
    return os.posix_spawn(
        find_program(argv[0], env), argv, env, file_actions=actions, setsigdef=_RESET_SIGNALS, setpgroup=0
    )


def find_program(name: str, env: Mapping[str, str]) -> str:
    """Look a program up on the task's own PATH."""
    if os.sep in name:
        return name
    for folder in os.get_exec_path(env):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise FileNotFoundError(2, "not found on the PATH")


def _bypass_proxy(env: dict[str, str], hosts: list[str], grpc_hosts: list[str]) -> None:
    # gRPC ignores NO_PROXY and `*`, and reads no_proxy only when no_grpc_proxy is not set.
    general = env.get("no_proxy") or env.get("NO_PROXY", "")
    if general != "*":
        env["no_proxy"] = ",".join(filter(None, [general, *hosts]))
    env["no_grpc_proxy"] = ",".join(filter(None, [env.get("no_grpc_proxy") or general, *hosts, *grpc_hosts]))
