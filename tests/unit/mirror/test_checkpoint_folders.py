"""Checkpoints that are a folder of files from one task or several, as PyTorch's and JAX's libraries save them."""

import json
import shutil
import struct

import pytest

from tests.unit.mirror.samples import zipped
from tests.unit.mirror.stores import Task, contents, failing
from tfrun.backends.copying import copy_outputs
from tfrun.client.resuming import copy_source
from tfrun.runtime.storage import folder_marks
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import StoreError

HUGGING_FACE = ("checkpoint-{}", ["model.safetensors", "optimizer.pt", "trainer_state.json"])
ORBAX = ("ckpt/{}", ["_CHECKPOINT_METADATA", "commit_success.txt", "default/d/0a1b", "default/manifest.ocdbt"])


@pytest.fixture
def first():
    return Task("worker-0", attempt=1)


@pytest.fixture
def second():
    return Task("worker-1", attempt=1)


def save(task, folder, names):
    for name in names:
        task.write(f"{folder}/{name}", folder)


def after_a_restart():
    shutil.rmtree("new", ignore_errors=True)
    return sorted(Task("new", attempt=2).files())


def settle(*tasks):
    for task in tasks:
        task.push(running=True)


@pytest.mark.parametrize(("folder", "names"), [HUGGING_FACE, ORBAX], ids=["hugging face", "orbax"])
@pytest.mark.parametrize("running", [True, False])
def test_a_restart_finds_only_whole_folders_and_at_least_one_after_every_change(first, folder, names, running):
    old, new = ([f"{folder.format(step)}/{name}" for name in names] for step in (1, 2))
    save(first, folder.format(1), names)
    settle(first)
    save(first, folder.format(2), names)
    shutil.rmtree(first.folder / folder.format(1))
    seen = []
    first.store.changed = lambda name: seen.append(after_a_restart())
    settle(first) if running else None
    first.push(running=False)

    assert seen[0] == old and seen[-1] == new == sorted(first.store.files())
    assert all(found == old or set(found) >= set(new) for found in seen)


def is_marked(task, folder):
    return f"{folder}/.worker-0.tfrun-incomplete" in task.store.files()


def fail_to_store(task, *names):
    for name in names:
        task.write(name, "new")
    task.store.before_put = failing(names[-1])
    with pytest.raises(StoreError):
        task.push(running=True)
    task.store.before_put = lambda name: None


def test_files_that_follow_the_listing_keep_their_folder_marked(first):
    first.write("step_1/model.pt", "1")
    first.store.changed = lambda name: name.endswith("model.pt") and first.write("step_1/optimizer.pt", "1")
    first.push(running=True)
    assert is_marked(first, "step_1")

    settle(first)
    assert sorted(first.store.files()) == ["step_1/model.pt", "step_1/optimizer.pt"]


def test_a_folder_is_marked_again_when_its_save_goes_on_after_a_pause(first):
    first.write("step_1/model.pt", "1")
    settle(first)
    fail_to_store(first, "step_1/optimizer.pt")

    assert is_marked(first, "step_1")
    # It is all that there is.
    assert after_a_restart() == ["step_1/model.pt"]


def test_numbered_shards_of_one_save_are_all_waited_for(first):
    save(first, "step_1", ["shard_0.pt", "shard_1.pt", "state.json"])
    settle(first)
    shutil.rmtree(first.folder / "step_1")
    fail_to_store(first, "step_2/state.json", "step_2/shard_0.pt", "step_2/shard_1.pt")

    assert after_a_restart() == ["step_1/shard_0.pt", "step_1/shard_1.pt", "step_1/state.json"]


def test_a_script_that_keeps_a_pointer_to_its_latest_folder_gets_them_all(first):
    save(first, "global_step1", ["model.pt"])
    settle(first)
    fail_to_store(first, "latest", "global_step2/a.pt", "global_step2/b.pt")

    assert "global_step2/a.pt" in after_a_restart()


def test_a_folder_whose_model_was_pruned_before_its_upload_loses_its_mark(first):
    fail_to_store(first, "epoch_1/metrics.json", "epoch_1/model.pt")
    (first.folder / "epoch_1/model.pt").unlink()
    first.push(running=False)

    assert list(first.store.files()) == ["epoch_1/metrics.json"]


def test_a_folder_that_gets_every_save_is_not_marked_after_a_restart(first):
    first.write("ckpt1/epoch5.pt", "5")
    first.push(running=False)
    first.pull()
    (first.folder / "ckpt1/epoch5.pt").unlink()
    fail_to_store(first, "ckpt1/epoch6.pt")

    assert list(first.store.files()) == ["ckpt1/epoch5.pt"]


def test_a_folder_that_is_replaced_during_its_last_upload_is_whole(first):
    def save_again(name):
        if name == "step_1/model.pt":
            shutil.rmtree(first.folder / "step_1")
            first.write("step_2/model.pt", "2")

    first.write("step_1/model.pt", "1")
    first.store.changed = save_again
    first.push(running=True)

    assert not is_marked(first, "step_1")


@pytest.mark.parametrize("next_name", ["last.pt", "epoch{}.pt"])
@pytest.mark.parametrize("is_old", [True, False])
def test_a_folder_that_gets_every_save_is_not_marked_for_the_latest(first, monkeypatch, next_name, is_old):
    for step in range(2):
        first.write(f"ckpt0/{next_name.format(step)}", str(step))
        first.push(running=True)
    if is_old:
        monkeypatch.setattr(folder_marks, "_NEW_FOR_S", 0)
    first.write(f"ckpt0/{'best.pt' if is_old else next_name.format(2)}", "later")
    first.store.before_put = failing(".pt")
    with pytest.raises(StoreError):
        first.push(running=True)

    assert not is_marked(first, "ckpt0")


def save_shards(step, *tasks):
    """As torch.distributed.checkpoint does."""
    for rank, task in enumerate(tasks):
        task.write(f"step-{step}/__{rank}_0.distcp", str(step))
    tasks[0].write(f"step-{step}/.metadata", b"\x80\x04\x8c\x0c__0_0.distcp\x94\x8c\x0c__1_0.distcp\x94.")


def shards(step):
    return [f"step-{step}/{name}" for name in (".metadata", "__0_0.distcp", "__1_0.distcp")]


@pytest.mark.parametrize("began_to_upload", [True, False])
def test_the_last_whole_checkpoint_outlives_a_task_that_never_stored_its_shard(first, second, began_to_upload):
    save_shards(1, first, second)
    settle(first, second)
    save_shards(2, first, second)
    shutil.rmtree(first.folder / "step-1")
    if began_to_upload:
        second.store.before_put = failing(".distcp")
        with pytest.raises(StoreError):
            second.push(running=True)
    first.push(running=False)

    replacement, said = Task("replacement", attempt=2, task="worker-1"), []
    assert first.pull() == ["step-2"]
    assert sorted(first.files()) == sorted(replacement.files()) == shards(1)
    assert not (first.folder / "step-2").exists()
    copy_source(first.store.root, "resumed", {}, said.append)
    assert sorted(contents("resumed")) == shards(1)
    assert said == ["step-2 was not stored whole, so the job goes on without it."]

    save_shards(2, first, replacement)
    shutil.rmtree(first.folder / "step-1")
    replacement.push(running=False)
    first.push(running=False)
    assert sorted(first.store.files()) == shards(2)


def test_a_folder_that_was_skipped_leaves_no_mark(first):
    save(first, "step-1", ["a.pt", "b.pt"])
    first.store.before_put = failing("b.pt")
    with pytest.raises(StoreError):
        first.push(running=True)
    first.store.before_put = lambda name: None
    shutil.rmtree(first.folder / "step-1")
    save(first, "step-2", ["a.pt", "b.pt"])
    first.push(running=False)

    assert sorted(first.store.files()) == ["step-2/a.pt", "step-2/b.pt"]


def test_a_folder_is_whole_with_the_files_that_were_rescued(first):
    save(first, "step-1", ["a.pt", "b.pt"])
    first.store.before_put, rescue = failing("b.pt"), FolderStore("rescue")
    with pytest.raises(StoreError):
        first.push(running=False)
    first.mirror.rescue(rescue)
    copy_outputs([first.store, rescue], "fetched", is_running=False)

    assert sorted(contents("fetched")) == ["step-1/a.pt", "step-1/b.pt"]


def test_deleting_an_old_copy_leaves_what_another_task_has_stored_since(first, second):
    second.write("last/part-1", "old")
    second.write("last/stale", "old")
    second.push(running=False)
    first.pull()
    shutil.rmtree(first.folder / "last")
    second.write("last/part-1", "newer")
    second.push(running=False)
    first.push(running=False)

    assert first.store.files() == {"last/part-1": b"newer"}


def safetensors(size):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


@pytest.mark.parametrize("name", ["checkpoint.pth.tar", "pytorch_model.bin", "checkpoint", "model.safetensors"])
def test_a_half_written_model_does_not_replace_a_whole_one(first, name):
    whole = safetensors(500) if name.endswith("tensors") else zipped(b"x" * 500)
    first.write(name, whole)
    first.push(running=False)
    first.write(name, whole[:-30])
    first.push(running=False)

    assert first.store.files() == {name: whole}


@pytest.mark.parametrize("content", [b"", b"tokens"])
def test_other_files_of_such_names_are_stored_as_they_are(first, content):
    first.write("train.bin", content)
    first.push(running=False)

    assert first.store.files() == {"train.bin": content}
