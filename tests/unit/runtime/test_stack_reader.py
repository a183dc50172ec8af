"""Asking a real process for its stacks."""

import os
import signal
import subprocess

from tfrun.core import stacks
from tfrun.runtime.agent.stack_reader import StackReader
from tfrun.runtime.net.loop import Loop


def test_a_task_that_is_stopped_after_it_was_asked_reads_as_stopped(tmp_path):
    loop, seen = Loop(), []
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as task:
        (tmp_path / f"{task.pid}.txt").touch()
        StackReader(loop, str(tmp_path), task.pid).read(lambda found: (seen.append(found), loop.stop()))
        assert not seen
        task.send_signal(signal.SIGSTOP)
        loop.run()
        task.kill()

    assert seen == [stacks.STOPPED]


def test_a_task_whose_shell_is_stopped_after_it_was_asked_reads_as_stopped(tmp_path):
    loop, seen = Loop(), []
    command = "sleep 60 & echo $!; wait"
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, start_new_session=True) as shell:
        (tmp_path / f"{int(shell.stdout.readline())}.txt").touch()
        StackReader(loop, str(tmp_path), shell.pid).read(lambda found: (seen.append(found), loop.stop()))
        assert not seen
        shell.send_signal(signal.SIGSTOP)
        loop.run()
        os.killpg(shell.pid, signal.SIGKILL)

    assert seen == [stacks.STOPPED]
