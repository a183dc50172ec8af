"""`breakpoint()` in a local job, on a real terminal."""

import os
import signal
import stat
import sys
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import ends, texts, wait_for_line, wait_until, write_script
from tests.local.commands import Terminal, cli, detached

PROMPT = "(Pdb) "


class DebugTerminal(Terminal):
    def press(self, keys):
        os.write(self._screen, keys.encode())

    def enter(self, keys):
        """Type at the prompt, and return what is shown up to the next one."""
        before = self.at_prompt()
        self.press(keys)
        self.wait_for(PROMPT, before.count(PROMPT) + 1)
        return self.read()[len(before) :]

    def at_prompt(self):
        return wait_until(self.read, lambda shown: shown.endswith(PROMPT))


def test_tasks_take_turns_and_lines_of_others_wait_for_the_prompt():
    source = """
        if TASK == "worker-2":
            while len(list(OUTPUTS.iterdir())) < 2:
                print("noise")
                time.sleep(0.05)
        else:
            import pdb
            breakpoint() if TASK == "worker-0" else pdb.set_trace()
            print("stepped", TASK)
            (OUTPUTS / TASK).touch()
    """
    terminal = DebugTerminal("--name", "job", "-w", "3", write_script(source))
    job = wait_until(lambda: terminal.at_prompt() and tfrun.get("job"))
    wait_until(lambda: job.status().detail.count("is at a breakpoint") == 2)
    lines = len(texts(job))
    wait_until(lambda: len(texts(job)) > lines + 3)
    assert terminal.read().endswith(PROMPT)

    seen = []
    for _ in range(2):
        task = "worker-0" if "'worker-0'" in terminal.enter("p TASK\n") else "worker-1"
        assert f"'{task}'" in terminal.enter("p TASK\n")
        terminal.enter("n\n")
        terminal.enter("p 1\n")
        terminal.press("c\n")
        seen.append(task)
        terminal.wait_for("is at a breakpoint", 2)
    shown = terminal.finish(0)

    assert sorted(seen) == ["worker-0", "worker-1"]
    assert "stepped worker-0" in shown and "stepped worker-1" in shown
    assert shown.count(" noise\n") == texts(job).count("noise")


def test_ctrl_c_stays_in_the_debugger_and_ctrl_d_cancels_the_job():
    terminal = DebugTerminal("--name", "job", "-w", "2", "--retry-errors", write_script("breakpoint()\nprint('on')"))

    assert "--KeyboardInterrupt--" in terminal.enter("half a line\x03")
    before = terminal.at_prompt()
    terminal.press("(OUTPUTS / 'asleep').touch(); time.sleep(600)\n")
    wait_until(lambda: tfrun.get("job").outputs())
    terminal.press_ctrl_c()
    terminal.wait_for(PROMPT, before.count(PROMPT) + 1)
    assert "42" in terminal.enter("p 6 * 7\n")
    terminal.press("\x04")

    terminal.finish(130)
    assert ends(tfrun.get("job"), "Cancelled") and "on" not in texts(tfrun.get("job"))


def test_no_timer_and_no_peer_restarts_a_job_that_waits_for_attach(jobs):
    source = """
        if ATTEMPT == 1 and TASK == "worker-0":
            breakpoint()
            time.sleep(600)
        elif ATTEMPT == 1:
            hold()
            print("timed out")
            crash()
    """
    job = detached("-w", "2", "--hang-timeout", "2", write_script(source))
    # From Python 3.13, pdb stops at the call and not after it.
    place = "job.py:6" if sys.version_info < (3, 13) else "job.py:5"
    wait_for_line(job, f"tfrun: breakpoint at {place}: waiting up to 10 minutes for `tfrun attach", "worker-0")
    wait_until(lambda: f"worker-0 is at a breakpoint, {place}" in job.status().detail)
    (socket,) = Path(os.environ["TFRUN_HOME"]).rglob("*.pdb")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (socket, socket.parent)] == [0o600, 0o700]

    # A terminal that is closed leaves the task waiting for the next.
    first = DebugTerminal("attach", job.name)
    first.at_prompt()
    first.close()
    terminal = DebugTerminal("attach", job.name)
    assert "slept" in terminal.enter("p time.sleep(6) or 'sle' + 'pt'\n")
    jobs.go(job, "worker-1")
    wait_for_line(job, "timed out", "worker-1")
    terminal.enter("p time.sleep(2)\n")
    assert (job.status().state, job.status().restarts) == ("Running", 0)

    terminal.press("c\n")
    terminal.finish(0)
    ends(job, "Succeeded", restarts=1)


def test_q_cancels_and_a_task_that_dies_at_the_prompt_gives_the_terminal_back():
    terminal = DebugTerminal("--name", "job", "-w", "1", write_script("breakpoint()\npass"))
    terminal.at_prompt()

    os.kill(wait_until(lambda: tfrun.get("job").status().tasks[0].pid), signal.SIGKILL)
    terminal.wait_for("worker-0 has left the debugger.")
    assert "\n2\n" in terminal.enter("p ATTEMPT\n")
    terminal.press("q\n")

    terminal.finish(130)
    ends(tfrun.get("job"), "Cancelled", restarts=1)


def test_a_process_that_is_forked_after_a_breakpoint_has_a_debugger_of_its_own():
    source = """
        breakpoint()
        if os.fork() == 0:
            breakpoint()
            os._exit(0)
        os.wait()
    """
    terminal = DebugTerminal("--name", "job", "-w", "1", write_script(source))
    terminal.enter("c\n")

    (socket,) = Path(os.environ["TFRUN_HOME"]).rglob("*.pdb")
    assert f"\n{socket.stem}\n" in terminal.enter("p os.getpid()\n")
    terminal.press("c\n")
    terminal.finish(0)


def test_pythonbreakpoint_is_respected():
    script = write_script("breakpoint('called')\nprint('on')")

    for value, expected in (("0", ["on"]), ("print", ["called", "on"])):
        said = cli("-w", "1", "-e", f"PYTHONBREAKPOINT={value}", script).stdout
        assert said.splitlines() == [f"[worker-0] {text}" for text in expected]


def test_when_nobody_attaches_the_task_says_so_and_goes_on(jobs):
    source = """
        import pdb
        sys.modules["_tfrun_hook.remote_pdb"]._WAIT_MINUTES = 0.001
        for step in range(3):
            breakpoint()
            print(step)
    """
    job = jobs.start(source, workers=1)
    ends(job, "Succeeded")

    waiting, gave_up = (line.text for line in job.logs() if line.stream == "stderr")
    assert f"`tfrun attach {job.name}`" in waiting and "nobody attached" in gave_up
    assert [line.text for line in job.logs() if line.stream == "stdout"] == ["0", "1", "2"]


@pytest.mark.tensorflow
def test_a_peer_waits_in_a_collective_for_a_task_at_a_breakpoint():
    Path("train.py").write_text(
        "import os\nimport tensorflow as tf\n"
        "strategy = tf.distribute.MultiWorkerMirroredStrategy()\n"
        "if os.environ['TFRUN_TASK'] == 'worker-1':\n    breakpoint()\n"
        "print('sum', float(strategy.reduce('SUM', strategy.run(lambda: tf.constant(1.0)), axis=None)))\n"
    )
    terminal = DebugTerminal("--name", "job", "-w", "2", "--hang-timeout", "4", "train.py")

    assert "(None, 2)" in terminal.enter("p __import__('time').sleep(10), strategy.num_replicas_in_sync\n")
    terminal.press("c\n")

    assert terminal.finish(0).count("sum 2.0") == 2
    ends(tfrun.get("job"), "Succeeded")
