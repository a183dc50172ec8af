"""Ctrl-C, a closed terminal, a closed pipe, and tfrun's own processes being killed."""

import os
import signal
import subprocess

import pytest

import tfrun
from tests.conformance.jobs import DEADLINE_S, ends, texts, wait_for_line, write_script
from tests.local.commands import Terminal, cli, cli_json, detached
from tfrun.packing import snapshot

CHATTERS = """
    print("holding")
    while not told_to_go():
        print("x" * 100)
        time.sleep(0.005)
"""


def into_head(*args):
    """The exit code and stderr of `tfrun ARGS | head -1`."""
    with subprocess.Popen(["tfrun", *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as command:
        command.stdout.readline()
        command.stdout.close()
        return command.wait(DEADLINE_S), command.stderr.read()


def test_ctrl_c_cancels_the_job_and_shows_its_last_words(jobs):
    terminal = Terminal("--name", "job", "--grace", "60", write_script("save_on_sigterm(0.3); hold()"))
    terminal.wait_for("holding", times=2)
    terminal.press_ctrl_c()
    shown = terminal.finish(130)

    assert shown.count("saved") == 2
    assert "Job job was cancelled" in shown
    assert "Traceback" not in shown
    jobs.assert_nothing_left(tfrun.get("job"))


def test_a_second_ctrl_c_skips_the_grace_period():
    terminal = Terminal("--name", "job", "--grace", "1h", write_script("ignore_sigterm(); hold()"))
    terminal.wait_for("holding", times=2)
    terminal.press_ctrl_c()
    terminal.wait_for("ignoring SIGTERM", times=2)
    terminal.press_ctrl_c()

    assert "Ctrl-C again kills it" in terminal.finish(130)
    ends(tfrun.get("job"), "Cancelled")


def test_ctrl_c_while_a_job_is_being_submitted_leaves_no_job(jobs, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(snapshot, "take", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jobs.start("hold()")

    assert tfrun.jobs() == []


@pytest.mark.parametrize("verb", [["attach"], ["logs", "-f"]], ids=" ".join)
def test_ctrl_c_on_a_watcher_leaves_the_job_running_and_says_so(jobs, verb):
    job = detached("-w", "1", write_script("hold()"))
    terminal = Terminal(*verb, job.name)
    terminal.wait_for("holding")
    terminal.press_ctrl_c()

    assert f"tfrun cancel {job.name}" in terminal.finish(130)
    jobs.go(job, "worker-0")
    ends(job, "Succeeded")


def test_a_job_outlives_its_terminal(jobs):
    terminal = Terminal("--name", "job", "-w", "1", write_script(CHATTERS))
    terminal.wait_for("holding")
    terminal.close()
    job = tfrun.get("job")
    jobs.go(job, "worker-0")

    ends(job, "Succeeded")


@pytest.mark.parametrize("ending", ["SIGTERM", "a closed terminal", "a closed pipe"])
def test_cancel_on_exit_ties_the_job_to_the_command(ending):
    args = ("--name", "job", "--cancel-on-exit", write_script(CHATTERS))
    if ending == "a closed pipe":
        into_head(*args)
    else:
        terminal = Terminal(*args)
        terminal.wait_for("holding")
        if ending == "SIGTERM":
            terminal.process.terminate()
            terminal.finish(130)
        else:
            terminal.close()

    ends(tfrun.get("job"), "Cancelled")


def test_a_run_into_head_says_that_the_job_goes_on_and_does_not_report_a_failure(jobs):
    code, stderr = into_head("--name", "job", "-w", "1", write_script(CHATTERS))

    assert code == 128 + signal.SIGPIPE
    assert "tfrun cancel job" in stderr
    assert "BrokenPipe" not in stderr
    jobs.go(tfrun.get("job"), "worker-0")
    ends(tfrun.get("job"), "Succeeded")


def test_ctrl_c_that_also_ends_the_pipes_reader_still_exits_130():
    command = ["tfrun", "--grace", "60", write_script("save_on_sigterm(0.5); hold()")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        for _ in range(2):
            run.stdout.readline()
        run.stdout.close()
        run.send_signal(signal.SIGINT)

        assert "was cancelled" in run.stderr.read()
    assert run.returncode == 130


def test_logs_into_head_ends_quietly():
    cli("-w", "1", write_script("print(('x' * 100 + '\\n') * 20_000)"))

    assert into_head("logs") == (128 + signal.SIGPIPE, "")


def test_a_run_whose_job_is_deleted_says_so():
    terminal = Terminal("--name", "job", write_script("hold()"))
    terminal.wait_for("holding", times=2)
    cli("delete", "job")

    shown = terminal.finish(130)
    assert "Job job was deleted" in shown or "Job job was cancelled" in shown


def test_a_job_whose_supervisor_and_keeper_are_killed_fails_and_leaves_nothing(jobs, backend):
    terminal = Terminal("--name", "job", write_script("hold()"))
    terminal.wait_for("holding", times=2)
    job = tfrun.get("job")
    for pid in backend.keeper_and_supervisor(job):
        os.kill(pid, signal.SIGKILL)

    assert "tfrun rerun job --resume job" in terminal.finish(1)
    assert cli_json("status", "job")["cause"]["kind"] == "lost"
    assert backend.leftovers(job) == []
    assert texts(job) == ["holding", "holding"]


def test_sigterm_to_the_keeper_cancels_the_job(backend):
    job = detached("-w", "1", "--grace", "60", write_script("save_on_sigterm(0); hold()"))
    wait_for_line(job, "holding", "worker-0")
    os.kill(backend.keeper_and_supervisor(job)[0], signal.SIGTERM)

    ends(job, "Cancelled")
    assert texts(job) == ["holding", "saved"]


def test_a_lost_agent_takes_its_task_and_grandchildren_along(jobs, backend):
    job = jobs.start(
        """
        if ATTEMPT == 1:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)", "stray"], start_new_session=True)
        hold()
        """,
        workers=1,
    )
    wait_for_line(job, "holding", "worker-0")
    before = backend.leftovers(job)
    os.kill(backend.agent(job, "worker-0"), signal.SIGKILL)
    wait_for_line(job, "holding", "worker-0", attempt=2)

    tasks = [process for process in before if " stray " in process or " job.py " in process]
    assert len(tasks) == 2
    assert not set(tasks) & set(backend.leftovers(job))
