"""A script that another Python starts: a tool that chooses its environment, or a launcher of the user's own."""

import sys
from pathlib import Path

import pytest

from tests.conformance.jobs import ends, texts, write_script
from tests.overlays import overlay
from tests.unit.files import write

KILLED_ONCE = "if os.environ['TFRUN_ATTEMPT'] == '1': os.kill(os.getpid(), 9)"
IS_PATCHED = "import sys; print('_tfrun_hook' in sys.modules, [each for each in sys.path if 'hook' in each])"


def test_an_environment_tool_leaves_the_hook_to_its_script(jobs):
    env = overlay("python-dotenv==1.2.5")
    write(".env", "SHARD=7")
    # With this excepthook, only the hook can tell of the error.
    script = write_script("sys.excepthook = lambda *_: None\nraise KeyError(os.environ['SHARD'])")
    job = jobs.submit(command=[sys.executable, "-m", "dotenv", "run", sys.executable, script], env=env, workers=1)

    assert ends(job, "Failed").cause.message == "KeyError: '7'"


@pytest.mark.parametrize(
    "wrapper",
    [
        ["-I", "-c", "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'job.py']))"],
        ["-c", "import subprocess, sys; subprocess.run([sys.executable, 'job.py'], check=True)"],
    ],
    ids=["exits with its code", "raises"],
)
def test_a_script_that_is_killed_under_a_python_is_restarted(jobs, wrapper):
    write_script(KILLED_ONCE)

    ends(jobs.submit(command=[sys.executable, *wrapper], workers=1), "Succeeded", restarts=1)


def test_children_get_the_patches_however_they_start_and_report_nothing(jobs):
    Path("child.py").write_text(IS_PATCHED)
    source = """
        child = [sys.executable, "child.py"]
        subprocess.run(child)
        subprocess.run(child, env={**os.environ, "SHARD": "7"})
        os.system(" ".join(child))
        subprocess.run(child, env={})
        subprocess.run(["true"], env=os.environb, check=True)
        handles = "import os, signal; signal.signal(15, lambda *_: None); os.kill(os.getpid(), 15); 1 / 0"
        subprocess.run([sys.executable, "-c", handles], stderr=subprocess.DEVNULL)
        print([name for name, value in os.environ.items() if "hook" in value or name == "TFRUN_MODULES"])
        os.execve(sys.executable, child, os.environ)
    """
    job = jobs.start(source, workers=1)
    ends(job, "Succeeded")

    assert texts(job) == ["True []", "True []", "True []", "False []", "[]", "True []"]


@pytest.mark.tensorflow
def test_a_server_in_a_child_is_kept_to_loopback(jobs):
    source = """
import json, os, socket, tensorflow as tf
cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
server = tf.distribute.Server(cluster, "worker", 0)
for fd in map(int, os.listdir("/proc/self/fd")):
    try:
        with socket.socket(fileno=os.dup(fd)) as own:
            if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                print("listens on", own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
    except OSError:
        pass
os._exit(0)
"""
    write("serve.py", source)
    job = jobs.start("subprocess.run([sys.executable, 'serve.py'], check=True)", workers=1)
    ends(job, "Succeeded")

    assert [text for text in texts(job) if "listens" in text] == [r"listens on b'lo\x00'"]


def test_the_lines_of_a_pytorch_scripts_children_do_not_mix(jobs):
    write("child.py", "for _ in range(2000): print('step', 1, 'loss', 2)")
    source = """
import subprocess, sys
for each in [subprocess.Popen([sys.executable, "child.py"]) for _ in range(3)]:
    each.wait()
"""
    job = jobs.submit(script=write("train.py", source), workers=1, framework="pytorch")
    ends(job, "Succeeded")

    assert texts(job) == ["step 1 loss 2"] * 6000
