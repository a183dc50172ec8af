"""Fits a launcher in the task's own command to the job, so that its processes join those of the other tasks.

torchrun reads the job's size from the PET_* variables. `accelerate launch`, `fabric run` and `deepspeed` do not.
"""

import os
import sys

from .after_import import after_import
from .children import command, with_hook
from .reports import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_TORCHRUN = "torch.distributed.launcher.api"
_ACCELERATE = "accelerate.utils.launch"
_ACCELERATE_COMMANDS = (
    ["accelerate", "launch"],
    ["accelerate.commands.accelerate_cli", "launch"],
    ["accelerate-launch"],
    ["accelerate.commands.launch"],
)
# With one of these, or this file, `deepspeed` has been told of the other nodes.
_DEEPSPEED_NODE_FLAGS = {"--hostfile", "-H", "--no_ssh"}
_DEEPSPEED_HOSTFILE = "/job/hostfile"
_SIGTERM = 15


def install(hook_variables: "dict[str, str]") -> None:
    """`hook_variables` are those that loaded the hook into this process, but for PYTHONPATH."""
    after_import(_TORCHRUN, lambda: _follow_ranks(sys.modules[_TORCHRUN], hook_variables))
    # A manifest may give torchrun a range of nodes, which the other launchers do not know.
    if not _job("NNODES"):
        return
    words = command()
    for start in _ACCELERATE_COMMANDS:
        if words[: len(start)] == start:
            _insert(len(start), _accelerate_flags(words))
            after_import(_ACCELERATE, lambda: _exec_lone_script(sys.modules[_ACCELERATE], hook_variables))
    if words[:2] == ["fabric", "run"]:
        # Lightning 2.2 has `fabric run model`.
        _insert(3 if words[2:3] == ["model"] else 2, _fabric_flags(words))
    elif words[:1] == ["deepspeed"]:
        _replace_deepspeed(words[1:], hook_variables)


def _insert(at: int, flags: "dict[str, object]") -> None:
    """Before the user's own flags, which then win. Flags win over a launcher's config file."""
    sys.argv[at:at] = [word for name, value in flags.items() for word in (f"--{name}", str(value))]


def _job(name: str) -> int:
    """0 if it is no number, like the "auto" with which torchrun counts the devices itself."""
    value = os.environ.get("PET_" + name, "")
    return int(value) if value.isdigit() else 0


def _flags_in(words: "list[str]") -> "dict[str, str]":
    """Each flag's name, spelled with underscores, and the word that may be its value."""
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return {word[2:].replace("-", "_"): value for word, value in zip(split, [*split[1:], ""]) if word.startswith("--")}


def _accelerate_flags(words: "list[str]") -> "dict[str, object]":
    nodes, given = _job("NNODES"), _flags_in(words)
    if given.get("num_machines", str(nodes)) != str(nodes):
        return {}
    flags = {"main_process_port": _job("MASTER_PORT")}  # type: dict[str, object]
    if nodes > 1:
        flags.update(num_machines=nodes, machine_rank=_job("NODE_RANK"), main_process_ip=os.environ["PET_MASTER_ADDR"])
        # The default logs in to the other nodes.
        flags["deepspeed_multinode_launcher"] = "standard"
        # A command that is written for several nodes may have their processes in its config file.
        if _job("NPROC_PER_NODE") and not {"num_machines", "machine_rank"} & set(given):
            flags["num_processes"] = nodes * _job("NPROC_PER_NODE")
    return flags


def _fabric_flags(words: "list[str]") -> "dict[str, object]":
    nodes = _job("NNODES")
    if _flags_in(words).get("num_nodes", str(nodes)) != str(nodes):
        return {}
    return {
        "num-nodes": nodes,
        "node-rank": _job("NODE_RANK"),
        "main-address": os.environ["PET_MASTER_ADDR"],
        "main-port": _job("MASTER_PORT"),
        "devices": _job("NPROC_PER_NODE") or 1,
    }


def _exec(argv: "list[str]", env: "dict[str, str]") -> "NoReturn":
    sys.stdout.flush()
    sys.stderr.flush()
    os.execvpe(argv[0], argv, env)


def _exec_lone_script(module: "Any", hook_variables: "dict[str, str]") -> None:
    """Have Accelerate become the script, where it would start just one process.

    As its parent it would turn a kill into an exception of its own, and cut short the time to save after a SIGTERM.
    """
    stock = getattr(module, "prepare_simple_launcher_cmd_env", None)

    def prepare_simple_launcher_cmd_env(*args: "Any", **named: "Any") -> None:
        argv, env = stock(*args, **named)  # type: ignore[misc]
        _exec(argv, with_hook(env, hook_variables))

    if stock:
        module.prepare_simple_launcher_cmd_env = prepare_simple_launcher_cmd_env


def _replace_deepspeed(arguments: "list[str]", hook_variables: "dict[str, str]") -> None:
    """Become torchrun, which DeepSpeed's scripts run under as well.

    DeepSpeed's launcher finds other nodes only in a hostfile, and with --num_gpus takes GPUs that are not the task's.
    """
    if _DEEPSPEED_NODE_FLAGS & {word.partition("=")[0] for word in arguments} or os.path.exists(_DEEPSPEED_HOSTFILE):
        return
    argv, other_flag = _as_torchrun(arguments)
    if argv:
        _exec([sys.executable, "-m", "torch.distributed.run", *argv], with_hook(os.environ, hook_variables))
    if other_flag and _job("NNODES") > 1:
        sys.stderr.write(f"tfrun: with {other_flag}, deepspeed would train alone in each task. Leave that out.\n")
        # Python takes a SystemExit in its start-up for a crash.
        os._exit(2)


def _as_torchrun(arguments: "list[str]") -> "tuple[list[str], str]":
    """torchrun's arguments for those of `deepspeed`, or else the first flag for which it has none."""
    flags, rest, rank = [], list(arguments), ["--local_rank=${local_rank}"]
    while rest and rest[0].startswith("-"):
        name, _, value = rest.pop(0).partition("=")
        if name in ("--num_gpus", "--num_accelerators", "--num_nodes", "--master_port", "--master_addr") and rest:
            value = value or rest.pop(0)
        if name in ("--num_gpus", "--num_accelerators"):
            flags += ["--nproc_per_node", value]
        elif name in ("--module", "--no_python"):
            flags.append(name)
        elif name == "--no_local_rank":
            rank = []
        elif name not in ("--num_nodes", "--master_port", "--master_addr", "--quiet", "-q"):
            return [], name
    # torchrun reads each argument as a template.
    return [*flags, rest[0], *rank, *(word.replace("$", "$$") for word in rest[1:])] if rest else [], ""


def _follow_ranks(module: "Any", hook_variables: "dict[str, str]") -> None:
    """Have torchrun's processes load the hook too, and tell the agent how those that failed have ended."""
    stock = getattr(module, "launch_agent", None)

    def launch_agent(config: "Any", entrypoint: "Any", *args: "Any", **named: "Any") -> "Any":
        before = dict(os.environ)
        hooked = with_hook(before, {**hook_variables, "TFRUN_IS_RANK": "torchrun"})
        # A function is started by multiprocessing, whose helpers would pass for ranks.
        if isinstance(entrypoint, str):
            os.environ.update(hooked)
        try:
            return stock(config, entrypoint, *args, **named)  # type: ignore[misc]
        except module.ChildFailedError as error:
            for rank, failure in error.failures.items():
                # It stops the others with SIGTERM.
                if failure.exitcode != -_SIGTERM or len(error.failures) == 1:
                    code = failure.exitcode if failure.exitcode > 0 else 128 - failure.exitcode
                    ending = {"event": "exited", "rank": rank, "code": code, "signalled": failure.exitcode < 0}
                    send(hook_variables["TFRUN_REPORT"], ending)
            raise
        finally:
            for name in hooked.keys() - before.keys():
                os.environ.pop(name, None)
            os.environ.update(before)

    if stock:
        module.launch_agent = launch_agent
