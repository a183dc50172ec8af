"""Gives a process its place in the job, where a library or an old script would not read torchrun's variables."""

import os
import sys

from .after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TRAINERS = {
    "lightning.pytorch.trainer.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.fabric.fabric": "Fabric",
    "lightning_fabric.fabric": "Fabric",
}
_ACCELERATE = "accelerate.state"


def install() -> None:
    size, procs = (os.environ.get(name, "") for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    if not (size.isdigit() and procs.isdigit()) or int(size) < 2:
        return
    after_import(_ACCELERATE, lambda: _join_on_cpus(getattr(sys.modules[_ACCELERATE], "PartialState", None)))
    # Otherwise the script starts the task's processes itself.
    if procs == os.environ.get("PET_NPROC_PER_NODE") and "LOCAL_RANK" in os.environ:
        after_import("argparse", lambda: _default_local_rank(sys.modules["argparse"], os.environ["LOCAL_RANK"]))
    if int(size) > int(procs):
        for module in _TRAINERS:
            after_import(module, lambda module=module: _count_nodes(module, int(size), int(procs)))  # type: ignore[misc]


def _default_local_rank(argparse: "Any", rank: str) -> None:
    """A script for torch.distributed.launch or `deepspeed` reads this flag. Without it, it trains alone or on GPU 0."""
    container = getattr(argparse, "_ActionsContainer", None)
    stock = getattr(container, "add_argument", None)

    def add_argument(self: "Any", *names: "Any", **named: "Any") -> "Any":
        action = stock(self, *names, **named)  # type: ignore[misc]
        if {"--local_rank", "--local-rank"} & set(action.option_strings) and action.nargs is None:
            # A default that is a string is converted like a word of the command.
            action.default, action.required = rank, False
        return action

    if stock:
        container.add_argument = add_argument  # type: ignore[union-attr]


def _count_nodes(module: str, size: int, procs: int) -> None:
    """Lightning refuses to distribute over more processes than its `num_nodes` have, and that is 1 by default.

    A strategy for one device is left alone, since the job's workers may be meant to train apart.
    """
    import functools

    trainer = getattr(sys.modules[module], _TRAINERS[module], None)
    stock = vars(trainer).get("__init__") if trainer else None

    def __init__(self: "Any", *args: "Any", **named: "Any") -> None:
        stock(self, *args, **named)  # type: ignore[misc]
        strategy = self.strategy
        if getattr(strategy, "num_nodes", None) == 1 and len(strategy.parallel_devices or ()) == procs:
            strategy.num_nodes = size // procs
            if hasattr(strategy.launcher, "num_nodes"):
                strategy.launcher.num_nodes = strategy.num_nodes

    if stock:
        trainer.__init__ = functools.wraps(stock)(__init__)  # type: ignore[misc]


def _join_on_cpus(state: "Any") -> None:
    """With no accelerator, each process of Accelerate's takes itself for the only one unless told to use CPUs."""
    stock = getattr(state, "_prepare_backend", None)

    def _prepare_backend(self: "Any", cpu: bool = False, *args: "Any", **named: "Any") -> "Any":
        backend, kind = stock(self, cpu, *args, **named)  # type: ignore[misc]
        # A script opts out by taking LOCAL_RANK away.
        is_alone = kind == "NO" and os.environ.get("LOCAL_RANK", "-1") != "-1"
        return stock(self, True, *args, **named) if is_alone else (backend, kind)  # type: ignore[misc]

    if stock:
        state._prepare_backend = _prepare_backend
