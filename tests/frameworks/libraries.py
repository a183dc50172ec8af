"""Small scripts for the libraries that stand on PyTorch, for every backend's tests."""

import os

from tests.conformance.jobs import ends, texts
from tests.unit.files import write

# Each ends by saying how many processes it trained with, and its weights.
RESULT = """
import os, sys
def result(processes, weight):
    print("result", processes, weight.sum().item())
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
LAUNCHERS = {
    "accelerate": (ACCELERATE, "accelerate launch --config_file one.yaml train.py"),
    "accelerate's module": (ACCELERATE, "python -m accelerate.commands.launch --multi_gpu train.py"),
    "fabric": (FABRIC.format(""), "fabric run train.py --accelerator cpu"),
}


def assert_trains_one_model(job, processes):
    assert ends(job, "Succeeded").notices == ()
    results = [text.partition("result ")[2] for text in texts(job) if "result " in text]
    assert results == results[:1] * processes
    assert results[0].startswith(f"{processes} ")


def assert_launcher_joins_two_workers(jobs, launcher, python, **options):
    """The launcher is the one beside `python`, and is told of no other worker."""
    source, command = LAUNCHERS[launcher]
    write("train.py", RESULT + source)
    write("one.yaml", ONE_MACHINE)
    program, *words = command.split()
    job = jobs.submit(command=[os.path.join(os.path.dirname(python), program), *words], workers=2, procs=2, **options)

    assert_trains_one_model(job, 4)
