"""The parent of a warm process, which is not its agent's child. It passes on each status that `waitpid` gives.

It also adopts what the task leaves behind, and kills all of it if the agent goes.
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
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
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
        with contextlib.suppress(ProcessLookupError):
            os.killpg(task, signal.SIGKILL)
    _kill_children()


def _kill_children() -> None:
    """Kill children until none is left. Their orphans become this process's children in turn."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for name in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(name), signal.SIGKILL)
            os.wait()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
