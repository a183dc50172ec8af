"""JAX, and Keras on it. payload/hook/_tfrun_hook/jax_setup.py passes these variables to a bare `initialize()`."""

from __future__ import annotations

import os

from tfrun.core.framework import Advice, Member
from tfrun.frameworks import numbered


def _variables(member: Member) -> dict[str, str]:
    addresses, number = numbered.addresses(member.cluster), str(numbered.number_of(member.cluster, member.task))
    host, port = numbered.first_host_and_port(member.cluster)
    count = str(len(addresses))
    return {
        "JAX_COORDINATOR_ADDRESS": addresses[0],
        "JAX_NUM_PROCESSES": count,
        "JAX_PROCESS_ID": number,
        "KERAS_DISTRIBUTION_JOB_ADDRESSES": addresses[0],
        "KERAS_DISTRIBUTION_NUM_PROCESSES": count,
        "KERAS_DISTRIBUTION_PROCESS_ID": number,
        # Those of Kubeflow's JAXJob.
        "COORDINATOR_ADDRESS": host,
        "COORDINATOR_PORT": port,
        "NUM_PROCESSES": count,
        "PROCESS_ID": number,
    }


def _defaults(member: Member, cache_dir: str) -> dict[str, str]:
    found = {"KERAS_BACKEND": "jax"}
    if cache_dir:
        found["JAX_COMPILATION_CACHE_DIR"] = os.path.join(cache_dir, "tfrun-jax-cache")
    if numbered.is_on_loopback(member.cluster):
        found["NCCL_SOCKET_IFNAME"] = "lo"
    return found


_LOST_PEER = (
    rf"{numbered.GLOO_LOST_PEER}|ncclRemoteError|remote process exited|stopped sending heartbeats"
    r"|Shutdown barrier (?:has )?failed|distributed service detected fatal errors"
    r"|Failed to send RPC to coordination service"
)
_ERRORS = numbered.errors(
    lost_peer=rf"(?s)^(?:JaxRuntimeError|XlaRuntimeError|ValueError):.*(?:{_LOST_PEER})",
    aborted_for_peer=_LOST_PEER,
    native_line=r"(?m)^[IWEF]\d{4} \d\d:",
    native_error=r"(?m)^[EF]\d{4} \d\d:.{0,300}",
)
_ADVICE = (
    Advice(
        "gpu_memory",
        r"RESOURCE_EXHAUSTED: [^\n]*(?:[Oo]ut of memory|Failed to allocate)",
        "A device ran out of memory. Use smaller batches, jax.checkpoint or donate_argnums, or shard the model. JAX "
        "takes 75% of a GPU unless told otherwise: -e XLA_PYTHON_CLIENT_MEM_FRACTION=.95",
    ),
    Advice(
        "cuda_fault",
        numbered.CUDA_FAULT,
        "A kernel failed on the GPU, and the traceback may show a later line. For the right one, run again with "
        "-e CUDA_LAUNCH_BLOCKING=1. If it happens on one machine only, suspect its GPU.",
    ),
    Advice("mismatched_collective", numbered.GLOO_MISMATCH, numbered.MISMATCH_ADVICE),
    Advice(
        "late_initialize",
        r"initialize\(\) must be called before",
        "Call jax.distributed.initialize(), or keras.distribution.initialize(), before anything makes an array. "
        "A module that the script imports may be making one.",
    ),
)

JAX = numbered.framework(
    name="jax",
    title="JAX",
    variables=_variables,
    variable_names=tuple(_variables(Member("", "worker-0", 1, {"worker": [":"]}))),
    defaults=_defaults,
    errors=_ERRORS,
    advice=_ADVICE,
    modules=("jax", "keras"),
    input_pipeline=("grain/", "Grain"),
    distributions=("jax",),
    # JAX has no image of its own. This is NVIDIA's, whose tags go by date and not by version.
    image=lambda version, with_gpus: "ghcr.io/nvidia/jax:jax",
)
