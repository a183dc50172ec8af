import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests.unit.files import write
from tfrun.runtime import packages
from tfrun.runtime.agent.project_imports import import_folders, with_copy


@pytest.fixture
def places(tmp_path):
    for folder, text in (("project", "edited"), ("copy", "submitted")):
        (tmp_path / folder / "src/pkg").mkdir(parents=True)
        (tmp_path / folder / "src/pkg/__init__.py").write_text(f"print({text!r})")
    venv.create(tmp_path / "env", symlinks=True)
    return str(tmp_path / "env/bin/python"), str(tmp_path / "project"), str(tmp_path / "copy")


def python_path(given, python, project, copy):
    return with_copy(given, import_folders(python, os.environ), project, copy)


def site_of(python):
    (site,) = Path(python).parents[1].glob("lib/python*/site-packages")
    return site


def imported(given, python, project, copy):
    env = {**os.environ, "PYTHONPATH": python_path(given, python, project, copy)}
    return subprocess.check_output([python, "-c", "import pkg"], env=env, text=True).strip()


def test_pythonpath_gives_the_submitted_code(places):
    assert imported(f"{places[1]}/src", *places) == "submitted"


@pytest.mark.parametrize("line", ["{}/src", "import __editable___pkg_0_finder"], ids=["folder", "finder"])
def test_an_editable_install_gives_the_submitted_code(places, line):
    python, project, _ = places
    write(site_of(python) / "__editable__.pkg-0.pth", line.format(project))
    write(site_of(python) / "__editable___pkg_0_finder.py", f"MAPPING = {{'pkg': '{project}/src/pkg'}}")

    assert imported("", *places) == "submitted"


def test_an_editable_install_is_found_under_the_packages_of_pip(places, tmp_path, monkeypatch):
    python, project, copy = places
    write(site_of(python) / "pkg.pth", f"{project}/src")
    monkeypatch.setattr(packages.uv, "install", lambda *_: True)
    packages.install(python, str(tmp_path / "overlay"), [], may_use_uv=True)

    assert imported("", packages.overlay_python(str(tmp_path / "overlay")), project, copy) == "submitted"


def test_an_editable_install_is_found_among_the_users_own_packages(places, tmp_path, monkeypatch):
    python, project, _ = places
    venv.create(tmp_path / "env", symlinks=True, system_site_packages=True)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    write(tmp_path / "user" / site_of(python).relative_to(tmp_path / "env") / "pkg.pth", f"{project}/src")

    assert imported("", *places) == "submitted"


def test_folders_that_were_not_sent_stay(places):
    _, project, _ = places
    os.mkdir(f"{project}/ignored")
    path = f"/elsewhere::src:{project}/ignored"

    assert python_path(path, *places) == path
    assert python_path("", *places) == ""


def test_a_folder_that_has_not_been_edited_stays(places):
    _, project, copy = places
    shutil.copy(f"{copy}/src/pkg/__init__.py", f"{project}/src/pkg")

    assert python_path(f"{project}/src", *places) == f"{project}/src"


def test_data_that_a_task_has_linked_is_not_searched(places, tmp_path):
    _, project, copy = places
    shutil.copy(f"{copy}/src/pkg/__init__.py", f"{project}/src/pkg")
    write(tmp_path / "imagenet/labels.py")
    write(f"{copy}/.tfrun/libraries/cloudpickle.py")
    os.symlink(tmp_path / "imagenet", f"{copy}/data")

    assert python_path(project, *places) == project


def test_modules_that_were_not_sent_are_still_found_after_an_edit(places):
    python, project, _ = places
    Path(project, "src/pkg/_ops.so").touch()
    Path(project, "src/generated.py").touch()
    source = "import generated, importlib.util as util; print(util.find_spec('pkg._ops').name)"

    for _attempt in range(2):
        env = {"PYTHONPATH": python_path(f"{project}/src", *places)}
        assert subprocess.run([python, "-c", source], env=env, capture_output=True).stdout == b"submitted\npkg._ops\n"
