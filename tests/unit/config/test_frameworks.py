"""Which framework a job gets, and how many processes."""

import json
import os

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.config.plans import plan
from tests.unit.files import problems, write
from tfrun.backends.describing import unshared_outputs_warnings
from tfrun.frameworks.pytorch import PYTORCH

DDP = "import torch\ntorch.distributed.init_process_group()\n"
SETS_RANK = "os.environ['LOCAL_RANK'] = str(rank)\nmp.spawn(main)\n"
JAX = "import jax\njax.distributed.initialize()\n"


@pytest.fixture(autouse=True)
def _no_settings_of_the_callers(monkeypatch):
    monkeypatch.setenv("KERAS_HOME", os.getcwd())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("KERAS_BACKEND", raising=False)


def planned(source, **flags):
    script = write("train.py", source)
    return plan(**({} if {"command", "module"} & set(flags) else {"script": script}), **flags)


def shape(source, **flags):
    worker = planned(source, **flags).spec.roles[0]
    return worker.count, worker.procs, worker.own_launcher


@pytest.mark.parametrize(
    ("source", "flags", "framework"),
    [
        ("print(1)", {}, "tensorflow"),
        ("import torch", {}, "pytorch"),
        ("from lightning import Trainer", {}, "pytorch"),
        ("import flax", {}, "jax"),
        ("import torch", {"framework": "JAX"}, "jax"),
        ("import tensorflow\n" + DDP, {}, "pytorch"),
        ("import tensorflow, torch\n" + JAX, {}, "jax"),
        ("import tensorflow, torch", {}, "tensorflow"),
        ("import os\nos.environ['TF_CONFIG']\n" + DDP, {}, "tensorflow"),
        ("import keras, torch", {}, "tensorflow"),
        ("import keras, tensorflow", {"env": ["KERAS_BACKEND=torch"]}, "pytorch"),
        ('os.environ["KERAS_BACKEND"] = "jax"\nimport keras', {"env": ["KERAS_BACKEND=torch"]}, "jax"),
        ("os.environ.setdefault('KERAS_BACKEND', 'jax')\nimport keras", {}, "jax"),
        ("os.environ.setdefault('KERAS_BACKEND', 'jax')\nimport keras", {"env": ["KERAS_BACKEND=torch"]}, "pytorch"),
        ("# os.environ['KERAS_BACKEND'] = 'jax'\nimport keras", {}, "tensorflow"),
        ("import keras", {"command": ["sh", "-c", "KERAS_BACKEND=jax python train.py"]}, "jax"),
        ("", {"command": ["torchrun", "in_the_image.py"]}, "pytorch"),
    ],
)
def test_the_framework_comes_from_the_code(source, flags, framework):
    assert planned(source, **flags).spec.framework == framework


@pytest.mark.parametrize(
    ("before", "folder", "env"),
    [("", "deps", ["PYTHONPATH=deps"]), ("import sys\nsys.path.append('deps')\n", "deps", []), ("", ".", [])],
    ids=["PYTHONPATH", "sys.path", "beside the script"],
)
def test_libraries_on_the_path_are_not_read_as_the_program(before, folder, env):
    write(f"{folder}/torch/__init__.py", "import keras")
    for library in ("tracker/__init__.py", "tables.py"):
        write(f"{folder}/{library}", "import os, tensorflow\nos.environ['TF_CONFIG']")
    write(f"{folder}/both-1.0.dist-info/RECORD", "tables.py,sha256=x,1\ntracker/__init__.py,sha256=x,1\n")
    write(f"{folder}/own.py", DDP)

    spec = planned(f"{before}import tracker, tables, own", env=env).spec

    assert (spec.framework, spec.roles[0].count) == ("pytorch", 2)


def test_a_module_of_the_programs_own_can_have_a_frameworks_name():
    write("app/__init__.py", "")
    write("app/train.py", "from .torch import model")
    write("app/torch.py", DDP)

    assert shape("", module="app.train")[0] == 2


def test_keras_takes_the_callers_back_end_and_rerun_keeps_it(monkeypatch):
    write("keras.json", json.dumps({"backend": "torch"}))
    assert planned("import keras").spec.framework == "pytorch"
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert planned("import keras").settings["framework"] == "jax"
    assert planned("import keras\ntf.distribute.MultiWorkerMirroredStrategy()").spec.framework == "tensorflow"


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        (DDP, {"ps": "1"}, "PyTorch has no role ps"),
        (JAX, {"evaluator": True}, "JAX has no role evaluator"),
        (DDP, {"cluster_flags": True}, "add --framework tensorflow"),
        (JAX, {"procs": "2"}, "--procs is for PyTorch"),
        (DDP, {"procs": "0"}, "from 1 to 9999"),
        (DDP, {"env": ["RANK=0"]}, "tfrun sets RANK"),
        (DDP, {"backend": "k8s", "chief": True, "gpus": ["2", "chief=1"]}, "equally many processes"),
    ],
)
def test_what_a_framework_lacks_is_refused(source, flags, said):
    assert said in str(problems(planned, source, **flags))


def test_pytorch_gets_a_process_for_each_gpu_if_it_can_use_them(monkeypatch):
    assert shape(DDP) == (2, 1, False)
    assert shape(DDP, procs="3") == (1, 3, False)
    assert shape(DDP, backend="k8s", gpus="8") == (2, 8, False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    assert shape(DDP) == (1, 4, False)
    assert shape(DDP, workers="2") == (2, 2, False)
    assert shape(DDP, gpus="0") == (2, 1, False)
    assert shape("import torch") == (1, 1, False)
    assert shape("import lightning") == (1, 4, False)
    assert shape(JAX) == (1, 1, False)


def test_a_program_that_starts_its_own_processes_is_started_once(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    write("run.sh", "set -e\naccelerate launch train.py\n")
    write("plain.sh", "# was: torchrun\npython train.py\n")
    assert shape(DDP, command=["torchrun", "train.py"]) == (1, 2, True)
    assert shape(DDP, module="torch.distributed.run") == (1, 2, True)
    assert shape(DDP, command=["bash", "run.sh"]) == (1, 2, True)
    assert shape(DDP + "import torch.multiprocessing as mp\nmp.spawn(main, nprocs=2)") == (1, 2, True)
    assert shape(DDP, command=["bash", "plain.sh"]) == (1, 2, False)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_workers_that_would_each_train_alone_are_warned_of(framework):
    (warning,) = planned(f"import {framework}", workers="2").warnings
    assert "each of the 2 tasks would train a whole model" in warning
    assert "tfrun init --framework" in warning


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("init_process_group('gloo', rank=0, world_size=1)", (1, 1, True)),
        ("def run(n): init_process_group('gloo', rank=n, world_size=2)\nmp.Process(target=run)", (1, 1, True)),
        ("init_process_group('gloo', rank=int(os.environ['RANK']))\nmp.Process(target=log)", (2, 1, False)),
        ("init_process_group('gloo') if many else init_process_group('gloo', rank=0, world_size=1)", (2, 1, False)),
        ("init_process_group('gloo', rank=library.rank())", (2, 1, False)),
    ],
)
def test_a_script_that_makes_its_whole_process_group_is_started_once(code, expected):
    assert shape(f"import torch\n{code}") == expected


def test_a_lightning_script_is_told_how_to_distribute_in_lightnings_terms():
    (warning,) = planned("import lightning\nlightning.Trainer()").warnings
    assert 'give Lightning strategy="ddp"' in warning


def test_an_error_is_not_taken_for_a_request_to_restart():
    assert not [rule for rule in planned(DDP).spec.policy.rules if "error" in rule.kinds]


def test_the_compiler_is_imported_ahead_unless_the_script_has_settings_for_it():
    assert planned("import torch.optim").spec.import_ahead == ("torch._dynamo",)
    assert planned("import torch.optim\nos.environ['TORCHDYNAMO_DISABLE'] = '1'").spec.import_ahead == ()


def test_pytorchs_image_has_the_installed_version():
    assert [PYTORCH.image(version, True) for version in ("2.3.1", "2.13.0")] == [
        "pytorch/pytorch:2.3.1-cuda12.1-cudnn8-runtime",
        "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime",
    ]


@pytest.mark.parametrize(
    ("source", "framework"),
    [
        ("import tensorflow, flax, optax\ndef train_and_evaluate(): pass\ntrain_and_evaluate()", "jax"),
        ("import transformers\naxes = ['fsdp']\n" + JAX, "jax"),
        ("import torch, jax\njax.grad(loss)", "jax"),
        ("import flax\n" + DDP, "pytorch"),
        ("import flax, lightning\nlightning.Trainer(strategy='ddp')", "pytorch"),
        ("import optax\nfrom tensorflow import estimator as est\nest.train_and_evaluate()", "tensorflow"),
        ("import jax\nfrom tensorflow.estimator import train_and_evaluate", "tensorflow"),
        ("from trl import SFTTrainer", "pytorch"),
    ],
)
def test_of_several_frameworks_the_one_that_trains_is_chosen(source, framework):
    assert planned(source).spec.framework == framework


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        ("from transformers import Seq2SeqTrainingArguments", {}, (1, 4, False)),
        ("from trl import SFTTrainer", {}, (1, 4, False)),
        ("import lightning\nlightning.Trainer(devices=1)", {}, (1, 1, False)),
        ("import lightning\nlightning.Trainer().fit()\nlightning.Trainer(devices=1).test()", {}, (1, 4, False)),
        ("import lightning\nlightning.Trainer(devices=2)\nlightning.Trainer(devices=1).test()", {}, (1, 2, False)),
        ("import lightning\nlightning.Fabric(devices=[0, 2, 3], strategy='ddp')", {"backend": "k8s"}, (1, 3, False)),
        ("import lightning\nlightning.Trainer(devices=8, num_nodes=3)", {"backend": "k8s"}, (3, 8, False)),
        ("import lightning\nlightning.Trainer(devices=2)", {"workers": "2", "gpus": "0"}, (2, 2, False)),
        ("import lightning\nlightning.Trainer(devices=2)", {"procs": "3"}, (1, 3, False)),
        ("import lightning\nlightning.Trainer(devices=2)\nlightning.Trainer(devices=n)", {}, (1, 4, False)),
        ("import lightning\nlightning.Trainer(devices=-1)", {}, (1, 4, False)),
        ("import torch\nTrainer(devices=2)", {}, (1, 1, False)),
        (DDP + "start_processes()", {}, (1, 4, False)),
        (DDP, {"command": ["sh", "-c", "A=1 deepspeed train.py"]}, (1, 4, True)),
        (DDP, {"command": ["sh", "-c", "pip install \\\n deepspeed\npython train.py -c deepspeed"]}, (1, 4, False)),
        (DDP + "from torch.multiprocessing import spawn", {}, (1, 4, True)),
        (DDP + "mp.start_processes(main)", {}, (1, 4, True)),
        (DDP + SETS_RANK, {}, (1, 4, True)),
        (DDP + SETS_RANK + "os.getenv('LOCAL_RANK', 0)", {}, (1, 4, True)),
        (DDP + SETS_RANK + "rank = os.environ.get('LOCAL_RANK', -1)", {}, (1, 4, False)),
        (DDP + SETS_RANK + "if 'LOCAL_RANK' in os.environ: main()", {}, (1, 4, False)),
        (DDP, {"command": ["torchrun", "--nproc_per_node=3", "train.py", "--nproc-per-node", "2"]}, (1, 3, True)),
        (DDP, {"command": ["deepspeed", "train.py"]}, (1, 4, True)),
        (DDP, {"command": ["fabric", "run", "train.py"]}, (1, 4, True)),
        (DDP, {"command": ["python", "train.py", "--strategy", "deepspeed"]}, (1, 4, False)),
        ("", {"module": "accelerate.commands.launch"}, (1, 4, True)),
    ],
)
def test_the_processes_of_libraries_and_other_launchers(monkeypatch, source, flags, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    assert shape(source, **flags) == expected


SPAWNS = DDP + "os.environ['MASTER_ADDR'] = 'localhost'\nmp.spawn(main)"


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        ("import torch\nmodel.eval()", {"workers": "2"}, "each of the 2 tasks would train a whole model"),
        ("import torch", {"procs": "8"}, "each of the 8 processes would train a whole model"),
        ("import torch\ntorch.nn.DataParallel(model)", {"workers": "2", "gpus": "2"}, "each of the 4 processes"),
        ("import torch", {"workers": "1", "gpus": "8"}, "one process gets all 8"),
        ("import torch\ntorch.nn.DataParallel(model)", {"workers": "1", "gpus": "8"}, None),
        (
            DDP,
            {"workers": "2", "command": ["torchrun", "--standalone", "train.py"]},
            "told of 1 node, and the job has 2",
        ),
        (DDP, {"command": ["torchrun", "--nnodes=2", "train.py"]}, "told of 2 nodes, and the job has 1 task"),
        (DDP, {"command": ["torchrun", "--standalone", "--nnodes", "1", "train.py"]}, None),
        (DDP, {"workers": "2", "command": ["torchrun", "--nnodes=1:4", "train.py"]}, None),
        (SPAWNS, {"workers": "2"}, "sets MASTER_ADDR itself"),
        (SPAWNS, {}, None),
        (SPAWNS.replace("os.environ[", "if 'MASTER_ADDR' not in os.environ: os.environ["), {"workers": "2"}, None),
        (DDP, {"command": ["torchrun", "train.py", "--num_nodes", "100"]}, None),
        ("import torch\nhead.to('cuda:1')", {"workers": "1", "gpus": "2"}, None),
    ],
)
def test_a_job_that_would_not_use_its_tasks_or_gpus_together_is_warned_of(source, flags, said):
    warnings = planned(source, backend="k8s", **flags).warnings
    assert [said in warning for warning in warnings] == [True] if said else warnings == []


@pytest.mark.parametrize("flags", ["-b k8s --pod-file pod.yaml", "-b slurm --sbatch=--gres=gpu:8"])
def test_gpus_that_get_no_process_are_warned_of(flags):
    write("pod.yaml", "spec: {containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]}")
    bare, counted = (tfrun("--dry-run", *flags.split(), *more, write("t.py", DDP)) for more in ([], ["--gpus", "8"]))
    assert ("add --gpus N" in bare.stderr, "add --gpus N" in counted.stderr, counted.returncode) == (True, False, 0)


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        ("import horovod.tensorflow", {}, "uses Horovod"),
        ("FLAGS.worker_hosts, FLAGS.job_name, FLAGS.task_index", {}, "Add --cluster-flags"),
        ("FLAGS.worker_hosts, FLAGS.job_name", {"cluster_flags": True}, None),
        ("os.environ['TF_CONFIG'] = own", {}, "sets TF_CONFIG itself"),
        ("os.environ['TF_CONFIG'] = edited(os.environ['TF_CONFIG'])", {}, None),
        ("os.environ['TF_CONFIG'] = of(os.environ['WORKER_NUMBER'])", {}, None),
    ],
)
def test_tensorflow_that_looks_for_its_peers_elsewhere_is_warned_of(source, flags, said):
    warnings = planned(f"import tensorflow\n{source}", workers="2", **flags).warnings
    assert [said in warning for warning in warnings] == [True] if said else warnings == []


@pytest.mark.parametrize(
    ("source", "library"),
    [
        (DDP + "import torch.distributed.checkpoint as dcp", "torch.distributed.checkpoint"),
        ("import jax\nfrom orbax import checkpoint", "Orbax"),
    ],
)
def test_a_library_that_needs_one_folder_for_all_tasks_is_named(source, library):
    (warning,) = unshared_outputs_warnings(planned(source, workers="2"), "mount one")

    assert f"with {library}, which needs one shared folder: mount one." in warning
    assert unshared_outputs_warnings(planned(source, workers="1"), "") == []
    assert unshared_outputs_warnings(planned(DDP + "torch.utils.checkpoint", workers="2"), "") == []
