"""What the ignore files and `--exclude` leave out."""

import os
import subprocess

import pytest

from tests.unit.files import problems, write
from tfrun.packing.project import list_project

FILES = (
    *("train.py", "a.txt", "a b.csv", "data", "configs/a.yaml", "configs/deep/b.yaml", "configs/notes.txt"),
    *("src/data/m.py", "src/data/x.csv", "src/a.txt", "sets/labels.txt", "sets/raw/x.bin", "sets/raw/y.txt"),
)


@pytest.fixture(autouse=True)
def _project():
    for name in FILES:
        write(name)


def left_out(*exclude):
    return sorted(set(FILES) - set(list_project(os.getcwd(), exclude)))


@pytest.mark.parametrize(
    "lines",
    [
        "*;!*/;!*.py;!*.yaml",
        "sets/**;!sets/**/;!sets/**/*.txt",
        "/*;!/src;!/configs/;configs/*;!configs/deep",
        "*;!src",
        "sets/;!sets/labels.txt",
        "sets/*;!sets/labels.txt",
        "data/",
        "data",
        "**/data/**;!*.py",
        "*.txt  ;!/a.txt;# train.py",
        "a\\ b.csv;configs/**/b.yaml;?.tx[st]",
        "**;!**/;!*.bin",
        "/;[z-a];*.[z-a];train.py\\",
    ],
)
def test_a_gitignore_leaves_out_what_git_does(lines):
    write(".gitignore", lines.replace(";", "\n"))
    ours = left_out()
    subprocess.run(["git", "init", "-q"], check=True)
    kept = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-per-directory=.gitignore"], text=True)

    assert ours == sorted(set(FILES) - set(kept.split("\0")))


def test_a_path_as_a_shell_completes_it_excludes_only_that_path():
    assert left_out("./data") == left_out(os.path.abspath("data")) == ["data"]
    assert left_out(os.path.abspath("sets/raw") + "/") == ["sets/raw/x.bin", "sets/raw/y.txt"]


@pytest.mark.parametrize("name", [".gitignore", ".tfrunignore"])
def test_an_ignore_file_in_utf_16_is_refused(name):
    write(name, "sets/\r\n".encode("utf-16"))
    assert problems(left_out)[0].endswith(
        f"{name}: it is not UTF-8 text, so it would leave nothing out. Save it as UTF-8."
    )


def test_what_the_user_has_git_ignore_in_private_is_left_out_too(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", write(tmp_path / "config", f"[core]\nexcludesFile = {tmp_path}/mine"))
    write(tmp_path / "mine", "*.csv\n")
    subprocess.run(["git", "init", "-q"], check=True)
    write(".git/info/exclude", "/a.txt\n")
    write("src/.gitignore", "!x.csv\n")
    assert left_out() == ["a b.csv", "a.txt"]
