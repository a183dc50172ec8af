import os
from pathlib import Path

import pytest

from tests.unit.files import write
from tfrun.core.errors import BadInput
from tfrun.packing.archives import pack
from tfrun.packing.project import check_size, included, list_project


def sent(include=(), exclude=(), limit_bytes=2**20, root="."):
    root = os.path.abspath(root)
    files = {**list_project(root, exclude), **included(root, map(os.path.abspath, include))}
    check_size(files, root, limit_bytes)
    return sorted(files)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("x")


def test_ignore_files_work_as_in_git_and_tfrunignore_has_the_last_word():
    make("train.py", "a.ckpt", "keep.ckpt", "data/x", "lib/data.py", "lib/b.ckpt", "lib/notes.md", "gen.py")
    write(".gitignore", "\ufeff*.ckpt\r\n!keep.ckpt\r\n/data/\r\ngen.py\r\n.*ignore\r\n")
    write("lib/.gitignore", "!b.ckpt\n")
    write(".tfrunignore", "*.md\n!gen.py\n")

    assert sent() == ["gen.py", "keep.ckpt", "lib/b.ckpt", "lib/data.py", "train.py"]


def test_a_project_inside_a_repository_minds_the_ignore_files_above_it():
    make(".git/HEAD", "model/train.py", "model/.env", "scratch/try.py")
    write(".gitignore", ".env\nscratch/\n")

    assert (sent(root="model"), sent(root="scratch")) == (["train.py"], ["try.py"])


def test_environments_and_caches_stay_behind():
    make("train.py", ".git/HEAD", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/x.py", "conda/conda-meta/history")

    assert sent() == ["train.py"]


def test_include_wins_over_ignoring_and_brings_what_is_outside():
    make("project/train.py", "project/data/x", "project/data/y", "common/util.py")

    found = sent(root="project", exclude=["./data"], include=["project/data/x", "common"])
    assert found == ["common/util.py", "data/x", "train.py"]


def test_links_are_followed_but_not_in_circles():
    make("project/train.py", "common/util.py")
    os.symlink("../common", "project/common")
    os.symlink(".", "project/again")
    os.symlink("gone", "project/broken")

    assert sent(root="project") == ["common/util.py", "train.py"]


def test_a_project_over_the_limit_names_its_largest_folders():
    make("train.py", "checkpoints/a", "data/b")
    Path("checkpoints/a").write_bytes(b"x" * 3 * 2**20)
    Path("data/b").write_bytes(b"x" * 2**20)

    with pytest.raises(BadInput) as refusal:
        sent()
    assert "holds 4 MiB, over the limit of 1 MiB" in str(refusal.value)
    assert "largest: checkpoints/ 3 MiB, data/ 1 MiB" in str(refusal.value)
    assert "--exclude checkpoints/ --exclude data/" in str(refusal.value)


def test_an_archive_is_named_by_its_content_alone():
    first = pack({"a.py": write("a.py", "one")}, "").sha256
    os.utime("a.py", (0, 0))

    assert pack({"a.py": "a.py"}, "").sha256 == first != pack({"a.py": write("a.py", "two")}, "").sha256
