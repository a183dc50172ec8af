"""What `tfrun.report` writes to the agent's pipe."""

import json
import os
import subprocess
import sys

import pytest

from tfrun.payload import stand_in

FORKS = """
import multiprocessing, sys, tfrun

# Neither the interval nor its timer can run out, so only an exit sends what is held back.
sys.modules[tfrun.report.__module__]._INTERVAL_S = 3600

# With no burst, all of it fits in the smallest pipe.
sys.modules[tfrun.report.__module__]._state["burst"] = 0

def train(name):
    for step in range(3):
        tfrun.report(step=step, loss=1)
    tfrun.report(**{name: 0.5})

train("parent")
child = multiprocessing.get_context("fork").Process(target=train, args=["child"])
child.start()
child.join()
"""


def reported(tmp_path, source, **env):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        subprocess.run(
            [sys.executable, "-c", source], env={**os.environ, **env, "TFRUN_PROGRESS": str(pipe)}, check=True
        )
        return [json.loads(line)["metrics"] for line in reader.read().splitlines()]


@pytest.mark.parametrize("path", ["", *stand_in.__path__], ids=["installed", "stand-in"])
def test_the_last_report_of_a_multiprocessing_child_is_sent(tmp_path, path):
    of_child, of_parent = reported(tmp_path, FORKS, PYTHONPATH=path)[-2:]
    assert (of_child.get("child"), of_parent.get("parent")) == (0.5, 0.5)


def test_long_names_that_begin_alike_stay_apart(tmp_path):
    source = "import tfrun; tfrun.report(**{'x' * 60 + end + 'y' * 60: 1 for end in 'a\\udcff'}, **{'z' * 60: 1})"
    (metrics,) = reported(tmp_path, source)
    assert [len(name) for name in metrics] == [60] * 3 and "z" * 60 in metrics
