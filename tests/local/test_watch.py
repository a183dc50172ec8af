"""`--watch`."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import wait_until
from tests.local.commands import cli, detached

WAITS = "Waiting for a save"


@pytest.fixture
def watching(backend, tmp_path):
    log = tmp_path / "log"

    def shows(text, times=1):
        return wait_until(log.read_text, lambda said: said.count(text) >= times)

    @contextlib.contextmanager
    def watching(*flags, ended_by=signal.SIGINT):
        command = ["tfrun", "--watch", *flags, "train.py"]
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as client:
            try:
                yield shows
            finally:
                client.send_signal(ended_by)
        assert client.returncode == 130

    yield watching
    cli("release")


def test_each_save_stops_the_job_and_starts_another_and_a_mistake_does_not_end_it(watching):
    script = "import time, words; open('written.yaml', 'w').write(str(time.time())); print(words.SAID); time.sleep({})"
    Path("train.py").write_text(script.format(600))
    Path("words.py").write_text("SAID = 'first'")

    with watching() as shows:
        shows("] first")
        Path("words.py").write_text("SAID = 'second'")
        assert "words.py was saved" in shows("] second")
        Path("train.py").write_text("def (")
        shows(WAITS)
        Path("train.py").write_text(script.format(601) + "; ")
        shows("] second", times=2)

    assert [job.state for job in tfrun.jobs() if job.state != "Failed"] == ["Cancelled"] * 3
    assert "Released what" in cli("release").stdout


def test_a_module_that_is_made_edited_or_removed_counts_although_git_ignores_it(watching):
    Path("train.py").write_text("import helper")
    Path(".gitignore").write_text("helper.py")

    with watching() as shows:
        shows(WAITS)
        Path("helper.py").write_text("print('made')")
        assert "] made" in shows(WAITS, times=2)
        Path("helper.py").write_text("print('edited')")
        assert "] edited" in shows(WAITS, times=3)
        os.remove("helper.py")
        shows("helper.py was removed")


def test_a_script_that_copies_its_own_source_runs_once_and_a_save_with_no_change_runs_it_again(watching):
    Path("train.py").write_text("import shutil, time; shutil.copy('train.py', 'saved.py'); time.sleep(0.5)")
    Path("saved.py").write_text(Path("train.py").read_text())

    with watching() as shows:
        assert "was saved" not in shows(WAITS)
        Path("train.py").touch()
        shows(WAITS, times=2)

    assert [job.state for job in tfrun.jobs()] == ["Succeeded"] * 2


def test_only_its_own_job_is_replaced_and_cancel_on_exit_holds(watching):
    Path("train.py").write_text("import time; print('runs'); time.sleep(600)")
    other = detached("--name", "other", "-w", "1", "train.py")
    Path("tfrun.yaml").write_text("name: own\nworkers: 1")

    with watching("--cancel-on-exit", ended_by=signal.SIGTERM) as shows:
        shows("] runs")
        Path("tfrun.yaml").write_text("name: other\nworkers: 1")
        assert "already named other" in shows(WAITS)
        Path("tfrun.yaml").write_text("name: own\nworkers: 1\n")
        shows("] runs", times=2)

    assert (other.status().state, tfrun.get("own").status().state) == ("Running", "Cancelled")
    other.cancel()
