"""A job whose processes each train a model of their own says so, whatever its code looks like."""

import pytest

from tests.conformance.jobs import ends
from tests.unit.files import write

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]

PYTORCH = """
import sys, torch, torch.distributed as dist
if "join" in sys.argv:
    dist.init_process_group("gloo")
torch.ones(1, requires_grad=True).sum().backward()
if dist.is_initialized():
    dist.destroy_process_group()
"""
JAX = """
import socket, sys, jax
if "join" in sys.argv:
    jax.distributed.initialize()
elif "own" in sys.argv:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "%s:%d" % probe.getsockname()
    jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
jax.numpy.ones(1)
"""


@pytest.mark.parametrize(
    ("source", "command", "said"),
    [
        (PYTORCH, "python train.py", "not all in one process group"),
        (PYTORCH, "torchrun --standalone --nnodes=1 train.py join", "not all in one process group"),
        (PYTORCH, "python train.py join", None),
        (JAX, "python train.py", "JAX began without jax.distributed.initialize()"),
        (JAX, "python train.py own", "was told of fewer processes"),
        (JAX, "python train.py join", None),
    ],
    ids=["pytorch alone", "torchrun alone", "pytorch joined", "jax alone", "jax with its own count", "jax joined"],
)
def test_workers_that_train_apart_are_told_of_once(jobs, python, source, command, said):
    write("train.py", source)
    program, *words = command.split()
    job = jobs.submit(command=[python if program == "python" else program, *words], workers=2)
    notices = ends(job, "Succeeded").notices

    assert [said in notice for notice in notices] == [True] if said else notices == ()
