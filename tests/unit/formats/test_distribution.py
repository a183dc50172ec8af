import os
from pathlib import Path

import pytest

from tests.unit.files import write
from tfrun.core.job import MODULE, SCRIPT, JobSpec, Program, RoleSpec
from tfrun.core.policy import Policy
from tfrun.formats.distribution import distribution_warning

ROOT = Path(__file__).parents[3]
ALONE = "import os\nimport numpy as np\nimport tensorflow as tf\ntf.keras.Sequential().fit()\n"
STRATEGY = "import tensorflow as tf\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()\n"


def warning(target="train.py", workers=3, kind=SCRIPT, **options):
    program = Program(kind, os.path.abspath(target) if kind == SCRIPT else target)
    return distribution_warning(
        JobSpec("job", (RoleSpec("worker", workers, program),), Policy(), **options), os.getcwd()
    )


@pytest.mark.parametrize(
    "more",
    ["", "# MultiWorkerMirroredStrategy, some day\n", "tf.distribute.MirroredStrategy()\n", "from models import net\n"],
)
def test_script_that_trains_alone_earns_a_warning(more):
    write("models/__init__.py", "from . import net\n")
    write("models/net.py", "import keras\nimport models\n")
    write("train.py", ALONE + more)
    assert warning().startswith("train.py shows no sign of distribution, so each of the 3 tasks")


def test_one_worker_or_cluster_flags_need_no_sign():
    write("train.py", ALONE)
    assert (warning(workers=1), warning(cluster_flags=True)) == (None, None)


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
        ("import broken", {"broken.py": "syntax from the future"}),
        ("import company_platform", {}),
        ("import horovod.tensorflow as hvd", {}),
        ("shard = os.environ['WORKER_NUMBER']", {}),
        ("import importlib", {}),
        ("import sys\nsys.path.append('..')", {}),
        ("strategy = getattr(tf.distribute, os.environ['KIND'])()", {}),
    ],
)
def test_no_alarm_where_a_strategy_is_or_may_be(line, files):
    for path, source in files.items():
        write(path, source)
    write("train.py", f"{ALONE}{line}\n")
    assert warning() is None


def test_script_without_tensorflow_is_left_alone():
    assert warning(write("train.py", "print('hello')")) is None


def test_module_is_read_with_its_package():
    write("app/train.py", ALONE)
    assert warning("app.train", kind=MODULE).startswith("app.train shows no sign")
    write("app/__init__.py", STRATEGY)
    assert warning("app.train", kind=MODULE) is None


def test_no_example_earns_it():
    assert {warning(str(path)) for path in (ROOT / "examples").glob("*.py")} == {None}
