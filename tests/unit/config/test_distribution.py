import os
from pathlib import Path

import cloudpickle
import pytest

from tests.unit.config.plans import plan, plan_of_file
from tests.unit.files import problems, write
from tfrun.config.checking import check_files
from tfrun.config.plan import make_plan, read_settings

ROOT = Path(__file__).parents[3]
ALONE = "import os\nimport numpy as np\nimport tensorflow as tf\ntf.keras.Sequential().fit()\n"
STRATEGY = "import tensorflow as tf\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()\n"
SERVERS = "import tensorflow as tf\ntf.distribute.ParameterServerStrategy(resolvers.TFConfigClusterResolver())\n"


def workers(**flags):
    return plan(**flags).spec.counts["worker"]


def warnings(script="train.py", **flags):
    return plan(script=script, **flags).warnings


@pytest.mark.parametrize(
    "more",
    [
        "",
        "# MultiWorkerMirroredStrategy, some day\n",
        '"""It does not read TF_CONFIG yet."""\n',
        "tf.distribute.MirroredStrategy()\n",
        "from models import net\n",
        "import sklearn.ensemble\nsklearn.ensemble.RandomForestClassifier(n_estimators=3)\n",
    ],
)
def test_script_that_trains_alone_gets_one_worker_or_a_warning(more):
    write("models/__init__.py", "from . import net\n")
    write("models/net.py", "import keras\nimport models\n")
    write("unused.py", STRATEGY)
    write("train.py", ALONE + more)
    default, asked = plan(script="train.py"), plan(script="train.py", workers="3")
    assert (default.spec.counts, asked.spec.counts) == ({"worker": 1}, {"worker": 3})
    (notice,), (warning,) = default.warnings, asked.warnings
    assert notice.startswith("train.py shows no sign of distribution, so it gets one worker. To distribute it, build")
    assert warning.startswith("train.py shows no sign of distribution, so each of the 3 tasks")


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("from setup_tf import strategy", {"setup_tf.py": STRATEGY}),
        ("def main():\n    import lib.dist", {"lib/dist.py": STRATEGY}),
        ("from lib import dist", {"src/lib/dist.py": STRATEGY}),
        (
            "import lib",
            {"lib/__init__.py": "from .a import *", "lib/a/__init__.py": "from ..b import s", "lib/b.py": STRATEGY},
        ),
        ("import newer", {"newer.py": "syntax from the future\n" + STRATEGY}),
        ("import sys\nsys.path.append('tools')\nimport dist", {"tools/dist.py": STRATEGY}),
        ("import importlib\nimportlib.import_module('lib.dist')", {"lib/dist.py": STRATEGY}),
        ("import subprocess\nsubprocess.run(['python', 'inner.py'])", {"inner.py": STRATEGY}),
        ("from tensorflow.distribute import MultiWorkerMirroredStrategy as Many", {}),
        ("shard = os.environ['WORKER_NUMBER']", {}),
        ("print(f\"I am {os.environ['TFRUN_TASK']}\")", {}),
        ("config = os.getenv('TF_CONFIG')", {}),
    ],
)
def test_script_that_uses_its_peers_gets_two_workers(line, files):
    for path, source in files.items():
        write(path, source)
    write("train.py", f"{ALONE}{line}\n")
    assert (workers(script="train.py"), warnings(), warnings(workers="3")) == (2, [], [])


@pytest.mark.parametrize(
    "line",
    [
        "import company_platform",
        "import some_library",
        "import importlib",
        "import tfrun",
        "import sys\nsys.path.append('..')",
        "strategy = getattr(tf.distribute, os.environ['KIND'])()",
        "tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver())",
    ],
)
def test_in_doubt_the_default_is_one_worker_and_a_given_count_is_believed(line):
    write("train.py", f"{ALONE}{line}\n")
    assert (workers(script="train.py"), warnings(workers="3")) == (1, [])


def test_other_roles_and_cluster_flags_keep_two_workers():
    write("train.py", ALONE)
    for flags in ({"chief": True}, {"ps": "1"}, {"evaluator": True}, {"cluster_flags": True}):
        assert workers(script="train.py", **flags) == 2
    assert plan(script="train.py", tensorboard=True).spec.counts == {"worker": 1, "tensorboard": 1}
    assert plan_of_file("script: train.py\nroles: {worker: {cpus: 2}}").spec.counts == {"worker": 1}
    assert warnings(workers="1") == warnings(cluster_flags=True) == []


@pytest.mark.parametrize(
    "flags",
    [
        {"module": "app.train"},
        {"script": "app"},
        {"command": "python app/train.py"},
        {"command": "python3 -u -X dev -m app.train --lr 1"},
        {"command": "python -c 'import app.train'"},
        {"command": "uv run app/train.py"},
        {"command": "sh -c 'cd . && python app/train.py'"},
        {"command": "bash app/run.sh"},
        {"command": "./app/run"},
    ],
    ids=str,
)
def test_every_way_to_run_a_file_is_followed(flags):
    write("app/__main__.py", "import train\n")
    write("app/run.sh", '# Sets no TF_CONFIG.\npython "$(dirname "$0")/train.py"\n')
    write("app/run", "#!/bin/sh\nexec python -m app.train\n")
    write("app/train.py", ALONE)
    assert "shows no sign of distribution" in plan(**flags).warnings[0]
    assert workers(**flags) == 1
    write("app/train.py", STRATEGY)
    assert (workers(**flags), plan(**flags).warnings) == (2, [])


def test_command_that_cannot_be_read_is_judged_by_its_words():
    assert plan(command="make train").warnings[0].startswith("tfrun cannot read the command make to see")
    assert workers(command="make train") == workers(module="installed.elsewhere") == 1
    assert workers(command="printenv TF_CONFIG") == workers(command="sh -c 'echo $TFRUN_TASK'") == 2
    assert workers(module="official.train", args=["--distribution_strategy=multi_worker_mirrored"]) == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# -*- coding: latin-1 -*-\n# caf\xe9\n{text}".encode("latin-1"),
        lambda text: "".join(["if True:\n", *(f"\t{line}\n" for line in text.splitlines())]).encode(),
    ],
)
def test_script_is_read_however_it_was_saved(save):
    write("train.py", save("import lib\n"))
    for source, count in ((ALONE, 1), (STRATEGY, 2)):
        write("lib.py", save(source))
        assert (workers(script="train.py"), len(warnings(workers="2"))) == (count, 2 - count)


def test_function_is_read_with_what_it_calls(monkeypatch):
    def count(source):
        notebook = {"__name__": "__main__"}
        exec(source, notebook)
        settings = read_settings([], as_flags=False)
        settings["program"] = {"kind": "payload", "target": "call_function", "args": [], "place": ""}
        return make_plan(settings, os.getcwd(), cloudpickle.dumps(notebook["train"])).spec.counts["worker"]

    write("lib/dist.py", STRATEGY)
    helper = "import os\ndef shard():\n    return os.environ['WORKER_NUMBER']\n"
    assert count(helper + "def train():\n    return 1") == 1
    assert count(helper + "def train():\n    return shard()") == 2
    assert count("def train():\n    import lib.dist") == 2


def test_settings_keep_the_count_whatever_the_code_becomes():
    first = plan(script=write("train.py", ALONE))
    write("train.py", STRATEGY)
    again = make_plan(first.settings, first.cwd)
    assert (again.spec.counts, again.warnings) == ({"worker": 1}, [])


def test_parameter_servers_are_asked_for():
    write("train.py", SERVERS)
    (refusal,) = problems(plan, script="train.py")
    assert "Run it with --chief --ps 1" in refusal
    assert warnings(workers="2")[0].endswith("no chief and no ps, so it may wait for ever. Add --chief --ps 1.")
    assert warnings(ps="1")[0].endswith("Add --chief.")
    assert warnings(chief=True)[0].endswith("Add --ps 1.")
    assert warnings(chief=True, ps="1") == []
    assert check_files(["train.py"])[0].warnings == [refusal]
    assert "Add --chief." in check_files([write("job.yaml", "script: train.py\nps: 1\n")])[0].warnings[0]
    assert "--chief --ps 1" in problems(check_files, [write("job.yaml", "script: train.py\n")])[0]


def test_parameter_servers_are_not_asked_for_where_the_script_has_another_way():
    write("train.py", SERVERS + STRATEGY)
    assert (workers(script="train.py"), warnings()) == (2, [])
    assert "Add --chief." in warnings(ps="1")[0]
    write("train.py", "ParameterServerStrategy(SimpleClusterResolver(ClusterSpec(in_process)))\n")
    assert (workers(script="train.py"), warnings(workers="1")) == (1, [])


def test_check_takes_a_script_whose_suffix_is_in_capitals():
    assert check_files([write("TRAIN.PY", STRATEGY)])[0].roles == {"worker": 2}


def test_project_file_with_no_program_earns_no_warning():
    assert check_files([write("tfrun.yaml", "max_restarts: 1\nprofiles: {big: {cpus: 4}}\n")])[0].warnings == []


def test_no_example_is_taken_to_train_alone():
    examples = [str(path) for path in (ROOT / "examples").glob("*.py")]
    assert examples

    def roles(path):
        if path.endswith(("_jax.py", "_pytorch.py")):
            return {}
        return {"ps": "1", "cluster_flags": "--cluster-flags" in Path(path).read_text()}

    assert [said for path in examples for said in warnings(path, chief=True, **roles(path))] == []
