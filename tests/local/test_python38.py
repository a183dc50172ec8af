"""What travels into users' images runs on a real Python 3.8, with nothing but its standard library."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import ends, texts, wait_for_line
from tests.python38 import python38 as find_python38

SOURCE = Path(tfrun.__file__).parents[1]


@pytest.fixture(scope="module")
def python38():
    return find_python38()


def test_every_module_that_travels_imports(python38):
    paths = [
        path
        for part in ("core", "runtime", "payload", "backends/kubernetes/pod")
        for path in (SOURCE / "tfrun" / part).rglob("*.py")
    ]
    # The hook takes itself out of sys.modules, so only a task can load it. The next test does.
    # The Keras patch needs a Keras that no Python 3.8 has, all but the part that waits for it.
    paths = [path for path in paths if path.parent.name not in ("hook", "keras_patch") or path.stem == "__init__"]
    modules = [".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in paths]
    code = "import sys; sys.path += sys.argv[1:3]; print(len([__import__(name) for name in sys.argv[3:]]))"
    folders = [SOURCE, SOURCE / "tfrun/payload/hook"]
    result = subprocess.run([python38, "-I", "-S", "-c", code, *folders, *modules], capture_output=True, text=True)

    assert "tfrun.runtime.agent.agent" in modules
    assert (result.stdout, result.stderr) == (f"{len(modules)}\n", "")


def test_a_supervisor_and_agents_run_a_job_through_restarts(python38, jobs, backend, monkeypatch):
    source = """
        print(sys.version[:4])
        meet()
        hold()
        if (TASK, ATTEMPT) == ("worker-1", 1):
            raise ValueError("once")
    """
    with monkeypatch.context() as patch:
        # The supervisor runs in the Python that submits the job, and its agents in the supervisor's.
        patch.setattr(sys, "executable", python38)
        job = jobs.start(source, python=python38, retry_errors=True, memory="1Gi", hang_timeout="1h")
    wait_for_line(job, "holding", "worker-0", "worker-1")
    assert [process.split()[1] for process in backend.leftovers(job)] == [python38] * 6
    backend.kill_supervisor(job)
    jobs.go(job, "worker-1")
    jobs.go(job, "worker-0", "worker-1", attempt=2)
    (restart,) = ends(job, "Succeeded", restarts=1).history

    assert restart.cause.message == "ValueError: once"
    assert texts(job, "worker-0") == ["3.8.", "holding"] * 2
    assert Path(os.environ["TFRUN_HOME"], "jobs", job.name, "supervisor.log").read_text() == ""
