"""Which scripts and commands may start warm."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.config.plans import plan
from tests.unit.files import write
from tests.unit.runtime import preambles
from tfrun.backends.local.rendering import imports_framework
from tfrun.core.job import MODULE, SCRIPT, Program
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.payload.hook._tfrun_hook import preamble
from tfrun.payload.hook._tfrun_hook.preamble import Import, SetVariable
from tfrun.runtime.agent import fork_server

ROOT = Path(__file__).parents[3]
# The program of tf-yarn is the client, which imports TensorFlow only in functions that it sends to the tasks.
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if not path.name.startswith(("tf_yarn", "optuna"))]


def steps_of(*program):
    return preamble.recipe_of(program, os.getcwd(), TENSORFLOW.modules).steps


def steps(source):
    Path("train.py").write_text(source)
    return steps_of("train.py")


def test_a_recipe_has_the_variables_and_imports_up_to_the_framework_in_their_order():
    found = steps(
        'import os, numpy\nos.environ["A"] = "1"\nos.environ.setdefault("B", "2")\n'
        'from tensorflow.keras import layers\nos.environ["C"] = "3"\n'
    )

    set_a, set_b = SetVariable("A", "1"), SetVariable("B", "2", only_if_unset=True)
    assert found == [Import("numpy"), set_a, set_b, Import("tensorflow.keras", ("layers",))]


@pytest.mark.parametrize(
    "before",
    [
        "import missing",
        "from . import x",
        "os.environ['A'] = f()",
        "if os.getenv('A'): import numpy",
        "import numpy; numpy.random.seed(1)",
        "from absl import flags; flags.DEFINE_string('a', '', '')",
        "from random import *",
        "def f(): f()\nf()",
        "print.__self__.exec('')",
        "def (",
    ],
)
def test_what_is_not_known_to_be_harmless_means_cold(before):
    with pytest.raises(preamble.MustStartCold):
        steps(f"import os\n{before}\nimport tensorflow\n")


def test_a_module_of_the_project_is_read_even_if_it_has_a_librarys_name():
    Path("numpy.py").write_text("import random\nrandom.seed(1)")

    with pytest.raises(preamble.MustStartCold, match=r"numpy.py:2: it uses random.seed"):
        steps("import numpy\nimport tensorflow\n")


def test_a_package_that_is_run_as_a_module_is_read_with_its_init():
    preambles.write(".", {"app/__init__.py": "import numpy", "app/__main__.py": "from . import fit"})
    preambles.write(".", {"app/fit.py": "import keras"})

    assert steps_of("-m", "app") == [Import("numpy"), Import("keras")]
    assert imports_framework(plan(module="app"), Program(MODULE, "app"))


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbfimport keras\r\n", b"# coding: latin-1\n'\xe9'\nimport keras"])
def test_a_script_is_decoded_as_python_would(saved):
    Path("train.py").write_bytes(saved)

    assert steps_of("train.py") == [Import("keras")]
    assert imports_framework(plan(script="train.py"), Program(SCRIPT, "train.py"))


@pytest.mark.parametrize(
    "path",
    [*EXAMPLES, ROOT / "src/tfrun/cli/templates/train_tensorflow.py.txt", ROOT / "src/tfrun/payload/stock_ps.py"],
    ids=lambda path: path.name,
)
def test_the_scripts_that_come_with_tfrun_start_warm(path):
    modules = [module for framework in FRAMEWORKS.values() for module in framework.modules]
    assert preamble.recipe_of([str(path)], os.getcwd(), modules).steps[-1].module.partition(".")[0] in modules


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("/env/bin/python3.11 train.py -m x", "/env/bin/python3.11 train.py"),
        ("python -u -m pkg.train a", "python -u -m pkg.train"),
        ("python -O train.py", None),
        ("python -m", None),
        ("bash train.sh", None),
    ],
)
def test_only_a_plain_python_command_can_be_forked(command, program):
    assert fork_server.program_of(command.split()) == (program and program.split())


def test_a_small_memory_limit_or_a_random_hash_seed_means_cold(monkeypatch):
    def may(memory_bytes=None, **env):
        return fork_server.may_start_warm({"warm": True, "memory_bytes": memory_bytes}, ["python", "train.py"], env)

    monkeypatch.setattr(fork_server.sys, "platform", "linux")
    assert (may(), may(CUDA_VISIBLE_DEVICES="0"), may(2**30), may(2**31)) == (True, True, False, True)
    assert not may(PYTHONHASHSEED="random")


@pytest.mark.parametrize(("opens", "printed"), [(False, "may fork"), (True, "a fork would not carry on")])
def test_an_import_that_opens_a_gpu_means_cold(opens, printed):
    """A file stands in for the device."""
    write("nvidiactl")
    write("framework.py", "device = open('nvidiactl')" if opens else "open('nvidiactl').close()")
    program = """
import os
from tfrun.payload.hook._tfrun_hook import early_import, preamble
early_import._GPU_DEVICES, out = (os.path.abspath("nvidia"),), os.dup(1)
try:
    early_import.follow(preamble.Recipe([preamble.Import("framework")], []), [], "framework", [], ".")
    os.write(out, b"may fork")
except RuntimeError as error:
    os.write(out, str(error).encode())
"""
    assert printed in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
