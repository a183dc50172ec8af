import errno
import os
import shutil

import pytest

from tfrun.runtime.storage import working_folder
from tfrun.runtime.storage.working_folder import WorkingFolder


def write(path, content="x", at=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    if at:
        os.utime(path, (at, at))


class Task:
    def __init__(self, top):
        self.top, self.folder, self.outputs = top, top / "code", top / "outputs"
        self.copy = self.outputs / "workdir/worker-0"
        write(self.folder / "train.py")
        write(self.folder / "conf/a.yaml")
        write(top / "users-data/part-0", at=1000)
        os.utime(top / "users-data", (1000, 1000))
        (self.folder / "data").symlink_to(top / "users-data")
        self.agent().mark()

    def agent(self):
        return WorkingFolder(str(self.folder), str(self.top / "state.json"))

    def save(self):
        return self.agent().save(str(self.outputs), "worker-0")

    def kept(self):
        return sorted(str(path.relative_to(self.copy)) for path in self.copy.rglob("*") if not path.is_dir())


@pytest.fixture
def task(tmp_path):
    return Task(tmp_path)


def test_a_task_that_made_nothing_leaves_no_outputs(task):
    write(task.folder / "data/written-through-our-link")
    assert task.save() == []
    assert not task.outputs.exists()


def test_new_and_changed_files_are_saved_and_caches_are_not(task):
    for name in ("model.keras", "logs/a/b.csv", "__pycache__/m.pyc", ".tfrun/inputs/x", ".cache/pip/x", "v/pyvenv.cfg"):
        write(task.folder / name)
    write(task.folder / ".keras/datasets/mnist.npz")
    write(task.folder / "conf/a.yaml", "changed")
    os.mkfifo(task.folder / "pipe")
    task.agent().mark()
    [notice] = task.save()
    assert task.kept() == ["conf/a.yaml", "logs/a/b.csv", "model.keras"]
    assert "model.keras" in notice and "workdir/worker-0/" in notice


def test_a_second_save_copies_only_changes_and_follows_the_tasks_removals(task):
    for name in ("same", "changes", "ckpt-1"):
        write(task.folder / name)
    task.save()
    write(task.copy / "from-an-earlier-pod")
    inode = (task.copy / "same").stat().st_ino
    assert task.save() == []
    write(task.folder / "changes", "longer")
    (task.folder / "ckpt-1").unlink()
    task.save()
    assert task.kept() == ["changes", "from-an-earlier-pod", "same"]
    assert (task.copy / "changes").read_text() == "longer"
    assert (task.copy / "same").stat().st_ino == inode
    shutil.rmtree(task.folder)
    task.save()
    assert task.kept() == ["changes", "from-an-earlier-pod", "same"]


def test_links_are_kept_if_they_lead_to_what_the_task_made(task):
    write(task.folder / "runs/5/w", "five")
    write(task.top / "tmp/one", "one")
    write(task.top / "tmp/export/two", "two")
    write(task.outputs / "already")
    links = {"latest": task.folder / "runs/5", "best": "latest/w", "one": "../tmp/one", "export": "../tmp/export"}
    links |= {"mine": "../users-data", "old": "data/part-0", "code": "train.py", "gone": "nothing", "up": ".."}
    for name, target in (links | {"out": task.outputs, "loop": "loop"}).items():
        (task.folder / name).symlink_to(target)
    task.save()
    assert sorted(os.listdir(task.copy)) == ["best", "export", "latest", "one", "runs"]
    assert os.readlink(task.copy / "latest") == "runs/5"
    shutil.rmtree(task.top / "tmp")
    assert [(task.copy / name).read_text() for name in ("best", "one", "export/two")] == ["five", "one", "two"]


def test_a_link_that_an_earlier_pod_saved_is_not_written_through(task):
    write(task.copy / "run1/w", "first")
    (task.copy / "latest").symlink_to("run1")
    write(task.folder / "latest/w", "second")
    task.save()
    assert [(task.copy / name / "w").read_text() for name in ("run1", "latest")] == ["first", "second"]


@pytest.mark.parametrize(
    ("model", "data", "data_at"),
    [
        ("model.keras", ["predictions.csv"], 3000),
        ("tmp/ckpt-3.data-00000-of-00001", ["tmp/train.bin"], 3000),
        ("final.bin", ["corpus.txt"], 1000),
        ("final.bin", ["cifar.tar.gz"], 3000),
        ("final.bin", [f"datasets/{number}.jpg" for number in range(9)], 3000),
        ("net.h5", ["pretrained.h5"], 1000),
    ],
)
def test_data_does_not_crowd_out_the_model(task, monkeypatch, model, data, data_at):
    monkeypatch.setattr(working_folder, "MAX_BYTES", 1000)
    write(task.folder / model, "m" * 950, at=2000)
    for name in data:
        write(task.folder / name, "d" * (900 // len(data)), at=data_at)
    _, loud = task.save()
    assert task.kept() == [model]
    assert loud.startswith("NOT KEPT") and data[0].partition("/")[0] in loud and "900 bytes" in loud
    assert task.save() == []


def test_the_count_of_files_is_limited_too(task, monkeypatch):
    monkeypatch.setattr(working_folder, "MAX_FILES", 3)
    monkeypatch.setattr(working_folder, "_MANY_FILES", 4)
    write(task.folder / "params.json", at=1000)
    for number in range(6):
        write(task.folder / f"images/{number}/a.jpg")
    assert "4 files in images/" in task.save()[1]
    assert "params.json" in task.kept()


def test_a_full_disk_is_an_error_that_leaves_the_last_copy_whole(task, monkeypatch):
    def fail(source, copy, size):
        copy.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write(task.folder / "model.keras", "first")
    task.save()
    write(task.folder / "model.keras", "second")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copyfileobj", fail)
        task.save()
    assert task.kept() == ["model.keras"] and (task.copy / "model.keras").read_text() == "first"
    task.save()
    assert (task.copy / "model.keras").read_text() == "second"


def test_a_file_that_cannot_be_copied_is_named_and_the_rest_are_saved(task):
    write(task.copy / "result/of-an-earlier-pod")
    write(task.folder / "result")
    write(task.folder / "other")
    assert "result (Is a directory)" in task.save()[1]
    assert task.kept() == ["other", "result/of-an-earlier-pod"]


def save_from_a_new_folder(task, content, is_restart=True):
    shutil.rmtree(task.folder)
    (task.top / "state.json").unlink()
    task.folder.mkdir()
    task.agent().mark()
    write(task.folder / "ckpt/model.pt", content)
    return task.agent().save(str(task.outputs), "worker-0", is_restart)


def test_a_later_attempt_on_another_machine_does_not_overwrite_an_earlier_ones_files(task, monkeypatch):
    monkeypatch.setattr(working_folder, "MAX_BYTES", 15)
    save_from_a_new_folder(task, "resumed", is_restart=False)
    save_from_a_new_folder(task, "step 34", is_restart=False)
    notices = [save_from_a_new_folder(task, content)[0] for content in ("step 3", "step 3", "step 5", "step 7")]

    found = {path.parts[-3]: path.read_text() for path in task.outputs.rglob("model.pt")}
    assert found == {"worker-0": "step 7", "worker-0.earlier-1": "step 34", "worker-0.earlier-2": "step 3"}
    assert "is now in workdir/worker-0.earlier-1/" in notices[0] and "was replaced" in notices[3]
