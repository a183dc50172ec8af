"""`--hold`: the next job takes the last one's machines and imports, and cannot tell."""

import json
import os
from pathlib import Path

import psutil
import pytest

import tfrun
from tests.conformance.jobs import ends, texts, wait_until
from tests.local.commands import cli, cli_json

pytestmark = pytest.mark.holds

# A stand-in for the framework, which tells the process that imported it.
FRAMEWORK = "import os\nIMPORTED_BY, VERSION = os.getpid(), {}\n"
SCRIPT = """\
import json, os, sys
import tensorflow, shapes

seen = {"job": os.environ["TFRUN_JOB"], "sides": shapes.SIDES, "version": tensorflow.VERSION, "args": sys.argv[1:]}
seen.update(files=sorted(name for name in os.listdir() if name.endswith(".py")), mark=getattr(tensorflow, "mark", None))
seen.update(outputs=os.listdir(os.environ["TFRUN_OUTPUT_DIR"]), own=os.environ.get("OWN"))
print(json.dumps([tensorflow.IMPORTED_BY, os.environ.get("SLURM_JOB_ID"), seen]))
tensorflow.mark = "left by an earlier job"
open(os.path.join(os.environ["TFRUN_OUTPUT_DIR"], "model"), "w").close()
"""


@pytest.fixture
def run(jobs, backend, tmp_path):
    Path("train.py").write_text(SCRIPT)
    Path("shapes.py").write_text("SIDES = 3")
    (tmp_path / "tensorflow.py").write_text(FRAMEWORK.format(1))

    def run(env=(), **options):
        env = {"PYTHONPATH": tmp_path, **dict(env)}
        job = jobs.submit(**{"script": "train.py", "workers": 1, "hold": "2m", "env": env, **options})
        ends(job, "Succeeded")
        (line,) = texts(job, "worker-0")
        importer, allocation, seen = json.loads(line)
        assert seen.pop("job") == job.name and (seen.pop("outputs"), seen.pop("mark")) in (
            ([], None),
            (["model"], None),
        )
        return importer, allocation, seen

    yield run
    cli("release")


def test_an_edit_runs_on_the_held_import_with_nothing_of_the_last_job(run, tmp_path):
    Path("old.py").touch()
    importer, allocation, _ = run(args=["a"])
    Path("shapes.py").write_text("SIDES = 44")
    os.remove("old.py")
    expected = {"sides": 44, "version": 1, "args": ["b", "c"], "files": ["shapes.py", "train.py"], "own": None}
    assert run(args=["b", "c"]) == (importer, allocation, expected)

    with_variable = run(env={"OWN": "set"})
    assert (with_variable[1], with_variable[2]["own"], run()[2]["own"]) == (allocation, "set", None)
    (tmp_path / "tensorflow.py").write_text(FRAMEWORK.format(22))
    upgraded = run()
    assert (upgraded[1], upgraded[2]["version"], run()[0]) == (allocation, 22, upgraded[0])
    Path("tensorflow.py").write_text(FRAMEWORK.format(333))
    assert run()[2]["version"] == 333


def test_a_hold_is_shown_and_ends_by_itself_by_release_or_by_another_shape(run, jobs):
    importer, _, _ = run()
    (last,) = cli_json("status")
    assert 100 < last["hold"]["left_s"] <= 120 and f"{last['name']}  " in cli("status").stdout.partition("HELD BY")[2]
    assert cli_json("release") == {"released": [last["name"]]}
    wait_until(lambda: not psutil.pid_exists(importer))
    jobs.assert_nothing_left(tfrun.get(last["name"]))

    importer, _, _ = run()
    other, _, _ = run(workers=2, hold="3s")
    wait_until(lambda: not (psutil.pid_exists(importer) or psutil.pid_exists(other)))
    wait_until(lambda: cli_json("status"), lambda listed: not any("hold" in each for each in listed))
    for job in tfrun.jobs():
        jobs.assert_nothing_left(tfrun.get(job.name))
