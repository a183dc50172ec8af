"""A held import serves only the jobs that would have made the same one."""

import subprocess
from pathlib import Path

from tests.local.commands import cli

SCRIPT = """\
import os, resource, tensorflow
print("has", tensorflow.IMPORTED_BY, oct(os.umask(0)), resource.getrlimit(resource.RLIMIT_CPU)[0])
"""


def test_a_held_job_gets_the_umask_and_limits_of_its_own_command(backend, tmp_path_factory, monkeypatch):
    def run(setting):
        said = subprocess.check_output(f"umask 022; {setting}; tfrun --hold 1m -w 1 train.py", shell=True, text=True)
        return said.partition("] has ")[2].split()[:3]

    site = tmp_path_factory.mktemp("site")
    (site / "tensorflow.py").write_text("import os\nIMPORTED_BY = os.getpid()")
    monkeypatch.setenv("PYTHONPATH", str(site))
    Path("train.py").write_text(SCRIPT)
    try:
        assert run(":") == run(":")
        assert (run("umask 077")[1], run("ulimit -t 900")[2]) == ("0o77", "900")
    finally:
        cli("release")
