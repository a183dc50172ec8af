import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.unit.packing.test_shipping import make, write
from tfrun.core.job import COMMAND, MODULE, SCRIPT, Program
from tfrun.packing import snapshot


@pytest.fixture
def taken(tmp_path):
    def take(*args, kind=SCRIPT, target="t.py"):
        here = os.getcwd()
        program = Program(kind, os.path.abspath(target) if kind == SCRIPT else target, args)
        return snapshot.take(here, [program], here, [here], [os.path.abspath("store")], str(tmp_path / "copy"))

    return take


def test_code_and_settings_are_saved_but_not_data_state_or_outputs(taken):
    saved = ["t.py", "lib/x.py", "run.sh", "conf/a.yaml", "conf/metrics.json", "exp/1.json", "vocab.txt", "given.txt"]
    make(*saved, "state.json", "notes.txt", "data.csv", "runs/1/config.yaml", "env/pyvenv.cfg", "env/x.py", ".git/x.py")
    make("store/job/x.py", *(f"labels/{number}.json" for number in range(101)))
    write({"t.py": "open('vocab.txt'); open('state.json'); open('data.csv')", "big.json": "x" * 2**21})

    assert sorted(taken("--flagfile=given.txt").stamps) == sorted(saved)


@pytest.mark.parametrize(
    "program", [{}, {"kind": MODULE, "target": "t"}, {"kind": COMMAND, "target": "./go.sh"}], ids=str
)
def test_what_the_program_imports_or_names_is_saved_even_if_no_folder_can_be_searched(taken, monkeypatch, program):
    monkeypatch.setattr(snapshot, "MAX_ENTRIES", 0)
    write({"t.py": "from a.b import c", "a/b/c.py": "from ..d import e\nopen(f'conf/x.yaml')", "go.sh": "python t.py"})
    make("a/d.py", "conf/x.yaml", "unused.py")

    assert set(taken(**program).stamps) - {"go.sh"} == {"t.py", "a/b/c.py", "a/d.py", "conf/x.yaml"}


def test_data_is_neither_listed_whole_nor_searched_before_code(taken, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ENTRIES", 600)
    monkeypatch.setattr(snapshot, "MAX_ENTRIES_A_FOLDER", 150)
    make("t.py", "z/deep/er/plugin.py", *(f"a/{number}.jpg" for number in range(700)))
    make(*(f"b/{number}/x.jpg" for number in range(300)))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))

    assert list(taken().stamps) == ["t.py", "z/deep/er/plugin.py"]
    assert len(listed) < 50


def test_of_a_home_folder_only_the_top_and_imported_packages_are_saved(taken, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    make("other-project/x.py", "lib/__init__.py", "lib/plugin.py", "a.yaml")
    Path("t.py").write_text("import lib")

    assert sorted(taken().stamps) == ["a.yaml", "lib/__init__.py", "lib/plugin.py", "t.py"]


def test_what_is_past_the_limit_is_named(taken, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    write({"t.py": "import z", "z.py": "", "a.py": ""})

    assert (list(taken().stamps), taken().left_out) == (["t.py", "z.py"], ["a.py"])


def test_a_file_that_has_not_changed_is_linked_to_the_earlier_copy(tmp_path):
    def take(copy, earlier=None):
        time.sleep(0.06)
        here = os.getcwd()
        return snapshot.take(here, [], here, [here], [], str(tmp_path / copy), earlier)

    write({"lib/same.py": "1", "edited.py": "1"})
    first = take("first")
    write({"edited.py": "2"})
    take("second", snapshot.Earlier(str(tmp_path / "first"), first.stamps))

    assert (tmp_path / "second/lib/same.py").samefile(tmp_path / "first/lib/same.py")
    assert [(tmp_path / each / "edited.py").read_text() for each in ("first", "second")] == ["1", "2"]


def test_an_edit_of_the_same_size_in_the_same_second_is_not_hidden_by_bytecode(taken):
    def run(source, at):
        write({"shapes.py": source})
        os.utime("shapes.py", (at, at))
        taken()
        return subprocess.check_output([sys.executable, "-E", "t.py"], text=True).strip()

    write({"t.py": "import shapes; print(shapes.SIDES)"})
    assert run("SIDES = 3", at=1000.1) == "3"
    os.utime(*Path("__pycache__").iterdir(), (1000.4, 1000.4))
    assert run("SIDES = 4", at=1000.8) == "4"
