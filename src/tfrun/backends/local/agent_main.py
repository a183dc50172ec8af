"""The entry point of an agent on this machine."""

from __future__ import annotations

import json
import os

from tfrun.runtime.agent import Agent
from tfrun.runtime.site import Site

SETTINGS_VARIABLE = "TFRUN_AGENT"


def main() -> None:
    settings = json.loads(os.environ.pop(SETTINGS_VARIABLE))
    # The lock tells that this agent lives, so the task must not inherit it.
    os.set_inheritable(settings["lock_fd"], False)
    os._exit(Agent(Site(settings)).run())
