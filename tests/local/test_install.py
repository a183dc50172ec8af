"""tfrun as a user installs it: into a clean environment outside the checkout, with no extras."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conformance.jobs import copy_example

ROOT = Path(__file__).parents[2]
UV = str(Path(sys.executable).with_name("uv"))


def run(*command, code=0, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == code, result.stdout[-3000:] + result.stderr[-3000:]
    return result


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The source as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-qm", "Source", cwd=folder)
    return folder


def install(requirement, folder):
    run(UV, "venv", "-q", "--python", sys.executable, folder)
    run(UV, "pip", "install", "-q", "--python", folder / "bin/python", requirement)
    return folder / "bin/tfrun"


@pytest.mark.tensorflow
def test_a_built_wheel_holds_every_file_and_trains(repository, tmp_path):
    run(UV, "build", "-q", "--out-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    source = {str(path.relative_to(repository / "src")) for path in repository.glob("src/**/*") if path.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == source
    tfrun = install(wheel, tmp_path / "venv")

    job = json.loads(run(tfrun, "run", "-o", "json", "-w", "2", copy_example("digits_keras.py")).stdout)

    assert json.loads(Path(job["outputs"], "metrics.json").read_text())["test_accuracy"] >= 0.95


def test_an_install_from_a_git_url_runs_a_job_and_names_the_extras_that_it_lacks(repository, tmp_path):
    tfrun = install(f"tfrun @ git+{repository.as_uri()}", tmp_path / "venv")
    Path("job.py").write_text("import os\nprint('hello from', os.environ['TFRUN_TASK'])\n")

    assert "hello from worker-1" in run(tfrun, "-w", "2", "job.py").stdout
    for verb, extra, code in (("dashboard", "web", 2), ("operator", "operator", 3)):
        refusal = run(tfrun, verb, code=code).stderr
        assert f"pip install '.[{extra}]'" in refusal
        assert "Traceback" not in refusal
