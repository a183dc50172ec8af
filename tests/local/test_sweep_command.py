"""What `sweep` and the verbs that take its name do, whatever the backend."""

import signal
import subprocess
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import wait_until, write_script
from tests.local.commands import Terminal, cli, cli_json
from tfrun.backends import home
from tfrun.cli import sweeps
from tfrun.client import starting, sweeping
from tfrun.config.plan import read_settings

pytestmark = pytest.mark.usefixtures("backend")

REPORTS = "import tfrun; tfrun.report(loss=int(sys.argv[1])); (OUTPUTS / 'model').write_text(sys.argv[1])"


def fetched_as_advised(*args):
    name = cli("sweep", "--name", "s", "-w", "1", *args, write_script(REPORTS), "{k}").stdout.split()[-1]
    cli("fetch", "--force", name, "got")
    return Path("got/model").read_text()


def test_the_fetch_that_a_table_advises_brings_its_best_and_the_last_best_given_stays():
    assert fetched_as_advised("--grid", "k=1,2") == "1"
    assert fetched_as_advised("--grid", "k=1,2", "--best", "max:loss") == "2"
    assert fetched_as_advised("--grid", "k=3", "--best", "max:loss") == "3"
    assert fetched_as_advised("--grid", "k=0") == "3"
    assert "the best by max:loss" in cli("fetch", "s").stdout


def test_a_best_that_is_given_with_no_new_trial_stays_until_another_is_given_or_the_sweep_is_deleted():
    def best(*args):
        sweep = cli_json("sweep", "--name", "s", "-w", "1", *args, write_script(REPORTS), "{k}")
        cli("fetch", "--force", "s", "got")
        assert cli_json("status", "s")["best"] == sweep["best"]
        assert Path("got/model").read_text() == sweep["trials"][0]["params"]["k"]
        return Path("got/model").read_text()

    assert best("--grid", "k=1,2", "--best", "min:loss") == "1"
    assert best("--grid", "k=1,2", "--best", "max:loss") == "2"
    assert best("--grid", "k=3") == "3"
    assert best("--grid", "k=0", "--best", "min:loss") == "0"
    assert best("--grid", "k=0", "--best", "max:loss") == "3"
    cli("delete", "s")
    assert best("--grid", "k=1,2") == "1"


def test_a_comment_in_the_job_file_does_not_make_it_another_sweep():
    settings = f"script: {write_script('pass')}\nargs: ['{{k}}']\nworkers: 1\n"
    for text in (settings, f"# tuned on Monday\n{settings}"):
        Path("tfrun.yaml").write_text(text)
        cli("sweep", "--grid", "k=1")
    assert len(tfrun.jobs()) == 1


def test_a_sweep_cannot_take_the_name_of_a_job():
    script = write_script("pass")
    cli("--name", "exp", "-w", "1", script)
    assert "a job is already named exp" in cli("sweep", "--name", "exp", "--grid", "k=1", script, "{k}", code=2).stderr
    assert len(tfrun.jobs()) == 1


def test_a_job_cannot_take_the_name_of_a_sweep():
    script = write_script("pass")
    cli("sweep", "--name", "exp", "--grid", "k=1", "-w", "1", script, "{k}")
    for how in ("fail", "attach", "replace"):
        assert "a sweep is already named exp" in cli("--name", "exp", "--if-exists", how, script, code=2).stderr
    assert len(tfrun.jobs()) == 1

    cli("delete", "exp")
    # This one only looks like a trial.
    cli("--name", "exp-202501", "-w", "1", script)
    cli("--name", "exp", "-w", "1", script)


def test_a_sweep_on_a_cluster_that_cannot_be_reached_does_not_pass_for_deleted(monkeypatch, tmp_path):
    (tmp_path / "ssh").write_text("#!/bin/sh\necho 'ssh: connect to host lab: Network is unreachable' >&2\nexit 255")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    home.remember("s-0a1b2c", "slurm", {"login": "lab"}, str(tmp_path))
    try:
        assert "the trials of s cannot all be listed" in cli("delete", "s", code=3).stderr
        assert "Nothing to delete" in cli("delete", "other").stdout
    finally:
        home.forget("s-0a1b2c", {"login": "lab"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_cancel_on_exit_cancels_every_trial(number):
    command = ["tfrun", "sweep", "--cancel-on-exit", "--name", "s", "--grid", "k=1,2", "-w", "1"]
    with subprocess.Popen([*command, write_script("hold()"), "{k}"]) as client:
        wait_until(lambda: sorted(job.state for job in tfrun.jobs()), ["Pending", "Running"].__eq__)
        client.send_signal(number)

    assert client.returncode == 130
    assert [trial["state"] for trial in cli_json("wait", "s", code=130)["trials"]] == ["Cancelled"] * 2


def test_another_grid_is_another_sweep_and_one_whose_trials_all_fail_exits_1():
    script = write_script("sys.exit(int(sys.argv[1]))")

    good = cli_json("sweep", "--grid", "code=0", "-w", "1", script, "{code}")
    bad = cli_json("sweep", "--grid", "code=3,4", "-w", "1", script, "{code}", code=1)

    assert (good["state"], good["best"], bad["state"], len(bad["trials"])) == ("Succeeded", None, "Failed", 2)
    assert "has no best trial" in cli("fetch", bad["name"], code=2).stderr
    assert "nothing takes the values of lr" in cli("sweep", "--grid", "lr=1", script, "{rate}", code=2).stderr
    assert len(tfrun.jobs()) == 3


def test_if_exists_is_about_the_sweep():
    def sweep(*flags, code=0):
        script = write_script("open('ran.log', 'a').write(sys.argv[1])")
        return cli("sweep", "--name", "s", "-w", "1", "--grid", "k=1", *flags, script, "{k}", code=code)

    sweep()
    # That of a file is meant for jobs.
    Path("tfrun.yaml").write_text("if_exists: replace")
    assert "add --if-exists replace" in sweep().stderr
    assert "a sweep is already named s" in sweep("--if-exists", "fail", code=2).stderr
    sweep("--if-exists", "replace")
    assert Path("ran.log").read_text() == "11"
    assert "s already has 1 trial.\n" in sweep("--if-exists", "replace", "-e", "OTHER=1").stderr
    assert "s is a sweep. Name one of its trials" in cli("logs", "s", code=2).stderr
    assert "--resume: s is a sweep" in cli("--resume", "s", "job.py", code=2).stderr
    with pytest.raises(tfrun.NoSuchJob, match="s is a sweep"):
        tfrun.get("s")


def test_another_projects_sweep_is_not_joined(monkeypatch, tmp_path):
    cli("sweep", "--name", "s", "-w", "1", "--grid", "k=1", write_script("pass"), "{k}")
    monkeypatch.chdir(tmp_path)
    said = cli("sweep", "--name", "s", "-w", "1", "--grid", "k=2", write_script("pass"), "{k}", code=2).stderr
    assert "a sweep of another project" in said and len(tfrun.jobs()) == 1


def test_a_trials_time_is_without_its_wait_for_the_others():
    script = write_script("time.sleep(float(sys.argv[1]))")
    table = cli("sweep", "--name", "s", "-w", "1", "--grid", "k=2.5,0", script, "{k}").stdout
    took = {row.split()[2]: float(row.split()[-1][:-1]) for row in table.splitlines() if " took " in row}
    (last,) = (job for job in tfrun.jobs() if job.params == {"k": "0"})
    assert took["0"] <= last.duration_s - 2
    assert f"time {took['0']:g}s " in " ".join(cli("compare", last.name, last.name).stdout.split())


def test_two_commands_at_once_start_each_trial_once():
    command = ["tfrun", "sweep", "-d", "--name", "s", "-w", "1", "--grid", "k=1,2,3", write_script("hold()"), "{k}"]
    clients = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    said = "".join(client.communicate()[1] for client in clients)

    assert said.count("Starting 3 trials") == said.count("s already has 3 trials") == 1 and "Replacing" not in said


def test_ctrl_c_cancels_only_the_trials_that_the_command_started():
    command = ["sweep", "--name", "s", "-w", "1", write_script("hold()"), "{k}"]
    cli(command[0], "-d", "--grid", "k=1", *command[1:])
    terminal = Terminal(command[0], "--grid", "k=1,2", *command[1:])
    terminal.wait_for("(k=1): Running")
    terminal.press_ctrl_c()

    assert "s goes on" in terminal.finish(130)
    assert {job.params["k"]: job.state for job in tfrun.jobs()} == {"1": "Running", "2": "Cancelled"}


def test_a_sweep_that_cannot_be_submitted_whole_says_what_goes_on():
    command = ["-d", "--name", "s", "-w", "1", "--store", "store", "--grid", "k=1,2", write_script("pass"), "{k}"]
    taken = Path("store", cli_json("sweep", "--dry-run", *command)["trials"][1]["name"])
    taken.mkdir(parents=True)
    (taken / "model").touch()

    said = cli("sweep", *command, code=2).stderr
    assert "Submitted only 1 of 2 trials, which will go on" in said and "already holds files" in said


def test_ctrl_c_during_the_submission_cancels_what_was_submitted():
    command = ["--name", "s", "-w", "1", "--grid", "k=1,2", write_script("hold()"), "{k}"]
    with home.name_lock(cli_json("sweep", "--dry-run", *command)["trials"][1]["name"]):
        terminal = Terminal("sweep", *command)
        wait_until(lambda: [job.state for job in tfrun.jobs()], ["Running"].__eq__)
        terminal.press_ctrl_c()
        assert "Submitted only 1 of 2 trials, now cancelled" in terminal.finish(130)

    cli("wait", "s", code=130)


@pytest.mark.parametrize(("deleted", "code"), [(1, 0), (2, 130)])
def test_following_outlives_a_deleted_trial_and_a_deleted_sweep_ends_it_as_a_deleted_job_does(
    monkeypatch, deleted, code
):
    script = write_script("sys.argv[1] == '2' and hold()" if deleted == 2 else "pass")
    cli("sweep", "-d", "--name", "s", "-w", "1", "--grid", "k=1,2", script, "{k}")
    trials = sweeping.find("s", {"backend": "local"})
    trials.handles[0].wait()
    look, doomed = trials.status, trials.handles[:deleted]

    def look_and_delete(known=()):
        found = look()
        while doomed:
            doomed.pop().delete()
        return found

    monkeypatch.setattr(trials, "status", look_and_delete)
    assert sweeps.follow(trials, as_json=False) == code


def test_an_edit_during_the_submission_reaches_no_trial():
    Path("model.py").write_text("print('as submitted')")
    command = ["--name", "s", "-w", "1", "--grid", "k=1,2", write_script("import model"), "{k}"]
    with home.name_lock(cli_json("sweep", "--dry-run", *command)["trials"][1]["name"]):
        terminal = Terminal("sweep", *command)
        wait_until(tfrun.jobs)
        Path("model.py").write_text("print('edited')")
    terminal.finish(0)

    assert [line.text for job in tfrun.jobs() for line in tfrun.get(job.name).logs()] == ["as submitted"] * 2


def test_an_edit_while_trials_are_packed_for_a_cluster_starts_none(monkeypatch):
    render = starting.render

    def render_and_edit(plan):
        rendered = render(plan)
        write_script("print('edited')")
        return rendered

    monkeypatch.setattr(starting, "render", render_and_edit)
    settings = read_settings([("script", write_script("pass")), ("args", ["{k}"]), ("backend", "slurm")], False)
    with pytest.raises(tfrun.BadInput, match=r"job\.py changed while the trials were packed"):
        sweeping.draft(settings, sweeping.Space(["k=1,2"], [], None), 1, "", None)


def test_a_sweep_whose_trials_all_diverge_says_why_none_is_best():
    script = write_script("import tfrun; tfrun.report(loss=float(sys.argv[1]))")
    table = cli("sweep", "-w", "1", "--grid", "k=nan", script, "{k}").stdout
    assert table.endswith("No trial that succeeded ended with a finite loss, so none is best.\n")


@pytest.mark.parametrize("grid", ["k=bad,slow", "k=slow,bad"])
def test_a_trial_that_runs_again_takes_the_lane_that_is_free(grid):
    script = write_script("hold() if sys.argv[1] == 'slow' else open('mended')")
    command = ["sweep", "-d", "--name", "s", "-w", "1", "--max-restarts", "0", "--parallel", "2", "--grid", grid]
    cli(*command, script, "{k}")
    (bad,) = (tfrun.get(job.name) for job in tfrun.jobs() if job.params == {"k": "bad"})
    assert bad.wait().state == "Failed"

    Path("mended").touch()
    cli(*command, script, "{k}")
    assert tfrun.get(bad.name).wait(timeout=20).state == "Succeeded"
