"""Which scripts and commands may start warm."""

from pathlib import Path

import pytest

from tfrun.backends.local.first_import import recipe_of
from tfrun.core.job import SCRIPT, Program
from tfrun.runtime import warm


def recipe(source):
    Path("train.py").write_text(source)
    return recipe_of(Program(SCRIPT, "train.py"), ".")


def test_fixed_variables_before_the_import_are_part_of_the_recipe():
    found = recipe(
        '"""Doc."""\nimport os, numpy\nos.environ["A"] = "1"\nos.environ.setdefault("B", "2")\n'
        'from tensorflow.keras import layers\nos.environ["C"] = "3"\n'
    )

    assert found == {"variables": {"A": "1"}, "defaults": {"B": "2"}, "folders": [str(Path.cwd())]}


@pytest.mark.parametrize(
    "before",
    ["import settings", "import torch", "from . import x", "os.environ['A'] = f()", "print()", "if x:\n import os"],
)
def test_anything_else_before_the_import_leaves_the_first_start_cold(before):
    assert recipe(f"import os\n{before}\nimport tensorflow\n") is None


def test_a_harmless_name_is_not_harmless_when_the_project_has_that_module():
    Path("numpy.py").touch()

    assert recipe("import numpy\nimport tensorflow\n") is None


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
    assert warm.program_of(command.split()) == (program and program.split())


def test_a_gpu_in_sight_or_a_small_memory_limit_means_cold(monkeypatch):
    def may(memory_bytes=None, **env):
        return warm.may_start_warm({"warm": True, "memory_bytes": memory_bytes}, ["python", "train.py"], env)

    monkeypatch.setattr(warm.sys, "platform", "linux")
    monkeypatch.setattr(warm, "_GPU_DEVICES", ["/dev/null"])
    assert (may(), may(CUDA_VISIBLE_DEVICES="0"), may(CUDA_VISIBLE_DEVICES="")) == (False, False, True)
    assert (may(2**30, CUDA_VISIBLE_DEVICES=""), may(2**31, CUDA_VISIBLE_DEVICES="")) == (False, True)
