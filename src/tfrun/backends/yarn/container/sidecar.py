"""A container's sidecar: a process beside the agent, which others can call and which outlives it by a moment.

A new ApplicationMaster announces itself here, and `tfrun exec` enters here. YARN kills only the agent's process
group, which the task is not in, so the sidecar ends what the agent leaves behind.
"""

from __future__ import annotations

import base64
import json
import os
import select
import signal
from functools import partial

from tfrun.backends.yarn.container import layout
from tfrun.runtime import files, processes, tracking
from tfrun.runtime.agent.executing import run_beside_task
from tfrun.runtime.holding import HELD_DIR, HOLD_FILE
from tfrun.runtime.net import threaded_server
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.wire import EXEC_REQUEST, Call, Message

_DYING_S = 30.0
_REMEMBER_EVERY_S = 1.0
_OWN_NAME = "container"
RECORD_FILE = f"{_OWN_NAME}.agent{tracking.SUFFIX}"
# In a held container, the id of the last job that it was told of.
_runs: list[str] = []


def start(host: str, credentials: Credentials) -> int:
    """Start it and return its port. Call this before the agent adopts orphans or starts a thread."""
    tracking.record_agent(layout.WORK_DIR, _OWN_NAME, os.getpid())
    records = tracking.remember(layout.WORK_DIR)
    agent, (agent_gone, agent_lives) = os.getpid(), os.pipe()
    with threaded_server.listen(host) as listener:
        # Forked twice, since the agent takes every process under it for the task's.
        child = os.fork()
        if child == 0:
            try:
                if os.fork() == 0:
                    os.setpgid(0, 0)
                    os.close(agent_lives)
                    processes.adopt_orphans()
                    # A handler, not SIG_IGN, which commands would inherit.
                    signal.signal(signal.SIGTERM, lambda *_: None)
                    threaded_server.serve(listener, credentials, partial(_attend, agent))
                    _end_container(_remember_until_readable(agent_gone, records))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        os.close(agent_gone)
        return int(listener.getsockname()[1])


def _remember_until_readable(fd: int, records: tracking.Known) -> tracking.Known:
    """YARN removes the container's folder, with the records, as soon as the agent has gone."""
    while not select.select([fd], [], [], _REMEMBER_EVERY_S)[0]:
        latest = tracking.remember(layout.WORK_DIR)
        # If the agent went meanwhile, some of them may have been missed.
        if not select.select([fd], [], [], 0)[0]:
            records = latest
    return records


def _attend(agent: int, caller: Call) -> None:
    request = caller.receive()
    if request["type"] == EXEC_REQUEST:
        run_beside_task(caller, request["command"], layout.WORK_DIR)
        return
    if request["type"] == layout.LEAVE_REQUEST:
        processes.send_signal(agent, signal.SIGKILL)
        _end_container()
    elif request["type"] == layout.NEWS_REQUEST:
        _write_down(request)
    caller.send({"type": "done"})


def _write_down(news: Message) -> None:
    if "tokens" in news:
        with files.replacing(layout.TOKENS_FILE) as file:
            file.write(base64.b64decode(news.pop("tokens")))
    if "job" in news and _runs[-1:] != [news["job"]["run_id"]]:
        # What `tfrun exec` left in the last job.
        for process in processes.descendants() if _runs else ():
            processes.send_signal(process.pid, signal.SIGKILL)
        _runs[:] = [news["job"]["run_id"]]
    with files.replacing(layout.SUPERVISOR_FILE) as file:
        file.write(json.dumps(news).encode())


def _end_container(remembered: tracking.Known | None = None) -> None:
    # A held fork server is spared below, and leaves once this has gone.
    files.remove_tree(f"{layout.WORK_DIR}/{HELD_DIR}/{HOLD_FILE}")
    # What `tfrun exec` has started is under this process.
    tracking.Record(os.path.join(layout.WORK_DIR, "exec")).write(process.pid for process in processes.descendants())
    tracking.kill_recorded(layout.WORK_DIR, "", _DYING_S, remembered)
