"""The containers' code runs on the oldest Python that can be shipped."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import py4j

from tests.local.test_python38 import python38  # noqa: F401 - a fixture
from tfrun.backends.yarn.pythons import runtime_archive


def test_the_runtimes_archive_has_all_that_the_master_and_the_agent_import(python38):  # noqa: F811
    Path("runtime.zip").write_bytes(runtime_archive())
    with zipfile.ZipFile("runtime.zip") as archive:
        archive.extractall("runtime")
    shutil.copytree(Path(py4j.__file__).parent, "runtime/py4j")
    code = "from tfrun.backends.yarn.container import agent, master; print(agent.__file__)"

    done = subprocess.run([python38, "-E", "-S", "-c", code], cwd="runtime", capture_output=True, text=True)

    assert done.stderr == ""
    assert done.stdout.endswith("runtime/tfrun/backends/yarn/container/agent.py\n")
