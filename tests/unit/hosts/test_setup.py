"""`--setup`, as bash runs it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.unit.files import write
from tfrun.backends.remote import drafting
from tfrun.backends.remote.host import layout


def variables_after(setup, **env):
    """Those that tfrun's runtime would have."""
    write(layout.START_SCRIPT, drafting.start_script())
    write(f"{layout.LINKS_DIR}/{layout.RUNTIME_LINK}", "import os, sys; print(*sys.argv[1:], *os.environ, sep='\\n')")
    command = ["bash", "-c", drafting.after_setup(setup, "first word", folder=os.getcwd())]
    first, *names = subprocess.check_output(command, env={"PATH": os.environ["PATH"], **env}, text=True).splitlines()
    assert first == "first word"
    return names


@pytest.mark.parametrize("setup", ["module load", "set -eu; module load"])
def test_an_exported_function_is_passed_on_for_the_next_allocation(setup):
    function = {"BASH_FUNC_module%%": "() { export LOADED=1; }"}
    assert {"LOADED", *function} <= set(variables_after(setup, **function))


def test_conda_activate_works_with_no_bashrc():
    conda = Path(write("conda", "#!/bin/sh\n[ $1 = shell.bash ] && echo 'conda() { export ACTIVE=1; }'"))
    conda.chmod(0o755)
    assert "ACTIVE" in variables_after("conda activate env", CONDA_EXE=str(conda.resolve()))
    assert "ACTIVE" in variables_after('PATH="$PWD:$PATH" && conda activate env')
