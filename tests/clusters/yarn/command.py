"""Typing tfrun commands on the edge node."""

import json
import os
import subprocess


def tfrun_says(*words: object, code: int = 0, **env: str) -> subprocess.CompletedProcess:
    done = subprocess.run(["tfrun", *map(str, words)], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def doctor(*words: object, code: int = 0, **env: str) -> dict[str, dict]:
    report = json.loads(tfrun_says("doctor", "-b", "yarn", "-o", "json", *words, code=code, **env).stdout)
    return {check["name"]: check for check in report["checks"]}


def failed(checks: dict[str, dict]) -> list[str]:
    return [name for name, check in checks.items() if not check["ok"]]
