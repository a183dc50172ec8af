"""Runs a command as an agent would, and prints the facts of its end: one_attempt.py COMMAND...

A process of its own, since an agent takes every process under it for the task's. SIGUSR1 stops the task.
"""

import json
import os
import signal
import sys
import tempfile

from tfrun.runtime import processes
from tfrun.runtime.agent.fork_server_policy import ForkServerPolicy
from tfrun.runtime.agent.output import Outbox
from tfrun.runtime.agent.task_process import TaskProcess
from tfrun.runtime.net.loop import Loop

ASSIGNMENT = {
    "framework": "tensorflow",
    "log_format": "text",
    "gpus": None,
    "idle_limit_s": None,
    "procs": 1,
    "is_first": True,
}


def changed():
    if not process.running:
        loop.stop()


loop, outbox = Loop(), Outbox()
process = TaskProcess(loop, 1, changed)
processes.adopt_orphans()
loop.on_signal(signal.SIGCHLD, process.reap)
loop.on_signal(signal.SIGUSR1, lambda: process.stop(float(os.environ.get("GRACE", "120"))))
with tempfile.TemporaryDirectory() as scratch:
    report = os.path.join(scratch, "report")
    env = {**os.environ, "PYTHONUNBUFFERED": "1", "AGENT": str(os.getpid())}
    process.start(sys.argv[1:], env, outbox, report, False, ASSIGNMENT, ForkServerPolicy(False, report))
    loop.run()
print(json.dumps(process.facts))
