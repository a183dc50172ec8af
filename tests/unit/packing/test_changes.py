"""A held job sends only what has changed, and its tasks get the same files as from a whole archive."""

import base64
import io
import os
import tarfile
import time
from pathlib import Path

import pytest

from tests.unit.config.plans import plan
from tests.unit.files import write
from tfrun.backends import shipping
from tfrun.backends.holds import folder_of, terms_of
from tfrun.backends.submitting import new_document
from tfrun.runtime import files
from tfrun.runtime.agent.workspace import WorkspaceSite
from tfrun.runtime.holding import Hold


def contents(folder):
    return {
        os.path.relpath(path, folder): path.is_dir() or (path.read_bytes(), os.access(path, os.X_OK))
        for path in Path(folder).rglob("*")
    }


@pytest.fixture
def run(tmp_path_factory):
    """Pack the project, and lay it out as a held task does. Return the names that were sent as changes."""
    machine = tmp_path_factory.mktemp("machine")
    work, held = machine / "work", machine / "held"
    held.mkdir()
    for name in ("train.py", "lib/a.py", "lib/b.py", "gone/c.py"):
        write(name, name)

    def run(task=lambda code: None):
        time.sleep(0.06)
        job = plan(backend="k8s", script="train.py", hold="1m")
        project, folder = shipping.pack_project(job), folder_of(terms_of(job)["key"])
        project.packed.keep(folder)
        document = new_document(job, project.spec, None, "", str(machine / "outputs"), project)
        archive = b"".join(project.code.chunks())
        (machine / "code").write_bytes(archive)
        site = WorkspaceSite(document, "worker-0", ("", 0), str(work), str(machine / "code"))
        site.hold = Hold("", str(held), "")
        site.prepare(1, print)
        restored = shipping.saved_job(document, lambda: archive, restore_code=True).moved[1]
        assert contents(work / "code") == contents(restored) == contents(os.getcwd())
        run.inode = (work / "code/train.py").stat().st_ino, (work / "code/train.py").stat().st_ctime_ns
        task(work / "code")
        site.leaving()
        files.remove_tree(str(work))
        if changes := project.workspace.get("changes"):
            with tarfile.open(fileobj=io.BytesIO(base64.b64decode(changes["archive"]))) as tar:
                return tar.getnames()
        return None

    return run


def test_only_edited_and_new_files_are_sent_and_removed_ones_go(run):
    assert run() is None
    untouched = run.inode
    assert run() == []

    stamp = os.stat("lib/a.py")
    write("lib/a.py", "lib/A.py")
    os.utime("lib/a.py", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    os.chmod("lib/b.py", 0o755)
    write("new/d.py")
    assert run() == ["lib/a.py", "lib/b.py", "new/d.py"]
    files.remove_tree("new")
    assert run() == ["lib/a.py", "lib/b.py"]
    assert run.inode == untouched


def test_a_file_that_was_removed_is_not_sent_again(run):
    run()
    files.remove_tree("gone")
    write("gone", "a file where a folder was")
    assert run() is None
    assert run() == []


def test_what_the_last_task_did_to_its_code_is_undone(run):
    def make_a_mess(code):
        (code / "lib/a.py").write_text("lib/A.py")
        (code / "lib/b.py").unlink()
        (code / "lib/b.py").symlink_to("a.py")
        (code / "__pycache__").mkdir()
        (code / "__pycache__/train.pyc").touch()
        (code / "empty").mkdir()
        (code / "gone").chmod(0o500)

    run(make_a_mess)
    assert run(make_a_mess) == []
    assert run() == []


def test_large_changes_make_a_new_archive_that_the_next_job_builds_on(run):
    run()
    Path("weights.bin").write_bytes(os.urandom(2**18))
    assert run() is None
    assert run() == []
