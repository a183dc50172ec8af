"""A local job runs the code that was submitted, at a restart and in `rerun`, and stays in the user's folder."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import wait_until, write_script
from tests.local.commands import cli, detached
from tests.local.test_python38 import python38  # noqa: F401
from tests.unit.packing.test_shipping import content
from tfrun.backends import home
from tfrun.backends.kubernetes.supervised import shipping
from tfrun.client.rerunning import _before_arguments, plan_again

PAUSE = """
def pause():
    open("paused-" + os.environ["TFRUN_TASK"], "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
"""
TRAIN = f"""
import json, multiprocessing, os, pathlib, shutil, subprocess, sys, time
import settings, gone.inner
{PAUSE}
def in_child():
    return VERSION, settings.RATE

VERSION = "old"
if __name__ == "__main__":
    here, task = pathlib.Path(__file__).parent, os.environ["TFRUN_TASK"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        child = pool.apply(in_child)
    seen = [VERSION, settings.RATE, gone.inner.NAME, *child, open("conf/a.yaml").read(), here.samefile(os.getcwd())]
    seen += [(here / "gone.toml").exists() and (here / "gone.toml").read_text(), json.load(open(task + ".json"))]
    print(json.dumps([*seen, os.path.exists(here / "ckpt" / task), *sys.argv[1:]]))
    pathlib.Path(task + ".new").write_text("7")
    os.replace(task + ".new", task + ".json")
    os.makedirs(here / "ckpt" / task, exist_ok=True)
    if not os.path.exists("go"):
        pause()
        os.kill(os.getpid(), 9)
    shutil.rmtree(here / "ckpt" / task)
    pathlib.Path("model-" + os.environ["TFRUN_JOB"]).write_text("weights")
"""


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def edited_while_paused(job, files, tasks=1):
    wait_until(
        lambda: (list(Path().glob("paused-*")), job.status()), lambda seen: len(seen[0]) == tasks or seen[1].ended
    )
    make({**files, "go": ""})
    assert job.wait().state == "Succeeded", cli("logs", job.name).stdout
    shown = cli("attach", job.name)
    return shown.stdout + shown.stderr


def printed(job, attempt):
    return [json.loads(line.text) for line in job.logs() if line.attempt == attempt and line.text.startswith("[")]


def test_edits_reach_neither_a_restart_nor_a_rerun_and_the_jobs_own_files_stay_its_own(python38):  # noqa: F811
    make({"train.py": TRAIN, "settings.py": "RATE = 1", "conf/a.yaml": "a: 1", "gone.toml": "b = 1"})
    make({"gone/__init__.py": "", "gone/inner.py": "NAME = 'inner'", "worker-0.json": "0", "worker-1.json": "0"})
    job = detached("-w", "2", "--python", python38, "--name", "first", "train.py", "--lr=1")
    wait_until(lambda: list(Path().glob("paused-*")), lambda paused: len(paused) == 2)
    shutil.rmtree("gone")
    os.unlink("gone.toml")
    edits = {"train.py": "not Python", "settings.py": "RATE = 1000", "conf/a.yaml": "a: 2"}
    told = edited_while_paused(job, edits, tasks=2)

    code = ["old", 1, "inner", "old", 1, "a: 1", True, "b = 1"]
    assert printed(job, 1) == [[*code, 0, False, "--lr=1"]] * 2
    assert printed(job, 2) == [[*code, 7, True, "--lr=1"]] * 2
    assert "so this attempt runs the copy saved then" in told and "worker-0.json" not in told
    assert len(job.status().notices) == 1
    copy = Path(home.job_dir("first"), "code")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (copy, *copy.rglob("*"))} == {0o600, 0o700}

    os.unlink("train.py")
    cli("rerun", "first", "--name", "second", "--", "--lr=2", "-w")
    cli("delete", "first")
    cli("rerun", "second", "--name", "third", "--")
    assert printed(tfrun.get("second"), 1) == [[*code, 7, False, "--lr=2", "-w"]] * 2
    assert printed(tfrun.get("third"), 1) == [[*code, 7, False]] * 2
    cli("delete", "second")
    assert sorted(path.name for path in Path().glob("model-*")) == ["model-first", "model-second", "model-third"]
    assert Path("settings.py").read_text() == "RATE = 1000"


def test_an_edited_shell_script_and_the_module_that_it_runs_are_run_as_they_were():
    task = f"import os, sys, time\n{PAUSE}\nprint('old', *sys.argv[1:], open('round.txt').read())\n"
    task += "os.path.exists('go') or (pause(), os.kill(0, 9))"
    launcher = (
        'set -u; cd "$(dirname "${BASH_SOURCE[0]}")/.."; echo $TFRUN_ATTEMPT > round.txt; python -m app.task sh "$@"'
    )
    make({"bin/run.sh": launcher, "app/task.py": task, "round.txt": "0", "a.yaml": "1"})
    job = detached("-w", "1", "--", "bash", "-e", "bin/run.sh", "one")
    told = edited_while_paused(job, {"bin/run.sh": "exit 3", "app/task.py": "print('new')", "a.yaml": "2"})

    assert "old sh one 2" in told and "Any other program reads a.yaml as it is now" in told
    assert "old sh two 1" in cli("rerun", job.name, "--", "two").stdout


def test_a_module_edited_before_its_import_is_the_submitted_one_but_a_polled_file_is_live():
    script = f"import importlib, os, time\n{PAUSE}\npause()\nimport late\nfirst = late.N\n"
    script += "print('got', first, importlib.reload(late).N, open('control.yaml').read())"
    make({"train.py": script, "late.py": "N = 1", "control.yaml": "run"})
    told = edited_while_paused(detached("-w", "1", "train.py"), {"late.py": "N = 22", "control.yaml": "stop"})

    assert "got 1 22 stop" in told and "late.py changed after the job was submitted" in told


def test_a_rerun_whose_project_is_gone_saves_what_it_makes_to_the_outputs(monkeypatch, tmp_path):
    make(
        {"train.py": "import os; open('model.keras', 'w').write(os.environ['TFRUN_JOB']); 'FAIL' in os.environ and 1/0"}
    )
    cli("-w", "2", "--name", "first", "train.py")
    project = os.getcwd()
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)

    cli("rerun", "first", "--name", "second")
    assert (tfrun.get("second").fetch() / "workdir/worker-0/model.keras").read_text() == "second"
    cli("rerun", "second", "--name", "third", "-e", "FAIL=1", code=1)
    cli("delete", "second")
    assert (tfrun.get("third").fetch() / "workdir/worker-0/model.keras").read_text() == "third"


def test_a_rerun_on_a_cluster_sends_the_saved_code_with_the_rest_of_the_project():
    make({"t.py": "import lib.a", "lib/a.py": "", "lib/table.csv": "1", "vars.conf": "A=1", "data/x": "1"})
    cli("-w", "1", "--name", "job", "--env-file", "vars.conf", "t.py")
    make({"lib/a.py": "edited", ".gitignore": "data/"})

    with plan_again(tfrun.get("job"), [("backend", "k8s")], current_code=False) as plan:
        sent = content(shipping.prepare(plan))
    assert sent == {"t.py": b"import lib.a", "lib/a.py": b"", "lib/table.csv": b"1", ".gitignore": b"data/"}


def test_a_rerun_says_which_variables_and_outputs_it_takes_from_the_past(monkeypatch):
    make({"t.py": ""})
    monkeypatch.setenv("KEY", "old-secret")
    cli("-w", "1", "--name", "base", "t.py")
    cli("-w", "1", "--name", "job", "-e", "KEY", "--resume", "base", "t.py")

    def again(*flags, code=0):
        return cli("rerun", "job", "--dry-run", *flags, code=code).stderr

    assert "starts from the outputs of base" in (told := again()) and "KEY" not in told
    monkeypatch.setenv("KEY", "new-secret")
    assert "add -e KEY" in (told := again()) and "secret" not in told
    assert "KEY" not in again("-e", "KEY")
    cli("delete", "base")
    assert "base, which is gone" in again(code=2)
    cli("-w", "1", "--name", "base", "t.py")
    assert "replaced by another job" in again(code=2)
    assert "base" not in again("--no-resume") + again("--resume", "job")


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("python -u train.py --lr 1", "-u train.py"),
        ("python3.12 -m app.task --config a.py", "-m app.task"),
        ("uv run python train.py 1", "run python train.py"),
        ("bash -ec $@", "-ec $@ bash"),
        ("sh -c ${1} name 1", "-c ${1} name"),
        ("bash -e launch 1", "-e launch"),
        ("./run.sh conf.py", ""),
        ("trainer -c 1", ""),
        ("trainer --lang python --lr 1", ""),
    ],
)
def test_new_arguments_leave_the_words_that_name_a_commands_code(command, kept):
    first, *rest = command.split()
    assert _before_arguments(first, rest) == kept.split()


APPENDS = """
import json, sys
seen = json.load(open("seen.json")) + [sys.argv[1]]
json.dump(seen, open("seen.json", "w"))
"""


def test_what_other_jobs_added_to_a_file_is_kept_by_later_trials_and_by_rerun():
    make({"train.py": APPENDS, "seen.json": "[]"})
    cli("--name", "early", "-w", "1", "train.py", code=1)
    cli("sweep", "-w", "1", "--grid", "k=a,b,c", "train.py", "{k}")
    cli("rerun", "early", "--", "d")
    assert json.loads(Path("seen.json").read_text()) == ["a", "b", "c", "d"]


def test_settings_that_another_job_has_only_written_are_still_the_saved_ones_in_rerun():
    make({"train.py": "print(open('a.json').read())", "a.json": "1", "model/a.json": "2"})
    make({"tune.py": "text = open('model/a.json').read(); open('a.json', 'w+').write(text)"})
    cli("--name", "first", "-w", "1", "train.py")
    cli("-w", "1", "tune.py")
    assert cli("rerun", "first").stdout.split()[-1] == "1"


def test_rerun_says_that_an_edited_env_file_is_not_read_again():
    make({"train.py": "import os; print(os.environ['X'])", "v.env": "X=old"})
    cli("--name", "a", "-w", "1", "--env-file", "v.env", "train.py")
    make({"v.env": "X=new"})
    kept, read = (cli("rerun", "a", "--current-code", *more) for more in ([], ["--env-file", "v.env"]))

    assert kept.stdout.split()[-1] == "old" and "To read it again, add --env-file v.env" in kept.stderr
    assert read.stdout.split()[-1] == "new" and "warning" not in read.stderr


def test_new_arguments_reach_a_wrapped_python_and_are_refused_for_a_shells_text():
    assert _before_arguments("env", ["A=1", "python", "-m", "tr", "1"]) == ["A=1", "python", "-m", "tr"]
    cli("--name", "a", "-w", "1", "--", "sh", "-c", "echo 1")
    assert "those after -- would be lost" in cli("rerun", "a", "--", "2", code=2).stderr


def test_a_fetched_folder_resumes_whole_though_the_script_wrote_a_run_id():
    make({"got/run-id": "7", "got/model": "", "got/outputs/a.csv": ""})
    make({"train.py": "import os; print(*sorted(os.listdir(os.environ['TFRUN_OUTPUT_DIR'])))"})
    assert cli("--resume", "./got", "-w", "1", "train.py").stdout.split()[-3:] == ["model", "outputs", "run-id"]


def test_a_finalizer_may_still_open_a_file_as_python_exits():
    source = """
import os, sys
class Late:
    def __del__(self, open=open, write=os.write):
        open("a.json", "rb").close(), open("a.json", "ab").close()
        write(1, b"closed")
late, sys.excepthook = Late(), lambda *error: None
"""
    make({"train.py": source, "a.json": ""})
    assert cli("-w", "1", "train.py").stdout.split()[-1] == "closed"


def test_a_rerun_resumes_from_the_same_folder_wherever_it_is_typed(backend, monkeypatch):
    def started_from(name, *args):
        cli("rerun", *args, "--name", name)
        return [line.text for line in tfrun.get(name).logs()]

    for folder in ("saved", "other/saved"):
        Path(folder).mkdir(parents=True)
        Path(folder, "model").write_text(folder)
    cli("--name", "a", "-w", "1", "--resume", "saved", write_script("print((OUTPUTS / 'model').read_text())"))

    monkeypatch.chdir("other")
    assert started_from("b", "a") == ["saved"]
    assert started_from("c", "a", "--resume", "saved") == started_from("d", "c") == ["other/saved"]
