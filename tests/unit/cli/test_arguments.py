import json

import pytest

from tests.unit.cli.command import dry_run, left_behind, tfrun
from tests.unit.files import write

pytestmark = pytest.mark.usefixtures("script")

AWKWARD = ["--help", "-w", "9", "--", "", "a b", "-o", "json", "$HOME", "*", "--lr=0.1", "é"]


@pytest.mark.parametrize(
    ("ours", "program"),
    [
        (["-w", "1", "train.py"], ["train.py"]),
        (["-dw1", "--name=train.py", "train.py"], ["train.py"]),
        (["--workers", "1", "-m", "app.main"], ["-m", "app.main"]),
        (["-w1", "-mapp.main"], ["-m", "app.main"]),
        (["-w", "1", "--", "echo"], ["echo"]),
    ],
)
def test_all_that_follows_the_program_reaches_it_untouched(ours, program):
    tasks, _ = dry_run(*ours, *AWKWARD)
    assert list(tasks) == ["worker-0"]
    assert tasks["worker-0"]["command"][-len(program + AWKWARD) :] == program + AWKWARD


def test_option_of_ours_after_the_script_earns_a_hint():
    tasks, said = dry_run("train.py", "--workers=4")
    assert len(tasks) == 2
    assert said.splitlines()[0] == (
        "warning: --workers comes after the script, so the script gets it. If it is for tfrun, put it before."
    )


def test_a_flag_that_the_script_has_too_earns_no_hint():
    write("own.py", "parser.add_argument('-b', '--batch-size')")

    assert "after the script" not in dry_run("own.py", "-b", "8")[1]
    assert "warning: -w comes after the script" in dry_run("own.py", "-b", "8", "-w", "2")[1]


def test_dry_run_says_what_would_start_and_creates_nothing():
    done = tfrun("run", "--dry-run", "--name", "a", "--chief", "--ps", "1", "--memory", "ps=2Gi", "train.py", "--lr=1")
    assert done.stderr == (
        "Would start a on this machine: TensorFlow, 1 chief, 2 workers, 1 ps (2 GiB), CPU only. Nothing was started.\n"
    )
    assert left_behind() == []


def test_job_file_can_come_from_stdin_with_the_script_after_it():
    tasks, _ = dry_run("-f", "-", "train.py", "x", stdin="workers: 1\nmodule: other\nargs: [y]\n")
    assert [task["command"][-2:] for task in tasks.values()] == [["train.py", "x"]]


def test_no_form_turns_off_a_switch_of_the_project():
    write("tfrun.yaml", "script: train.py\nchief: true\nworkers: 1")
    assert list(dry_run("--no-chief")[0]) == ["worker-0"]


def test_dry_run_masks_secrets():
    write("a.env", "FROM_FILE=hunter2")
    secrets = ["-e", "TYPED=hunter2", "-e", "OWN", "--env-file", "a.env", "--pip", "git+https://me:hunter2@git.test/a"]
    done = tfrun("--dry-run", *secrets, "--pip-index", "https://me:hunter2@index.test", "train.py", OWN="hunter2")
    assert {"TYPED", "OWN", "FROM_FILE"} <= json.loads(done.stdout)["tasks"][0]["env"].keys()
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(("file_last", "device"), [(True, "7"), (False, "3")])
def test_env_flags_and_files_take_effect_in_the_order_typed(file_last, device):
    # The one variable whose value a dry run shows.
    write("a.env", "CUDA_VISIBLE_DEVICES=7")
    flag, file = ["-e", "CUDA_VISIBLE_DEVICES=3"], ["--env-file", "a.env"]
    tasks, _ = dry_run("-w1", *flag, *file, *([] if file_last else flag), "train.py")
    assert tasks["worker-0"]["env"]["CUDA_VISIBLE_DEVICES"] == device
