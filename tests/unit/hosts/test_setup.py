"""`--setup`, as bash runs it."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import tfrun
from tests.unit.cli.command import tfrun as cli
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


@pytest.mark.parametrize(
    ("setup", "code"),
    [("set -e\necho oops; false\ntrue", 1), ("echo oops; exit 0", 0), ("trap : EXIT; set -x; echo oops; (exit 3)", 3)],
)
def test_a_setup_that_fails_or_exits_stops_the_start(setup, code):
    write(layout.START_SCRIPT, "echo started")
    done = subprocess.run(["bash", "-c", drafting.after_setup(setup, folder=".")], capture_output=True, text=True)
    *printed, last = done.stderr.splitlines()

    assert (done.returncode, done.stdout, "oops" in printed) == (1, "", True)
    assert last.startswith(f"tfrun: --setup exited with code {code} on ")


def test_a_profile_may_change_the_folder():
    write(f"a run/{layout.START_SCRIPT}", "echo started")
    script = drafting.after_setup("true", folder="/", run_dir=os.path.abspath("a run"))
    assert subprocess.check_output(["bash", "-c", script], cwd="/", text=True) == "started\n"


def test_a_rerun_runs_setup_where_it_was_typed(slurm):
    slurm.submit(name="first", setup="source .venv/bin/activate")
    for earlier, name in (("first", "second"), ("second", "third")):
        done = cli("rerun", earlier, "-d", "--name", name)
        assert done.returncode == 0, done.stderr
        assert shlex.join(["cd", os.getcwd()]) in slurm.script_of(tfrun.get(name)).splitlines()
