"""PyTorch, and Keras on it. A process gets the variables that torchrun would give it."""

from __future__ import annotations

import re
import sys

from tfrun.core.framework import Advice, Member
from tfrun.frameworks import numbered

# The CUDA and cuDNN of the official images, from each of these versions on.
_BUILDS = {(2, 6): "cuda12.6-cudnn9", (2, 4): "cuda12.4-cudnn9", (2, 1): "cuda12.1-cudnn8", (0, 0): "cuda11.7-cudnn8"}
# The tag `latest` is not kept up.
_NEWEST_VERSION = "2.14.0"


def _variables(member: Member) -> dict[str, str]:
    """Those of the task's first process. payload/ranks.py counts on from there."""
    node, nodes = numbered.number_of(member.cluster, member.task), len(numbered.addresses(member.cluster))
    host, port = numbered.first_host_and_port(member.cluster)
    procs = 1 if member.own_launcher else member.procs
    values = {
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        "RANK": node * procs,
        "WORLD_SIZE": nodes * procs,
        "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": procs,
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": nodes,
        "ROLE_NAME": "default",
        "ROLE_RANK": node * procs,
        "ROLE_WORLD_SIZE": nodes * procs,
        "TORCHELASTIC_RUN_ID": member.job,
        "TORCHELASTIC_RESTART_COUNT": max(member.attempt - 1, 0),
        "TORCHELASTIC_MAX_RESTARTS": member.max_restarts,
        # For a torchrun that the task's own command starts.
        "PET_NNODES": nodes,
        "PET_NPROC_PER_NODE": member.procs,
        "PET_NODE_RANK": node,
        "PET_MASTER_ADDR": host,
        "PET_MASTER_PORT": port,
        # In a c10d rendezvous it would give the others its host's name, which for a pod does not resolve.
        "PET_LOCAL_ADDR": numbered.addresses(member.cluster)[node].rpartition(":")[0].strip("[]"),
    }
    return {name: str(value) for name, value in values.items()}


def _defaults(member: Member, cache_dir: str) -> dict[str, str]:
    found = {"KERAS_BACKEND": "torch", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if member.procs > 1:
        # Each process would otherwise take every core.
        found["OMP_NUM_THREADS"] = "1"
    if member.own_launcher:
        # Many a shell script gives its launcher ${NNODES:-1} and ${NODE_RANK:-0}.
        own = _variables(member)
        found.update(NNODES=own["PET_NNODES"], NODE_RANK=own["PET_NODE_RANK"])
    if numbered.is_on_loopback(member.cluster):
        found["GLOO_SOCKET_IFNAME"] = found["NCCL_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    return found


def _image(version: str | None, with_gpus: bool) -> str:
    """There is no official image for CPUs alone."""
    version = version if version and re.fullmatch(r"[\d.]+", version) else _NEWEST_VERSION
    series = tuple(map(int, version.split(".")[:2]))
    return f"pytorch/pytorch:{version}-{next(build for since, build in _BUILDS.items() if series >= since)}-runtime"


_LOST_PEER = (
    rf"{numbered.GLOO_LOST_PEER}|ncclRemoteError|remote process exited|NCCL communicator was aborted"
    r"|Watchdog caught collective operation timeout"
)
_ERRORS = numbered.errors(
    lost_peer=(
        rf"(?s)^(?:(?:RuntimeError|DistBackendError|ProcessRaisedException):.*(?:{_LOST_PEER})"
        r"|Dist(?:Network|Store)Error:.*(?:Connection (?:reset|was likely closed)|Broken pipe|[Ff]ailed to recv))"
    ),
    aborted_for_peer=_LOST_PEER,
    child_killed=r"^ProcessExitedException: process \d+ terminated with signal",
    native_line=r"(?m)^(?:\[rank\d+\]:)?\[[IWE]\d{3,4} \d\d:",
    native_error=r"(?m)^(?:\[rank\d+\]:)?\[E\d{3,4} \d\d:.{0,300}",
)
_ADVICE = (
    Advice(
        "gpu_memory",
        r"OutOfMemoryError: |(?:CUDA|HIP)(?: error:)? out of memory",
        "A GPU ran out of memory. Use smaller batches, mixed precision or activation checkpointing, or shard the model "
        "with FSDP. Check also that each process takes its own GPU: torch.cuda.set_device(LOCAL_RANK).",
    ),
    Advice(
        "cuda_fault",
        rf"device-side assert triggered|{numbered.CUDA_FAULT}",
        "A kernel failed on the GPU, often for an index or a label out of range, and the traceback may show a later "
        "line. For the right one, run again with -e CUDA_LAUNCH_BLOCKING=1. If it happens on one machine only, "
        "suspect its GPU.",
    ),
    Advice(
        "shared_gpu",
        r"Duplicate GPU detected|invalid device ordinal",
        "Each process needs a GPU of its own. Choose it by LOCAL_RANK, and use no more --procs than --gpus.",
    ),
    Advice(
        "mismatched_collective",
        rf"{numbered.GLOO_MISMATCH}|Detected mismatch between collectives",
        f"{numbered.MISMATCH_ADVICE} To have PyTorch name the calls, add -e TORCH_DISTRIBUTED_DEBUG=DETAIL",
    ),
    Advice(
        "collective_timeout",
        r"Timed out waiting \d+ms for (?:recv|send)|Watchdog caught collective operation timeout",
        "It waited in a collective that another process never called, being stuck or busy with work of its own. A "
        "--hang-timeout shorter than that wait names that process, and restarts the job. If the work is meant to take "
        "so long, give init_process_group a longer timeout.",
    ),
    Advice(
        "unused_parameters",
        r"Expected to have finished reduction in the prior iteration",
        "Some parameters got no gradient in a step. Use them all in the loss, or give DistributedDataParallel "
        "find_unused_parameters=True.",
    ),
    Advice(
        "no_nccl",
        r"doesn't have NCCL built in|ProcessGroupNCCL is only supported with GPUs",
        "The script asks for NCCL, which needs GPUs and a build of PyTorch for them. Give the job --gpus, or have "
        'init_process_group use "gloo".',
    ),
    Advice(
        "lightning_counts",
        r"You set `(?:devices|num_nodes)=\d+` in Lightning, but",
        "Lightning's numbers must be the job's. Give tfrun --procs with the number of its devices, and leave num_nodes "
        "out, or make it the number of workers.",
    ),
    Advice(
        "port_in_use",
        r"server socket has failed to listen.*(?:EADDRINUSE|[Aa]ddress already in use)",
        "Two processes took themselves for rank 0, or the script chose a port that is taken. Have it keep the RANK and "
        'MASTER_PORT that it is given. In Lightning, use strategy="ddp", and not "ddp_spawn".',
    ),
    Advice(
        "uneven_steps",
        r"in (?:backward|all_reduce)\n",
        "Every process must take the same number of steps. Use a DistributedSampler, or run the loop inside "
        "`with model.join():`.",
        left_early=True,
    ),
)

PYTORCH = numbered.framework(
    name="pytorch",
    title="PyTorch",
    variables=_variables,
    # With the last, every process would wait for a store that no launcher hosts.
    variable_names=(*_variables(Member("", "worker-0", 1, {"worker": [":"]})), "TORCHELASTIC_USE_AGENT_STORE"),
    defaults=_defaults,
    has_ranks=True,
    errors=_ERRORS,
    advice=_ADVICE,
    modules=("torch", "keras"),
    input_pipeline=("torch/utils/data/", "a DataLoader"),
    busy_wait=r"^torch/(?!_|utils/)|\.(?:item|cpu|tolist)\(\)",
    distributions=("torch",),
    image=_image,
)
