"""Generated preambles, each run cold and from a real fork server, with a quick stand-in for TensorFlow."""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.unit.runtime import preambles
from tests.unit.runtime.preambles import HARMLESS, IMPORTS, TELLING
from tfrun.core.job import SCRIPT, JobSpec, Program, RoleSpec
from tfrun.core.policy import Policy
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.payload.hook._tfrun_hook import preamble
from tfrun.runtime.agent import fork_server, launch

ASSIGNMENT = launch.assignment_of(JobSpec("job", (RoleSpec("worker", 2, Program(SCRIPT, "")),), Policy()), "worker-0")
ARGV = [sys.executable, "train.py", "--lr", "0.5"]


@pytest.fixture(autouse=True)
def _project(tmp_path):
    preambles.write(".", preambles.PROJECT)
    preambles.write(tmp_path / "packages", preambles.PACKAGES)


@pytest.fixture
def starts(tmp_path):
    return Starts(tmp_path)


class Starts:
    """A parent is made for worker-0's first attempt, and asked for worker-1's second."""

    def __init__(self, folder):
        self._folder, self._report = folder, str(folder / "report")

    def _variables(self, task, attempt, case):
        given = {"PYTHONPATH": str(self._folder / "packages"), "TF_GIVEN": "given", "CASE": case}
        assignment = {**ASSIGNMENT, "task": task, "env": given}
        return launch.environment(os.environ, assignment, {"worker": ["a:1", "b:1"]}, attempt, [])

    def cold(self):
        env = launch.with_hook(self._variables("worker-1", 2, os.urandom(4).hex()), self._report, TENSORFLOW)
        done = subprocess.run(ARGV, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    def warm(self, meanwhile=lambda: None):
        """None if the parent refuses."""
        case = os.urandom(4).hex()
        with contextlib.ExitStack() as stack:
            outputs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
            try:
                parent = fork_server.ForkServer(ASSIGNMENT, ARGV, self._variables("worker-0", 1, case), self._report)
                stack.callback(parent.close)
                meanwhile()
                env = {**self._variables("worker-1", 2, case), "TFRUN_REPORT": self._report}
                waiter = stack.enter_context(parent.fork(ARGV, env, *(each.fileno() for each in outputs))[2])
            except OSError:
                return None
            waiter.settimeout(120)
            code = os.waitstatus_to_exitcode(int(waiter.recv(100)))
            return code, *(os.pread(each.fileno(), 2**16, 0).decode() for each in outputs)


def write(pieces, framework_import="import tensorflow"):
    Path("train.py").write_text(preambles.script(pieces, framework_import))


@pytest.mark.parametrize("seed", range(12))
def test_a_harmless_preamble_starts_warm_with_the_result_of_a_cold_start(starts, seed):
    # Between them, the first four cases have every piece.
    pieces = HARMLESS[seed::4] if seed < 4 else random.Random(seed).sample(HARMLESS, 10)
    write(pieces, IMPORTS[seed % len(IMPORTS)])

    cold = starts.cold()

    assert cold[0] == 0, cold
    assert starts.warm() == cold


def test_every_preamble_that_could_tell_is_refused_whatever_surrounds_it():
    for seed, telling in enumerate(TELLING * 10):
        chance = random.Random(seed)
        pieces = chance.sample(HARMLESS, 4)
        pieces.insert(chance.randrange(5), telling)
        write(pieces, chance.choice(IMPORTS))

        with pytest.raises(preamble.MustStartCold):
            preamble.recipe_of(
                ["train.py"], os.getcwd(), TENSORFLOW.modules, fork_server.per_task_variables(TENSORFLOW)
            )


def test_each_of_those_preambles_could_indeed_tell(starts):
    for telling in TELLING:
        write([telling])
        cold = starts.cold()
        write(["import tensorflow", telling])

        assert cold[0] == 0, cold
        assert starts.cold() != cold, telling


@pytest.mark.parametrize("seed", range(3))
def test_the_parent_refuses_such_a_preamble(starts, seed):
    write(random.Random(seed).sample(TELLING, 1))

    assert starts.warm() is None


def test_a_script_that_ends_before_its_import_shows_nothing_of_it(starts):
    write(["if os.environ['TFRUN_ATTEMPT'] == '2':\n    sys.exit('nothing to do')"])

    assert starts.warm() == starts.cold() == (1, "", "nothing to do\n")


def test_an_edit_of_the_preamble_after_the_import_is_noticed(starts):
    write([])

    assert starts.warm(meanwhile=lambda: write(["os.environ['TF_A'] = 'edited'"])) is None


def test_an_import_that_reads_a_variable_of_the_task_means_cold(starts, tmp_path):
    write([])
    preambles.write(tmp_path / "packages", {"tensorflow/__init__.py": preambles.STAND_IN + "os.getenv('TF_CONFIG')"})

    assert starts.warm() is None
