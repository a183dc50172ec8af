"""The command, in a process of its own.

That is forked from one that has only done the imports, which are most of a short run. The tests in `tests/local` run
the installed command.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TFRUN = os.path.join(os.path.dirname(sys.executable), "tfrun")
_STREAMS = ("stdin", "stdout", "stderr")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *(__name__, "pytest", "tfrun.cli.main", "tfrun.cli.watching", "tfrun.client.converting", "ruamel.yaml"),
        *("tfrun.backends.kubernetes.backend", "tfrun.backends.kubernetes.supervised.rendering", "cryptography.x509"),
        *("tfrun.backends.local.rendering", "tfrun.config.tfjob.planning", "importlib.metadata"),
    ]
)


def tfrun(*args, stdin="", **env):
    """No GPU is visible unless `env` says otherwise. A variable given as None is unset."""
    # Python reads its own variables only as it starts.
    needs_new_python = any(name.startswith("PYTHON") for name in env)
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **env}
    env = {name: value for name, value in env.items() if value is not None}
    if needs_new_python:
        return subprocess.run([TFRUN, *args], input=stdin, env=env, capture_output=True, text=True, timeout=60)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stdin").write_text(stdin)
        process = _FORKS.Process(target=_main, args=([TFRUN, *map(os.fspath, args)], env, folder))
        process.start()
        process.join(60)
        process.kill()
        assert process.exitcode is not None, f"{args} did not end"
        printed = (Path(folder, name).read_text() for name in _STREAMS[1:])
        return subprocess.CompletedProcess(args, process.exitcode, *printed)


def _main(argv, env, folder):
    from tfrun.__main__ import main

    for number, name in enumerate(_STREAMS):
        os.dup2(os.open(os.path.join(folder, name), os.O_RDWR | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, sys.stdin = argv, open(0)  # noqa: SIM115 - the process ends with it
    main()


def dry_run(*args, **more):
    """The tasks that would start, by name, and what was said on stderr."""
    done = tfrun("--dry-run", *args, **more)
    assert done.returncode == 0, done.stderr
    return {task["name"]: task for task in json.loads(done.stdout)["tasks"]}, done.stderr


def left_behind():
    return [name for _, folders, files in os.walk(os.environ["TFRUN_HOME"]) for name in folders + files]
