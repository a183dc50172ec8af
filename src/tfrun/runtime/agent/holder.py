"""The first process of a held pod or container. It forks an agent for each job, and clears up between them."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import Callable, Collection

from tfrun.runtime import files, processes, tracking
from tfrun.runtime.agent.agent import FORWARDED_SIGNALS, LEFT_EARLY, Agent
from tfrun.runtime.agent.workspace import WorkspaceSite
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HELD_DIR, HOLD_FILE, Hold, Terms

# An agent leaves this in the work folder once it has heard that its job has ended.
_RELEASED_FILE = "released"
_PASSED_ON = (signal.SIGTERM, *FORWARDED_SIGNALS)
_DYING_S = 30.0


class Holder:
    """Its process must have no other thread."""

    def __init__(self, work_dir: str, task: str, kept_names: Collection[str]) -> None:
        """`kept_names` are the names in the work folder that stay from one job to the next."""
        self._work_dir, self._task, self._kept_names = os.path.abspath(work_dir), task, {HELD_DIR, *kept_names}
        self.folder = os.path.join(self._work_dir, HELD_DIR)
        self._agent = 0
        os.makedirs(self.folder, 0o700, exist_ok=True)
        # So that a fork server still counts as the container's once its agent has gone.
        processes.adopt_orphans()
        for number in _PASSED_ON:
            signal.signal(number, self._pass_on)

    def run(self, terms: Terms, make_site: Callable[[], WorkspaceSite]) -> None:
        """Run a job's agent to the job's end. If it leaves before that, so does this process, with its exit code."""
        hold = Hold(os.path.join(self.folder, HOLD_FILE), self.folder, terms["key"])
        with files.replacing(hold.file) as file:
            file.write(json.dumps(terms).encode())
        released = os.path.join(self._work_dir, _RELEASED_FILE)
        self._agent = os.fork()
        if self._agent == 0:
            for number in _PASSED_ON:
                signal.signal(number, signal.SIG_DFL)
            site = make_site()
            # Always try a fork server: it checks the script's imports itself, and later jobs reuse it.
            site.hold, site.imports_framework = hold, True
            agent = Agent(site)
            code = agent.run()
            if agent.is_released:
                open(released, "w").close()
            _leave(code)
        tracking.record_agent(self._work_dir, self._task, self._agent)
        while (ended := os.wait())[0] != self._agent:
            pass
        self._agent = 0
        if not os.path.exists(released):
            _leave(processes.exit_code(ended[1]))
        hold.touch()

    def clear(self) -> None:
        """Leave nothing of the last job but what its agent has put in the hold."""
        tracking.kill_recorded(self._work_dir, self._task, _DYING_S)
        for name in set(os.listdir(self._work_dir)) - self._kept_names:
            with suppress(OSError):
                files.remove_tree(os.path.join(self._work_dir, name))

    def _pass_on(self, number: int, _: object) -> None:
        if self._agent:
            processes.send_signal(self._agent, number)
        elif number == signal.SIGTERM:
            _leave(LEFT_EARLY)


def _leave(code: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
