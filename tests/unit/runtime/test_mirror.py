"""Copying outputs to a store and back, while TensorFlow is rotating its checkpoints."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from tfrun.runtime.files import unpack
from tfrun.runtime.mirror import Mirror


class MemoryStore:
    def __init__(self):
        self.files, self.calls = {}, []
        self.before_put = lambda name: None

    def versions(self):
        return {name: str(hash(content)) for name, content in self.files.items()}

    def put(self, name, content):
        self.before_put(name)
        self.files[name] = content.read()
        self.calls.append(f"put {name}")
        return self.versions()[name]

    def get(self, name, into):
        into.write(self.files[name])

    def remove(self, name):
        del self.files[name]
        self.calls.append(f"remove {name}")


@pytest.fixture
def store():
    return MemoryStore()


def task(name, store):
    os.makedirs(name, exist_ok=True)
    return Mirror(name, store, f"{os.getcwd()}/{name}.json")


def save(folder, step):
    """As a CheckpointManager that keeps one does."""
    for part in ("data", "index"):
        Path(folder, f"ckpt-{step}.{part}").write_text(str(step))
    Path(folder, "checkpoint").write_text(f"ckpt-{step}" + " " * step)
    for part in ("data", "index"):
        Path(folder, f"ckpt-{step - 1}.{part}").unlink(missing_ok=True)


def test_data_goes_before_the_pointer_and_the_old_checkpoint_is_removed_last(store):
    chief = task("chief", store)
    save("chief", 1)
    chief.push(running=True)
    store.calls.clear()
    save("chief", 2)
    chief.push(running=True)

    assert sorted(store.calls[:2]) == ["put ckpt-2.data", "put ckpt-2.index"]
    assert store.calls[2] == "put checkpoint"
    assert sorted(store.calls[3:]) == ["remove ckpt-1.data", "remove ckpt-1.index"]


def test_a_checkpoint_that_is_rotated_away_while_it_is_sent_never_becomes_the_stores_latest(store):
    chief = task("chief", store)
    save("chief", 1)
    chief.push(running=True)
    save("chief", 2)
    store.before_put = lambda name: save("chief", 3)
    chief.push(running=True)

    assert store.files["checkpoint"].strip() == b"ckpt-1"
    assert {"ckpt-1.data", "ckpt-1.index"} <= set(store.files)
    store.before_put = lambda name: None
    chief.push(running=True)
    assert sorted(store.files) == ["checkpoint", "ckpt-3.data", "ckpt-3.index"]


def test_a_file_that_is_still_being_written_waits_and_so_does_the_one_that_it_replaces(store):
    chief = task("chief", store)
    Path("chief/epoch-1.keras").write_text("whole")
    os.utime("chief/epoch-1.keras", (1, 1))
    chief.push(running=True)
    os.unlink("chief/epoch-1.keras")
    Path("chief/epoch-2.keras").write_text("ha")
    chief.push(running=True)

    assert list(store.files) == ["epoch-1.keras"]
    chief.push(running=False)
    assert list(store.files) == ["epoch-2.keras"]


def test_a_peer_gets_what_the_store_holds_and_sends_none_of_it_back(store):
    chief, worker = task("chief", store), task("worker", store)
    for step in (1, 2):
        save("chief", step)
        chief.push(running=False)
        worker.pull()
    store.calls.clear()
    task("worker", store).push(running=False)  # an agent that has been restarted

    assert sorted(os.listdir("worker")) == ["checkpoint", "ckpt-2.data", "ckpt-2.index"]
    assert store.calls == []


def test_a_replaced_store_is_filled_again_and_no_stale_copy_overwrites_a_newer_file(store):
    chief, worker = task("chief", store), task("worker", store)
    save("chief", 1)
    store.files.update({"resumed": b"from an earlier job", "notes": b"old"})
    chief.push(running=False)
    for each in (chief, worker):
        each.pull()
    save("chief", 2)
    Path("worker/notes").write_text("newer")
    for order in ((chief, worker), (worker, chief)):
        store.files.clear()
        for each in order:
            each.use_store(str(order), leads=each is chief)
            each.push(running=False)

        assert sorted(store.files) == ["checkpoint", "ckpt-2.data", "ckpt-2.index", "notes", "resumed"]
        assert (store.files["checkpoint"].strip(), store.files["notes"]) == (b"ckpt-2", b"newer")


@pytest.mark.parametrize("name", ["../outside", "/outside", "link/outside"])
def test_neither_a_store_nor_an_archive_can_write_outside_the_folder(store, name):
    worker = task("worker", store)
    os.symlink("..", "worker/link")
    store.files[name] = b"x"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    archive.seek(0)

    for attempt in (worker.pull, lambda: unpack(archive, "worker")):
        with pytest.raises(ValueError, match="is not a path inside"):
            attempt()
    assert not os.path.exists("outside")
