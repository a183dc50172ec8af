"""`--hold`: the next job takes the last one's machines and imports, and cannot tell."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tfrun
from tests.conformance.jobs import ends, texts, wait_for_line, wait_until
from tests.local.commands import cli, cli_json

pytestmark = pytest.mark.holds

# A stand-in for the framework, which tells the process that imported it.
FRAMEWORK = "import os\nIMPORTED_BY, VERSION = [os.uname().nodename, os.getpid()], {}\n"
SCRIPT = """\
import json, os, sys
import tensorflow, shapes

seen = {"job": os.environ["TFRUN_JOB"], "sides": shapes.SIDES, "version": tensorflow.VERSION, "args": sys.argv[1:]}
seen.update(files=sorted(name for name in os.listdir() if name.endswith(".py")), mark=getattr(tensorflow, "mark", None))
seen.update(outputs=os.listdir(os.environ["TFRUN_OUTPUT_DIR"]), own=os.environ.get("OWN"))
machine = os.environ.get("SLURM_JOB_ID") or os.environ.get("CONTAINER_ID") or os.uname().nodename
print(json.dumps([tensorflow.IMPORTED_BY, machine, seen]))
tensorflow.mark = "left by an earlier job"
open(os.path.join(os.environ["TFRUN_OUTPUT_DIR"], "model"), "w").close()
"""


class Project:
    def __init__(self, jobs, backend, tmp_path):
        self._jobs, self._mark = jobs, os.urandom(8).hex()
        # Pods see no folder of this machine but a claim's.
        self._in_pods = backend.name == "kubernetes"
        self.site, self._site_there = (backend.store, "/tfrun/store") if self._in_pods else (tmp_path, tmp_path)
        Path("train.py").write_text(SCRIPT)
        Path("shapes.py").write_text("SIDES = 3")
        (self.site / "tensorflow.py").write_text(FRAMEWORK.format(1))

    def submit(self, env=(), **options):
        env = {"PYTHONPATH": self._site_there, "MARK": self._mark, **dict(env)}
        own = {"script": "train.py", "workers": 1, "hold": "2m", "shared_outputs": self._in_pods}
        return self._jobs.submit(**{**own, "env": env, **options})

    def run(self, **options):
        self.last = job = self.submit(**options)
        ends(job, "Succeeded")
        (line,) = texts(job, "worker-0")
        importer, machine, seen = json.loads(line)
        assert (seen.pop("job"), seen.pop("mark")) == (job.name, None)
        # Another worker's.
        assert seen.pop("outputs") in ([], ["model"] * (options.get("workers", 1) > 1))
        return importer, machine, seen

    def processes(self):
        found = psutil.process_iter(["environ", "status"])
        return [each.pid for each in found if (each.info["environ"] or {}).get("MARK") == self._mark]


@pytest.fixture
def project(jobs, backend, tmp_path):
    yield Project(jobs, backend, tmp_path)
    cli("release")


def test_an_edit_runs_on_the_held_import_with_nothing_of_the_last_job(project):
    run = project.run
    Path("old.py").touch()
    importer, machine, _ = run(args=["a"])
    Path("shapes.py").write_text("SIDES = 44")
    expected = {
        "sides": 44,
        "version": 1,
        "args": ["b", "c"],
        "files": ["old.py", "shapes.py", "train.py"],
        "own": None,
    }
    assert run(args=["b", "c"]) == (importer, machine, expected)
    assert {name: code for name, code in project.last.open().code().items() if name != "train.py"} == {
        "old.py": b"",
        "shapes.py": b"SIDES = 44",
    }
    os.remove("old.py")
    assert run(args=["b", "c"]) == (importer, machine, {**expected, "files": ["shapes.py", "train.py"]})

    with_variable = run(env={"OWN": "set"})
    assert (with_variable[1], with_variable[2]["own"], run()[2]["own"]) == (machine, "set", None)


@pytest.mark.thorough("kubernetes", "yarn")
def test_a_framework_that_was_upgraded_or_is_shadowed_is_imported_anew(project):
    machine = project.run()[1]
    (project.site / "tensorflow.py").write_text(FRAMEWORK.format(22))
    upgraded = project.run()
    assert (upgraded[1], upgraded[2]["version"], project.run()[0]) == (machine, 22, upgraded[0])
    Path("tensorflow.py").write_text(FRAMEWORK.format(333))
    assert project.run()[2]["version"] == 333


@pytest.mark.on_clusters
def test_a_cancelled_job_that_made_a_mess_leaves_none_of_it(project):
    mess = "import os, time\nopen('shapes.py', 'w').write('SIDES = 9')\nopen('new.py', 'w')\nos.remove('train.py')\n"
    Path("mess.py").write_text(f"{mess}print('made', os.uname().nodename, flush=True)\ntime.sleep(600)")
    machine = project.run()[1]
    job = project.submit(script="mess.py")
    wait_for_line(job, "made", "worker-0")
    assert job.cancel().state == "Cancelled"
    job.delete()

    _, again, seen = project.run()
    assert (again, seen["sides"], seen["files"]) == (machine, 3, ["mess.py", "shapes.py", "train.py"])


def test_a_hold_is_shown_and_ends_by_itself_by_release_or_by_another_shape(project, jobs):
    project.run()
    assert project.processes()
    name = project.last.name
    (last,) = (each for each in cli_json("status") if each["name"] == name)
    assert 60 < last["hold"]["left_s"] <= 120 and f"{name}  " in cli("status").stdout.partition("HELD BY")[2]
    assert cli_json("release") == {"released": [name]}
    wait_until(project.processes, lambda left: not left)
    jobs.assert_nothing_left(project.last)

    project.run()
    earlier = project.last
    project.run(workers=2, hold="3s")
    wait_until(project.processes, lambda left: not left)
    wait_until(lambda: cli_json("status"), lambda listed: not any("hold" in each for each in listed))
    for job in (earlier, project.last):
        jobs.assert_nothing_left(tfrun.get(job.name))


@pytest.mark.thorough("kubernetes", "yarn")
def test_a_warm_job_keeps_its_files_and_goes_on_when_its_hold_is_released(project):
    importer = project.run()[0]
    waits = "print('waits', flush=True)\nwhile not os.path.exists(os.environ['PYTHONPATH'] + '/go'): time.sleep(0.1)\n"
    Path("train.py").write_text(f"import os, time, tensorflow\n{waits}{SCRIPT}")
    job = project.submit()
    wait_for_line(job, "waits", "worker-0")
    cli("release")
    # What clears a hold away looks once a second.
    time.sleep(2.5)
    (project.site / "go").touch()

    ends(job, "Succeeded")
    assert json.loads(texts(job)[-1])[0] == importer


@pytest.mark.thorough("kubernetes", "yarn")
def test_a_run_straight_after_a_release_and_two_at_once_all_succeed(project):
    project.run()
    cli("release")
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: project.submit(), range(2)))
    for job in both:
        ends(job, "Succeeded")


@pytest.mark.thorough
def test_a_job_goes_on_when_its_hold_is_released_and_through_faults(project, jobs, backend):
    project.run()
    job = jobs.start(
        "print('started'); hold()", workers=1, hold="2m", shared_outputs=backend.name == "kubernetes", lost_timeout="2m"
    )
    wait_for_line(job, "holding", "worker-0")
    backend.kill_supervisor(job)
    assert cli_json("release") == {"released": [job.name]}
    jobs.go(job, "worker-0")

    ends(job, "Succeeded")
    assert texts(job).count("started") == 1
    jobs.assert_nothing_left(job)
