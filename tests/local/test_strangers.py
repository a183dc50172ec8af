"""Callers without a job's secret, at the ports of processes that these tests start, and where secrets must not show."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import DEADLINE_S, attempts_run, ends, wait_for_line, write_script
from tests.local.commands import cli
from tfrun.backends.certificates import new_certificate
from tfrun.runtime.net import threaded_server, wire
from tfrun.runtime.net.encryption import Credentials

WORKERS = ("worker-0", "worker-1")
CROWD = 300


def local_record(name):
    return json.loads(Path(os.environ["TFRUN_HOME"], "jobs", name, "job.json").read_text())


@contextlib.contextmanager
def crowd(address):
    """Callers that begin a message and never finish it."""
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection(address, DEADLINE_S)) for _ in range(CROWD)]
        for caller in callers:
            with contextlib.suppress(ConnectionError):
                caller.sendall(b'{"type":')
        yield callers


def test_a_crowd_leaves_a_supervisor_the_descriptors_to_restart_its_job(backend, jobs):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    command = ["tfrun", "-d", "--name", "job", write_script("print('started'); hold()")]
    subprocess.run(command, check=True, preexec_fn=few_descriptors)
    job = tfrun.get("job")
    wait_for_line(job, "holding", *WORKERS)

    with crowd(("127.0.0.1", local_record("job")["port"])):
        os.kill(backend.agent(job, "worker-1"), signal.SIGKILL)
        jobs.go(job, *WORKERS, attempt=2)
        ends(job, "Succeeded", restarts=1)

    assert attempts_run(job) == {task: [1, 2] for task in WORKERS}


def test_a_yarn_sidecar_answers_the_job_through_a_crowd_and_nobody_else(monkeypatch):
    # So that no place comes free by itself.
    monkeypatch.setattr(wire, "HANDSHAKE_TIMEOUT_S", 3600)
    asked, own = [], Credentials("the secret", new_certificate())

    def attend(caller):
        asked.append(caller.receive())
        caller.send({"type": "done"})

    with threaded_server.listen("127.0.0.1") as listener:
        threaded_server.serve(listener, own, attend)
        with crowd(listener.getsockname()):
            with pytest.raises((wire.WireError, ConnectionError)):
                wire.dial(listener.getsockname(), own._replace(secret="another"), 30)
            with wire.dial(listener.getsockname(), own, 30) as call:
                assert call.ask({"type": "news"}) == {"type": "done"}

    assert asked == [{"type": "news"}]


def test_no_verb_shows_a_variable_or_the_jobs_secret(backend):
    Path("keys.env").write_text("PASSWORD=correct-horse\n")
    script = write_script("assert len(os.environ['PASSWORD'] + os.environ['TOKEN']) == 20; raise ValueError('bad')")
    flags = ("--name", "job", "-e", "TOKEN=hunter2", "--env-file", "keys.env", script)
    results = [cli("--dry-run", *flags), cli(*flags, code=1)]
    for verb in (["status"], ["status", "job"], ["why", "job"], ["logs", "job"], ["rerun", "job", "--dry-run"]):
        results += [cli(*verb), cli(*verb, "-o", "json")]
    record = Path(os.environ["TFRUN_HOME"], "jobs/job")
    shown = "".join(result.stdout + result.stderr for result in results)
    shown += "".join(path.read_text() for path in record.iterdir() if path.is_file() and path.name != "job.json")

    assert "ValueError: bad" in shown
    assert "TOKEN" in shown
    assert [secret for secret in ("hunter2", "correct-horse", local_record("job")["secret"]) if secret in shown] == []
