"""The parent of a warm process, which is not its agent's child. It passes on each status that `waitpid` gives.

It also adopts what the task leaves behind, and kills the task if the agent goes.
"""

import contextlib
import os
import select
import signal
import sys


def main(channel: int, task: int) -> None:
    wake_read, wake_write = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A platform that signals every process of a container means the task, whose end must still be told.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    watched = select.poll()
    watched.register(wake_read, select.POLLIN)
    watched.register(channel, select.POLLRDHUP)
    task_lives = True
    while True:
        with contextlib.suppress(ChildProcessError, ConnectionError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                if found[0] == task:
                    task_lives = os.WIFSTOPPED(found[1]) or os.WIFCONTINUED(found[1])
                    os.write(channel, b"%d\n" % found[1])
        if channel in dict(watched.poll()):
            break
        os.read(wake_read, 4096)
    if task_lives:
        os.killpg(task, signal.SIGKILL)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
