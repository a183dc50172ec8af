"""Finding out what a task would run with, so that the supervisor can compare the tasks before any starts."""

from __future__ import annotations

import os
import re
from typing import Mapping

from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.agent.launch import PAYLOAD_DIR
from tfrun.runtime.net.messages import Assignment

_TIMEOUT_S = 60.0
_ANSWER = re.compile(r"^tfrun-build (\w+)=(\S{0,80})$", re.MULTILINE)


def describe(assignment: Assignment, argv: list[str], env: Mapping[str, str], python: str) -> dict[str, str]:
    """Return the task's Python, framework and script versions, or {} if the probe fails. Blocks."""
    import subprocess

    program, framework = assignment["program"], FRAMEWORKS[assignment["framework"]]
    if re.fullmatch(r"python[\d.]*", os.path.basename(argv[0])):
        python = argv[0]
    if program["kind"] in ("script", "module"):
        script = [program["kind"], program["target"]]
    else:
        script = ["script", next((word for word in argv if word.endswith((".py", ".sh"))), "")]
    command = [python, os.path.join(PAYLOAD_DIR, "describe_build.py"), *script]
    command += [framework.title, framework.modules[0], *framework.distributions]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
    return dict(_ANSWER.findall(done.stdout.decode(errors="replace")))
