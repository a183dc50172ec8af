"""An editable install whose `package_dir` gives a package another name than its folder's."""

import os
import subprocess
import venv

import pytest
from setuptools.command.editable_wheel import _finder_template

from tests.unit.files import write
from tfrun.runtime.agent.project_imports import import_folders, with_copy


@pytest.mark.parametrize(
    ("mapping", "edited"),
    [
        ({"pkg": "lib"}, ["lib"]),
        ({"pkg": "."}, ["."]),
        ({"space.pkg": "src/space/pkg"}, ["src/space/pkg"]),
        ({"pkg": "src/pkg", "pkg.extra": "plugins"}, ["plugins"]),
        ({"pkg": "../outside", "pkg.extra": "plugins", "other": "lib"}, ["lib"]),
    ],
)
def test_tasks_import_the_submitted_code(tmp_path, mapping, edited):
    project, copy = tmp_path / "project", tmp_path / "work/code"
    for folder in mapping.values():
        write(project / folder / "__init__.py", f"print({'edited' if folder in edited else 'submitted'!r})")
        if not folder.startswith(".."):
            write(copy / folder / "__init__.py", "print('submitted')")
    venv.create(tmp_path / "env", symlinks=True)
    (site,), python = tmp_path.glob("env/lib/python*/site-packages"), str(tmp_path / "env/bin/python")
    paths = {name: os.path.normpath(project / folder) for name, folder in mapping.items()}
    write(site / "__editable___p_finder.py", _finder_template("p", paths, {"space": []}))
    write(site / "p.pth", "import __editable___p_finder as finder; finder.install()")

    for _attempt in range(2):
        env = {"PYTHONPATH": with_copy("", import_folders(python, os.environ), str(project), str(copy))}
        printed = subprocess.check_output([python, "-c", f"import {', '.join(mapping)}"], env=env, text=True)
        assert printed.split() == ["submitted"] * len(mapping)
