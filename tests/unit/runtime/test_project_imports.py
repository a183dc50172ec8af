import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests.unit.files import write
from tfrun.runtime.agent.project_imports import with_copy


@pytest.fixture
def places(tmp_path):
    for folder, text in (("project", "edited"), ("copy", "submitted")):
        (tmp_path / folder / "src/pkg").mkdir(parents=True)
        (tmp_path / folder / "src/pkg/__init__.py").write_text(f"print({text!r})")
    venv.create(tmp_path / "env", symlinks=True)
    return str(tmp_path / "env/bin/python"), str(tmp_path / "project"), str(tmp_path / "copy")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (None, None),
        ("__editable__.pkg-0.pth", "{}/src\n"),
        ("__editable___pkg_0_finder.py", "MAPPING: dict[str, str] = {{'pkg': '{}/src/pkg'}}\n"),
    ],
    ids=["PYTHONPATH", "pth file", "finder"],
)
def test_the_submitted_code_is_imported(places, name, line):
    python, project, _ = places
    if name:
        (packages,) = Path(python).parents[1].glob("lib/python*/site-packages")
        (packages / name).write_text(line.format(project))
    env = {"PYTHONPATH": with_copy("" if name else f"{project}/src", *places)}

    assert subprocess.run([python, "-c", "import pkg"], env=env, capture_output=True).stdout == b"submitted\n"


def test_folders_that_were_not_sent_stay(places):
    _, project, _ = places
    os.mkdir(f"{project}/ignored")
    path = f"/elsewhere::src:{project}/ignored"

    assert with_copy(path, *places) == path
    assert with_copy("", *places) == ""


def test_a_folder_that_has_not_been_edited_stays(places):
    _, project, copy = places
    shutil.copy(f"{copy}/src/pkg/__init__.py", f"{project}/src/pkg")

    assert with_copy(f"{project}/src", *places) == f"{project}/src"


def test_data_that_a_task_has_linked_is_not_searched(places, tmp_path):
    _, project, copy = places
    shutil.copy(f"{copy}/src/pkg/__init__.py", f"{project}/src/pkg")
    write(tmp_path / "imagenet/labels.py")
    write(f"{copy}/.tfrun/libraries/cloudpickle.py")
    os.symlink(tmp_path / "imagenet", f"{copy}/data")

    assert with_copy(project, *places) == project


def test_modules_that_were_not_sent_are_still_found_after_an_edit(places):
    python, project, _ = places
    Path(project, "src/pkg/_ops.so").touch()
    Path(project, "src/generated.py").touch()
    source = "import generated, importlib.util as util; print(util.find_spec('pkg._ops').name)"

    for _attempt in range(2):
        env = {"PYTHONPATH": with_copy(f"{project}/src", *places)}
        assert subprocess.run([python, "-c", source], env=env, capture_output=True).stdout == b"submitted\npkg._ops\n"
