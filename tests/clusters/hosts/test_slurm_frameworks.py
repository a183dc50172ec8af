"""Scripts and launchers that look for Slurm themselves."""

from pathlib import Path

import pytest

from tests.conformance.jobs import ends, texts
from tests.framework_environment import framework_python
from tests.frameworks.libraries import assert_launcher_joins_two_workers

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]

LIGHTNING = """\
import os
import lightning, torch
from lightning.fabric.plugins.environments import SLURMEnvironment

fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, plugins=[SLURMEnvironment()])
fabric.launch()
total = fabric.all_reduce(torch.tensor(fabric.global_rank), reduce_op="sum")
print("result", fabric.global_rank, os.environ["RANK"], fabric.local_rank, fabric.world_size, int(total))
"""
JAX = """\
import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
print("result", jax.process_index(), multihost_utils.process_allgather(jax.numpy.array(jax.process_index())).tolist())
"""


def results(jobs, source, **options):
    Path("train.py").write_text(source)
    job = jobs.submit(script="train.py", python=framework_python(), workers=2, sbatch="--nodes=2", **options)
    ends(job, "Succeeded")
    return sorted(text.partition("result ")[2] for text in texts(job) if "result " in text)


def test_lightning_reads_each_ranks_own_place_from_slurms_variables(jobs):
    assert results(jobs, LIGHTNING, procs=2) == ["0 0 0 4 6", "1 1 1 4 6", "2 2 0 4 6", "3 3 1 4 6"]


def test_jax_needs_no_arguments(jobs):
    assert results(jobs, JAX) == ["0 [0, 1]", "1 [0, 1]"]


@pytest.mark.parametrize("launcher", ["accelerate", "fabric"])
@pytest.mark.thorough
def test_a_launcher_joins_the_other_node(jobs, launcher):
    assert_launcher_joins_two_workers(jobs, launcher, framework_python(), sbatch="--nodes=2")
