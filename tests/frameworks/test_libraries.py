"""The libraries that stand on PyTorch, and their launchers, train one model with all the job's processes."""

import os
import signal
from pathlib import Path

import pytest

from tests.conformance.jobs import ends, task_of, texts, wait_for_line
from tests.local.commands import cli
from tests.overlays import overlay
from tests.unit.files import write

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]

# Each ends by saying how many processes it trained with, and its weights.
RESULT = """
import os, sys
def result(processes, weight):
    sys.stdout.write(f"result {processes} {weight.sum().item()}\\n")
    import torch.distributed as dist
    dist.barrier()
    dist.destroy_process_group()
    # Gloo may abort as Python exits, which a torchrun takes for a failure.
    os._exit(0)
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return self.layer(batch).pow(2).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
if __name__ == "__main__":
    model, trainer = Model(), lightning.Trainer(max_epochs=1, {}, logger=False, enable_progress_bar=False)
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(64, 4), 8))
    result(64 // 8 // trainer.global_step, model.layer.weight)
"""
FABRIC = """
import lightning, torch
fabric, model = lightning.Fabric({}), torch.nn.Linear(4, 1)
if "LT_CLI_USED" not in os.environ:
    fabric.launch()
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
fabric.backward(model(torch.randn(3, 4)).sum())
optimizer.step()
result(fabric.world_size, model.weight)
"""
ACCELERATE = """
import accelerate, torch
accelerator, model = accelerate.Accelerator(), torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
accelerator.backward(model(torch.randn(3, 4)).sum())
optimizer.step()
result(accelerator.num_processes, accelerator.unwrap_model(model).weight)
"""
FSDP = """
import torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
model = fully_shard(torch.nn.Linear(4, 4))
model(torch.randn(3, 4)).sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
result(4 // len(model.weight.to_local()), model.weight.full_tensor())
"""
DDP = """
import torch, torch.distributed as dist
assert sys.argv[1:] == [f"--local_rank={os.environ['LOCAL_RANK']}", "$$ and ${local_rank}"]
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
result(dist.get_world_size(), model.module.weight)
"""
OLD_LAUNCH = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument_group("distribution").add_argument("--local_rank", type=int, default=-1)
import torch, torch.distributed as dist
if parser.parse_args().local_rank == int(os.environ["LOCAL_RANK"]):
    dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
result(dist.get_world_size(), model.module.weight)
"""
ONE_MACHINE = (
    "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_machines: 1\nmachine_rank: 0\n"
    "num_processes: 2\nuse_cpu: false\nmixed_precision: 'no'\n"
)


def assert_trains_one_model(job, processes):
    assert ends(job, "Succeeded").notices == ()
    results = [text.partition("result ")[2] for text in texts(job) if "result " in text]
    assert results == results[:1] * processes
    assert results[0].startswith(f"{processes} ")


@pytest.mark.parametrize(
    ("source", "options", "processes"),
    [
        pytest.param(LIGHTNING.format("devices=2"), {"workers": None}, 2, id="lightning's devices"),
        pytest.param(LIGHTNING.format("strategy='ddp'"), {"workers": 2}, 2, id="lightning's nodes"),
        pytest.param(LIGHTNING.format("devices=2, num_nodes=1"), {"workers": 2}, 4, id="lightning's both"),
        pytest.param(FABRIC.format("strategy='ddp'"), {"workers": 2}, 2, id="fabric"),
        pytest.param(ACCELERATE, {"workers": 2}, 2, id="accelerate"),
        pytest.param(OLD_LAUNCH, {"procs": 2}, 2, id="--local_rank"),
        pytest.param(FSDP, {"procs": 2}, 2, id="fsdp"),
    ],
)
@pytest.mark.thorough(cases=["lightning's devices", "lightning's both", "fabric", "fsdp"])
def test_libraries_take_tfrun_for_their_launcher(jobs, python, source, options, processes):
    job = jobs.submit(script=write("train.py", RESULT + source), python=python, **options)

    assert_trains_one_model(job, processes)


@pytest.mark.parametrize(
    ("source", "command"),
    [
        pytest.param(ACCELERATE, "accelerate launch --config_file one.yaml train.py", id="accelerate"),
        pytest.param(ACCELERATE, "python -m accelerate.commands.launch --multi_gpu train.py", id="its module"),
        pytest.param(FABRIC.format(""), "fabric run train.py --accelerator cpu", id="fabric"),
    ],
)
@pytest.mark.thorough(cases=["its module", "fabric"])
def test_launchers_that_are_told_of_no_other_worker_join_it(jobs, python, source, command):
    write("train.py", RESULT + source)
    write("one.yaml", ONE_MACHINE)
    program, *words = command.split()
    job = jobs.submit(command=[python if program == "python" else program, *words], workers=2, procs=2)

    assert_trains_one_model(job, 4)


@pytest.mark.thorough
def test_deepspeed_joins_the_other_worker_without_a_hostfile(jobs, python):
    write("train.py", RESULT + DDP)
    program = Path(overlay("deepspeed==0.20.4", python=python)["PYTHONPATH"], "bin/deepspeed")
    job = jobs.submit(command=[str(program), "--num_gpus=2", "train.py", "$$ and ${local_rank}"], workers=2)

    assert_trains_one_model(job, 4)


def test_the_one_process_of_an_accelerate_launch_shows_its_stack_restarts_and_is_the_cause(jobs, python):
    source = """
import os, signal
print("script", os.getpid())
if os.environ["TFRUN_ATTEMPT"] == "1":
    signal.pause()
raise ValueError("bad batch")
"""
    write("train.py", source)
    job = jobs.submit(command=["accelerate", "launch", "train.py"])
    wait_for_line(job, "script", "worker-0")
    pid = task_of(job.status(), "worker-0").pid
    assert f"script {pid}" in texts(job)
    assert "signal.pause()" in cli("stacks", job.name).stdout

    os.kill(pid, signal.SIGKILL)

    assert ends(job, "Failed", restarts=1).cause.message == "ValueError: bad batch"


@pytest.mark.thorough
def test_lightning_is_told_not_to_spawn(jobs, python):
    script = write("train.py", LIGHTNING.format("devices=2, strategy='ddp_spawn'"))

    assert 'use strategy="ddp"' in ends(jobs.submit(script=script, python=python, procs=1), "Failed").advice
