"""Jobs whose cluster is gone."""

import json
import os
from pathlib import Path

import pytest

from tests.unit.cli.command import tfrun
from tfrun.backends import home


@pytest.fixture(autouse=True)
def no_host_answers(tmp_path, monkeypatch):
    ssh = tmp_path / "bin" / "ssh"
    ssh.parent.mkdir()
    ssh.write_text("#!/bin/sh\necho 'ssh: connect to host gone port 22: No route to host' >&2\nexit 255\n")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))


def test_the_list_names_the_command_that_ends_its_warning(tmp_path):
    for name, host in (("first", "gone"), ("second", "gone"), ("third", "down")):
        home.remember(name, "ssh", {"hosts": [host]}, str(tmp_path))
    assert "run: tfrun delete --forget first second\n" in tfrun("status").stderr

    assert tfrun("delete", "--forget", "first", "second").returncode == 0
    assert home.job_names() == ["third"]
    assert "first" not in tfrun("status").stderr


def test_a_sweeps_trials_are_forgotten_by_its_name(tmp_path):
    for name in ("rates-0a1b2c", "rates-ffffff", "rates-again"):
        home.remember(name, "ssh", {"hosts": ["gone"]}, str(tmp_path))

    forgotten = json.loads(tfrun("delete", "--forget", "rates", "-o", "json").stdout)["forgotten"]
    assert (forgotten, home.job_names()) == (["rates-0a1b2c", "rates-ffffff"], ["rates-again"])


def test_a_job_of_this_machine_is_not_forgotten():
    model = Path(home.job_dir("mine"), "outputs", "model.keras")
    model.parent.mkdir(parents=True)
    model.write_text("weights")

    assert "Nothing to forget" in tfrun("delete", "--forget", "mine").stdout
    assert model.read_text() == "weights"
