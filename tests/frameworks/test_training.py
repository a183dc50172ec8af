import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.conformance.jobs import copy_example, ends, task_of, texts, wait_for_line
from tests.frameworks.compilation import assert_all_or_none_find_the_compiled_step
from tests.frameworks.survival import assert_survives_five_kills
from tests.local.commands import cli
from tests.overlays import overlay
from tests.unit.files import write
from tfrun import payload

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]

JOIN = {
    "pytorch": "import tqdm, torch, torch.optim, torch.distributed as dist\n"
    "dist.init_process_group('gloo')\ndist.all_reduce(torch.ones(1))\n",
    "jax": "import jax\nfrom jax.experimental import multihost_utils as hosts\n"
    "jax.distributed.initialize()\nhosts.process_allgather(1)\n",
}


def listening(processes):
    sockets = [sock for each in processes for sock in each.net_connections() if sock.status == "LISTEN"]
    return {(sock.laddr.ip.removeprefix("::ffff:"), sock.laddr.port) for sock in sockets}


def addresses(processes):
    return {address for address, _ in listening(processes)}


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_a_job_killed_five_times_ends_with_the_weights_of_one_left_alone(jobs, backend, python, framework):
    assert_survives_five_kills(jobs, backend, framework, python=python)


@pytest.mark.parametrize("framework", ["pytorch", "jax", "tensorflow"])
@pytest.mark.thorough(cases=["tensorflow"])
def test_one_keras_script_trains_on_each_back_end(jobs, python, framework):
    own = {} if framework == "tensorflow" else {"python": python}
    job = jobs.submit(script=copy_example("circle_keras_any_backend.py"), framework=framework, **own)
    ends(job, "Succeeded")

    first, second = (text for text in texts(job) if "test accuracy" in text)
    assert first == second
    assert first.startswith(framework.removeprefix("py"))
    assert float(re.search(r"accuracy ([\d.]+)", first)[1]) > 0.9


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.thorough
def test_the_script_that_init_writes_trains_and_resumes(python, framework):
    cli("init", "--framework", framework)
    cli("run", "--python", python, "--name", "first", "--profile", "quick")
    second = cli("run", "--python", python, "--resume", "first").stdout

    assert second.count("resuming at epoch 3") == 2
    assert float(second.partition("test accuracy: ")[2].split()[0]) >= 0.9


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_a_local_job_starts_warm_and_listens_on_loopback_alone(jobs, python, framework):
    script = write("train.py", JOIN[framework] + "print('joined')\nimport signal\nsignal.pause()")
    job = jobs.submit(script=script, python=python)
    wait_for_line(job, "joined", "worker-0", "worker-1")
    first, second = (psutil.Process(task_of(job.status(), task).pid) for task in ("worker-0", "worker-1"))

    assert addresses([first, second]) == {"127.0.0.1"}
    assert ("127.0.0.1", task_of(job.status(), "worker-0").port) in listening([first, second])
    assert "fork_waiter.py" in " ".join(first.parent().cmdline())


def test_an_import_that_looks_through_all_variables_for_its_own_has_not_read_the_rank(python):
    """PyTorch 2.7's compiler imports networkx, which would make its starts cold."""
    source = """
import os
from _tfrun_hook import early_import
with early_import._recording() as (_, read):
    import networkx
    print("RANK" in read)
    dict(os.environ.items())
    print("RANK" in read)
"""
    hook = Path(payload.__file__).with_name("hook")
    ran = subprocess.run([python, "-c", source], cwd=hook, env={"RANK": "0"}, capture_output=True, text=True)

    assert ran.stdout.split() == ["False", "True"], ran.stderr


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_a_scripts_child_joins_its_peers_and_listens_on_loopback_alone(jobs, python, framework):
    write("train.py", JOIN[framework] + "print('joined')\nimport signal\nsignal.pause()")
    launcher = write("launch.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'train.py'])")
    job = jobs.submit(script=launcher, python=python, framework=framework, workers=2)
    wait_for_line(job, "joined", "worker-0", "worker-1")
    (child,) = psutil.Process(task_of(job.status(), "worker-0").pid).children()

    assert addresses([child]) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("flags", "workers"),
    [("--standalone", 1), ("--rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR:$MASTER_PORT", 2)],
    ids=["standalone", "c10d"],
)
@pytest.mark.thorough(cases=["c10d"])
def test_torchruns_stores_and_the_scripts_own_listen_on_loopback_alone(jobs, python, flags, workers):
    own = "own = dist.TCPStore('localhost', 0, is_master=True)\nown.set('port', str(own.port))\n"
    own += "assert int(dist.TCPStore('localhost', own.port).get('port')) == own.port\n"
    write("train.py", JOIN["pytorch"] + own + "print('joined')\nimport signal\nsignal.pause()")
    job = jobs.submit(command=["sh", "-c", f"exec torchrun {flags} train.py"], workers=workers)
    tasks = [f"worker-{index}" for index in range(workers)]
    wait_for_line(job, "joined", *tasks)
    launchers = [psutil.Process(task_of(job.status(), task).pid) for task in tasks]

    assert addresses(launchers) == {"127.0.0.1"}
    assert addresses(rank for each in launchers for rank in each.children()) == {"127.0.0.1"}


def test_a_coordinator_that_the_script_names_listens_on_loopback_alone(jobs, python):
    source = """
import os, signal, jax
address = "localhost:" + os.environ["COORDINATOR_PORT"]
jax.distributed.initialize(address, 2, int(os.environ["PROCESS_ID"]))
print("joined")
signal.pause()
"""
    job = jobs.submit(script=write("train.py", source), python=python, workers=2)
    wait_for_line(job, "joined", "worker-0", "worker-1")

    assert addresses([psutil.Process(task_of(job.status(), "worker-0").pid)]) == {"127.0.0.1"}


def test_ranks_draw_their_own_numbers_unless_seeded_and_then_those_of_a_cold_start(jobs, python):
    source = """
import random, numpy, torch
print("free", torch.rand(1).item(), numpy.random.rand(), random.random())
torch.manual_seed(0), numpy.random.seed(0), random.seed(0)
torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.1)
print("seeded", torch.rand(1).item(), numpy.random.rand(), random.random())
"""
    both = [jobs.submit(script=write("train.py", source), procs=2, python=python, no_warm=cold) for cold in (0, 1)]
    for job in both:
        ends(job, "Succeeded")

    rows = [text.split()[1:] for job in both for text in texts(job)]
    assert len({number for kind, *numbers in rows if kind == "free" for number in numbers}) == 12
    assert [len(set(column)) for column in zip(*(row for row in rows if row[0] == "seeded"), strict=True)] == [1] * 4


def test_what_a_script_sets_for_threads_and_temporary_files_holds_in_a_warm_start(jobs, python):
    source = """
import os
print("given", os.environ["OMP_NUM_THREADS"])
os.environ["OMP_NUM_THREADS"] = "2"
import torch, torch.optim, tempfile
os.environ["TMPDIR"] = os.getcwd()
warm = "fork_waiter" in open(f"/proc/{os.getppid()}/cmdline").read()
print("found", warm, torch.get_num_threads(), tempfile.gettempdir() == os.getcwd())
"""
    job = jobs.submit(script=write("train.py", source), python=python, env={"OMP_NUM_THREADS": "1"})
    ends(job, "Succeeded")

    assert texts(job) == ["given 1", "found True 2 True"]


def test_two_workers_of_an_old_jax_share_a_large_cache_and_compute_together(jobs, python):
    source = """
import os, pathlib, random, jax
from jax.experimental import multihost_utils as hosts
def entry():
    return pathlib.Path(jax.config.jax_compilation_cache_dir, "entry")
compiled = random.Random(0).randbytes(5 * 2**20)
if os.environ["JAX_PROCESS_ID"] == "0":
    entry().parent.mkdir(parents=True, exist_ok=True)
    entry().write_bytes(compiled)
jax.distributed.initialize()
print(jax.__version__, entry().read_bytes() == compiled, hosts.process_allgather(jax.process_index()))
"""
    old = overlay("jax==0.4.30", "jaxlib==0.4.30", python=python)
    job = jobs.submit(script=write("train.py", source), workers=2, python=python, env=old)
    ends(job, "Succeeded")

    assert texts(job).count("0.4.30 True [0 1]") == 2


def test_jax_keeps_what_it_compiled_across_a_restart_in_all_workers_or_none(jobs, python):
    assert_all_or_none_find_the_compiled_step(jobs, python=python)


def test_a_compilation_cache_that_the_job_did_not_sign_is_refused(jobs, python):
    source = """
import os, sys, jax
if os.environ["JAX_PROCESS_ID"] == "0":
    sys.modules["_tfrun_hook.jax_cache"]._signature = lambda *_: bytes(32)
jax.distributed.initialize()
"""
    job = jobs.submit(script=write("train.py", source), workers=2, python=python)

    assert "is not this job's" in ends(job, "Failed").cause.message


def test_a_compilation_cache_of_the_users_own_is_left_alone(jobs, python):
    kept = Path(write("cache/entry", "x")).absolute()
    script = write("train.py", JOIN["jax"] + "print('cache', jax.config.jax_compilation_cache_dir)")
    job = jobs.submit(script=script, workers=2, python=python, env={"JAX_COMPILATION_CACHE_DIR": str(kept.parent)})
    ends(job, "Succeeded")

    assert texts(job).count(f"cache {kept.parent}") == 2
    assert [*Path().glob("cache*")] == [Path("cache")] and kept.exists()
