"""The installed command, in a process of its own."""

import json
import os
import subprocess
import sys

TFRUN = os.path.join(os.path.dirname(sys.executable), "tfrun")


def tfrun(*args, stdin="", **env):
    """No GPU is visible unless `env` says otherwise. A variable given as None is unset."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **env}
    env = {name: value for name, value in env.items() if value is not None}
    return subprocess.run([TFRUN, *args], input=stdin, env=env, capture_output=True, text=True, timeout=60)


def dry_run(*args, **more):
    """The tasks that would start, by name, and what was said on stderr."""
    done = tfrun("--dry-run", *args, **more)
    assert done.returncode == 0, done.stderr
    return {task["name"]: task for task in json.loads(done.stdout)["tasks"]}, done.stderr


def left_behind():
    return [name for _, folders, files in os.walk(os.environ["TFRUN_HOME"]) for name in folders + files]
