"""A held job sends only what has changed, and its tasks get the same files as from a whole archive."""

import base64
import gzip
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
    """Pack the project, and lay it out as a held task does. Return the names that were sent beside the archive."""
    machine = tmp_path_factory.mktemp("machine")
    work, held = machine / "work", machine / "held"
    held.mkdir()
    for name in ("train.py", "lib/a.py", "lib/b.py", "gone/c.py", "data.txt"):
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
        run.inode = (work / "code/data.txt").stat().st_ino, (work / "code/data.txt").stat().st_ctime_ns
        task(work / "code")
        site.leaving()
        files.remove_tree(str(work))
        beside = base64.b64decode(project.workspace["changes"]["archive"])
        run.sent_all, run.record = project.packed.stamps is not None, gzip.decompress(archive + beside)
        with tarfile.open(fileobj=io.BytesIO(beside)) as tar:
            return tar.getnames()

    return run


def test_an_edit_of_the_script_or_its_imports_and_a_new_file_are_all_that_is_sent(run):
    write("train.py", "import lib.a")
    assert (run(), run.sent_all) == (["lib/a.py", "train.py"], True)
    untouched = run.inode

    write("lib/a.py", "EDITED = 1")
    write("new/d.py")
    assert (run(), run.sent_all) == (["lib/a.py", "new/d.py", "train.py"], False)
    files.remove_tree("new")
    assert (run(), run.sent_all) == (["lib/a.py", "train.py"], False)
    assert run.inode == untouched


def test_another_file_costs_a_new_archive_at_its_first_edit_only(run):
    run()
    stamp = os.stat("lib/a.py")
    write("lib/a.py", "lib/A.py")
    os.utime("lib/a.py", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    os.chmod("lib/b.py", 0o755)
    assert (run(), run.sent_all) == (["lib/a.py", "lib/b.py", "train.py"], True)
    write("lib/a.py", "again")
    assert (run(), run.sent_all) == (["lib/a.py", "lib/b.py", "train.py"], False)


@pytest.mark.parametrize("name", ["train.py", "lib/a.py"])
def test_what_was_edited_out_of_a_file_is_in_no_later_record(run, name):
    write(name, "WORD = 'hunter2'")
    run()
    assert b"hunter2" in run.record
    write(name, "WORD = input()")
    run()
    assert b"hunter2" not in run.record


def test_a_file_that_was_removed_is_not_sent_again(run):
    run()
    files.remove_tree("gone")
    write("gone", "a file where a folder was")
    assert (run(), run.sent_all) == (["gone", "train.py"], True)
    assert b"gone/c.py" not in run.record
    assert (run(), run.sent_all) == (["gone", "train.py"], False)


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
    assert (run(make_a_mess), run.sent_all) == (["train.py"], False)
    assert (run(), run.sent_all) == (["train.py"], False)


def test_large_changes_make_a_new_archive_that_the_next_job_builds_on(run):
    run()
    Path("weights.bin").write_bytes(os.urandom(2**18))
    assert (run(), run.sent_all) == (["train.py"], True)
    assert (run(), run.sent_all) == (["train.py"], False)
