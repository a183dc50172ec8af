import json

import pytest

from tests.unit.cli.command import left_behind, tfrun
from tests.unit.files import write

pytestmark = pytest.mark.usefixtures("script")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("trian.py", "trian.py: no such script. Did you mean train.py?"),
        ("broken.py", "broken.py:1: SyntaxError: expected ':'. Mend that line and run again.\n    if x"),
        ("-f job.yaml", "job.yaml:2: wrokers: no such key. Did you mean workers?"),
        ("-w 0 train.py", "the job has no worker and no chief, so nothing would train. Use -w 1, or add --chief."),
        ("--memory 4x train.py", "--memory: '4x' is not a size. Write it like 512Mi, 4Gi or 4G."),
        (
            "--env-file a.env train.py",
            "a.env:2: this line is not NAME=value. Write it so, or start it with # to make it a comment.",
        ),
        ("run", "nothing to run. Name a script, as in `tfrun train.py`, or set `script:` in the job file."),
        ("run --", "command: it is empty. Name a program to run."),
        ("-- no-such", "no-such: no such command, or it is not executable. Check its name and the PATH."),
        ("--stock-ps train.py", "--stock-ps: the job has no ps tasks. Add --ps 1."),
        ("-r none.txt train.py", "--requirements: none.txt does not exist. Check the path."),
        *(
            (line, f"{line.split()[0]} is neither a verb nor a script in this folder. Did you mean {verb}?")
            for line, verb in (("ls", "status"), ("list", "status"), ("stop job", "cancel"), ("rm -f job", "delete"))
        ),
        ("train", "train is neither a verb nor a script in this folder. Did you mean train.py?"),
        ("stauts", "stauts is neither a verb nor a script in this folder. Did you mean status?"),
        ("-o text status", "the verb comes first: tfrun status -o text"),
    ],
)
def test_bad_input_exits_2_with_the_place_and_the_fix_and_leaves_nothing(line, error):
    write("broken.py", "if x\n    pass\n")
    write("job.yaml", "script: train.py\nwrokers: 2\n")
    write("a.env", "A=1\noops\n")
    done = tfrun(*line.split())
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"error: {error}\n")
    assert left_behind() == []


def test_all_bad_flags_are_reported_together():
    done = tfrun("-w", "two", "--timeout", "soon", "train.py")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["--workers", "--timeout"]


def test_misspelt_flag_is_matched():
    done = tfrun("--wrokers", "2", "train.py")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "--workers" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "-o json trian.py",
        "run --output=json --no-such-flag train.py",
        "--no-such-flag 2 -o json train.py",
        "-ojson -w",
        "status none -o json",
        "check -o json none.yaml",
    ],
)
def test_error_is_json_when_json_was_asked_for(line):
    done = tfrun(*line.split())
    assert done.returncode == 2
    assert json.loads(done.stdout) == {"error": {"message": done.stderr.removeprefix("error: ").rstrip()}}


def test_scripts_own_output_flag_does_not_ask_for_json():
    assert tfrun("trian.py", "-o", "json").stdout == ""


def test_bad_backend_variable_is_named():
    done = tfrun("train.py", TFRUN_BACKEND="mesos")
    assert (
        done.stderr
        == "error: TFRUN_BACKEND: 'mesos' is not known. Choose local or kubernetes or yarn or slurm or ssh.\n"
    )
