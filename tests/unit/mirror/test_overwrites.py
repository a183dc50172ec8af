"""Files that each save overwrites, such as a model and its optimizer. A reader must never get them from two saves."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.unit.mirror.samples import zipped
from tests.unit.mirror.stores import Task, WatchedStore, contents, failing
from tfrun.backends.copying import copy_outputs
from tfrun.runtime.storage import overwrites
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import StoreError

MODEL, OPTIMIZER, STATE = "last/model.pt", "last/optimizer.pt", "last/state.json"
FILES = [MODEL, OPTIMIZER, STATE]


def version(name, step):
    return zipped(f"step {step}", 2000 if "optim" in name else 1000) if name.endswith(".pt") else b"%d" % step


def whole(step, names=FILES):
    return {name: version(name, step) for name in names}


def write(task, name, content, age_s=0.0):
    os.utime(task.write(name, content), (time.time() - age_s,) * 2)


def save(task, step, names=FILES, age_s=None):
    """By default each save is 100 s after the one before, and none is recent."""
    at = time.time() - (1000 - 100 * step if age_s is None else age_s)
    for name in names:
        os.utime(task.write(name, version(name, step)), (at, at))


@pytest.fixture
def task():
    task = Task("worker-0", attempt=1)
    save(task, 1)
    task.push(running=True)
    task.store.calls.clear()
    return task


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(overwrites, "LEAST_WAIT_S", 240)
    monkeypatch.setattr(overwrites, "MOST_WAIT_S", 240)


def after_a_restart(task="worker-0"):
    """What a new machine would get if the old one were lost now, and what the store would then hold."""
    for folder in ("new", "left"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("store", "left")
    heir = Task("new", attempt=2, task=task, store="left")
    return heir.files(), heir.store.files()


def fetched(is_running=False, store=None):
    shutil.rmtree("fetched", ignore_errors=True)
    copy_outputs([store or FolderStore("store/outputs")], os.path.abspath("fetched"), is_running)
    return contents("fetched")


def break_off_at(task, name):
    task.store.before_put = lambda put: put == name and failing()(put)
    with pytest.raises(StoreError):
        task.push(running=True)
    task.store.before_put = lambda name: None


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("names", [FILES, [MODEL, OPTIMIZER], [MODEL, "last/step.txt"], ["G.pt", "D.pt"]])
def test_every_reader_gets_one_save_whenever_the_machine_is_lost(names, running):
    task, seen = Task("worker-0", attempt=1), []
    save(task, 1, names)
    task.push(running=True)
    save(task, 2, names)
    task.store.changed = lambda name: seen.append(
        [*after_a_restart(), after_a_restart("worker-1")[0], fetched(), fetched(is_running=True)]
    )
    task.push(running)

    old, new = [whole(1, names)] * 5, [whole(2, names)] * 5
    assert seen == [old] * len(names) + [new] * (len(seen) - len(names))
    assert task.store.files() == whole(2, names)


def test_the_largest_file_is_uploaded_once(task):
    save(task, 2)
    task.push(running=True)

    assert [call for call in task.store.writes() if "optimizer" in call] == [f"put {OPTIMIZER}"]


@pytest.mark.parametrize("changed", [["last.pt"], ["best.pt", "last.pt"], ["last.pt", "train.log"]])
def test_files_that_stand_alone_are_not_staged(changed):
    task = Task("worker-0", attempt=1)
    save(task, 1, ["best.pt", "config.json", "last.pt", "train.log"])
    task.push(running=True)
    task.store.calls.clear()
    save(task, 2, changed)
    task.push(running=True)

    assert sorted(task.store.writes()) == [f"put {name}" for name in changed]


def test_nothing_of_a_save_is_stored_while_one_of_its_files_is_being_written(task):
    save(task, 2, [STATE, MODEL], age_s=5)
    with (task.folder / OPTIMIZER).open("wb") as file:
        file.write(b"PK")
        file.flush()
        task.push(running=True)

    assert task.store.files() == whole(1)


@pytest.mark.parametrize("is_removed_first", [False, True])
def test_the_rest_of_a_save_is_waited_for(task, patient, is_removed_first):
    if is_removed_first:
        shutil.rmtree(task.folder / "last")
    save(task, 2, [MODEL], age_s=10)
    task.push(running=True)
    assert task.store.files() == whole(1)

    save(task, 2, [OPTIMIZER, STATE], age_s=9)
    task.push(running=True)
    assert task.store.files() == whole(2)


def test_a_task_that_is_already_in_its_next_save_is_waited_for(task, patient):
    save(task, 2, [OPTIMIZER], age_s=100)
    save(task, 3, [MODEL], age_s=1)
    task.push(running=True)

    assert task.store.files() == whole(1)


def test_a_file_that_does_not_follow_is_waited_for_only_once(task, monkeypatch):
    save(task, 2, [MODEL], age_s=890)
    task.push(running=True)
    monkeypatch.setattr(overwrites, "MOST_WAIT_S", 240)
    monkeypatch.setattr(overwrites, "LEAST_WAIT_S", 240)
    save(task, 3, [MODEL], age_s=0)
    task.push(running=True)

    assert task.store.files()[MODEL] == version(MODEL, 3)


def test_earlier_numbered_checkpoints_are_not_waited_for(patient):
    task = Task("worker-0", attempt=1)
    save(task, 1, ["epoch1.pt", "last.pt"])
    task.push(running=True)
    save(task, 2, ["epoch2.pt", "last.pt"], age_s=0)
    task.push(running=True)

    assert task.store.files() == task.files()


def test_a_file_that_was_open_before_a_save_began_does_not_hold_it_up(task, monkeypatch):
    monkeypatch.setattr(overwrites, "HEAD_START_S", 0)
    save(task, 1, ["last/results.h5"])
    task.push(running=True)
    with (task.folder / "last/results.h5").open("ab", buffering=0) as results:
        results.write(b"more")
        task.push(running=True)
        save(task, 2, age_s=1)
        task.push(running=True)

    assert task.store.files() == {**whole(2), "last/results.h5": b"1"}


def test_a_file_that_stays_open_holds_up_its_neighbours_only_for_a_time(task, monkeypatch):
    save(task, 2, age_s=1)
    with (task.folder / OPTIMIZER).open("ab"):
        task.push(running=True)
        assert task.store.files() == whole(1)

        monkeypatch.setattr(overwrites, "LONGEST_SAVE_S", 0)
        task.push(running=True)
    assert task.store.files() == {**whole(2), OPTIMIZER: version(OPTIMIZER, 1)}


def test_a_task_that_never_pauses_between_saves_still_has_them_stored(task, monkeypatch):
    for step, head_start_s in ((2, 240), (3, 0)):
        monkeypatch.setattr(overwrites, "HEAD_START_S", head_start_s)
        monkeypatch.setattr(overwrites, "_RESTLESS_S", 240)
        assert task.store.files() == whole(1)
        save(task, step, age_s=1)
        with (task.folder / OPTIMIZER).open("ab"):
            task.push(running=True)

    assert task.store.files()[MODEL] == version(MODEL, 3)


def test_other_saves_in_the_folder_do_not_prolong_the_wait(task, patient, monkeypatch):
    clock = [time.monotonic()]
    monkeypatch.setattr(overwrites, "time", SimpleNamespace(time=time.time, monotonic=lambda: clock[0]))
    for step in (2, 3, 4):
        save(task, step, [MODEL, f"last/epoch{step}.pt"], age_s=0)
        task.push(running=True)
        clock[0] += 130

    assert task.store.files()[MODEL] == version(MODEL, 4)


def test_a_file_that_has_just_been_emptied_holds_up_its_save(task):
    """For a moment it has its old time, and no process shows it as open."""
    save(task, 2, [MODEL])
    write(task, OPTIMIZER, b"", age_s=900)
    task.push(running=True)

    assert task.store.files() == whole(1)


def test_a_small_file_that_is_written_first_waits_for_its_weights(task, patient):
    save(task, 2)
    task.push(running=True)
    save(task, 3, [STATE])
    task.push(running=True)

    assert task.store.files() == whole(2)


@pytest.mark.parametrize("neighbour", ["last/results.npz", "last/backup.pt"])
def test_a_torn_file_of_another_kind_does_not_hold_the_model_back(task, neighbour):
    write(task, neighbour, zipped("1"), age_s=900)
    task.push(running=True)
    save(task, 2, age_s=5)
    write(task, neighbour, zipped("2", 999)[:500])
    task.push(running=False)

    assert task.store.files() == {**whole(2), neighbour: zipped("1")}


def test_a_torn_file_that_came_from_the_store_does_not_hold_the_model_back():
    FolderStore("store/outputs").write("ema.pt", b"")
    FolderStore("store/outputs").write("model.pt", zipped("1"))
    task = Task("worker-0", attempt=1)
    task.write("model.pt", zipped("step 2"))
    task.push(running=False)

    assert task.store.files()["model.pt"] == zipped("step 2")


def test_a_rescue_keeps_what_is_whole_of_a_save_that_was_cut_short(task):
    save(task, 2, [MODEL])
    task.write(OPTIMIZER, b"")

    assert task.mirror.rescue(FolderStore("rescue")) == [f"{MODEL}.tfrun-incomplete"]


def test_a_small_file_may_end_up_empty(task):
    save(task, 2, age_s=0)
    task.write(STATE, b"")
    task.push(running=False)

    assert task.store.files() == {**whole(2), STATE: b""}


@pytest.mark.parametrize(("name", "step"), [(OPTIMIZER, 1), (MODEL, 2), (STATE, 2)])
def test_an_upload_that_broke_off_does_not_come_back_over_a_later_one(task, name, step):
    save(task, 2)
    break_off_at(task, name)
    assert after_a_restart()[0] == fetched() == whole(step)

    save(task, 3, [STATE], age_s=0)
    task.push(running=False)
    assert task.store.files() == task.files() == after_a_restart()[0]


def test_a_restarting_task_leaves_the_upload_of_a_running_one_alone(task):
    seen = []

    def restart_another(name):
        if name in (OPTIMIZER, MODEL):
            seen.append(Task(f"evaluator-{len(seen)}", attempt=1).files())

    save(task, 2)
    task.store.before_put = restart_another
    task.push(running=True)

    assert seen[:2] == [whole(1), whole(2)]
    assert task.store.files() == whole(2)


def test_a_file_that_the_store_refuses_does_not_keep_out_the_others(task):
    task.store.before_put = failing(OPTIMIZER, permanent=True)
    save(task, 2)
    with pytest.raises(StoreError):
        task.push(running=False)

    assert task.store.files() == {**whole(2), OPTIMIZER: version(OPTIMIZER, 1)}


@pytest.mark.parametrize("is_full_at_first", [True, False])
def test_a_store_with_no_room_for_staged_files_still_gets_the_save(task, is_full_at_first):
    def refuse(name):
        is_staging = any(each.startswith(".") for each in (name, *task.store.list()))
        if is_staging and (is_full_at_first or name == MODEL):
            raise StoreError("no room", permanent=True)

    task.store.before_put = refuse
    save(task, 2)
    task.push(running=False)

    assert task.store.files() == whole(2)


def test_a_fetch_that_the_end_of_an_upload_overtakes_gets_one_save(task, monkeypatch):
    monkeypatch.setattr("tfrun.backends.copying._PAUSE_S", 0)
    save(task, 2, [MODEL, OPTIMIZER, STATE])
    break_off_at(task, STATE)
    store = WatchedStore("store/outputs")
    listed = store.list()
    store.list = lambda: dict(sorted(listed.items(), reverse=True))

    def finish(name):
        if name.startswith("."):
            task.push(running=True)
            listed.clear()
            listed.update(task.store.list())

    store.before_get = finish
    assert fetched(is_running=True, store=store) == whole(2)


def stored_with_record(record):
    store = FolderStore("store/outputs")
    store.write(".tfrun-staged/worker-0-0a1b2c3d.json", record)
    store.write(".tfrun-staged/worker-0-0a1b2c3d/state.json", b"2")
    store.write("a/model.pt", b"new")
    store.write("a/state.json", b"1")
    os.utime("store/outputs/a/state.json", (7, 7))


RECORD = b'{"format": 1, "largest": "a/model.pt", "size": 3, "crc32": 1810056261, "replaces": {"a/state.json": "%s"}}'


def test_staged_files_of_format_1_are_moved_in():
    stored_with_record(RECORD % b"1:7000000000")

    assert fetched() == after_a_restart()[0] == {"a/model.pt": b"new", "a/state.json": b"2"}


@pytest.mark.parametrize(
    "record", [RECORD % b"an older version", RECORD[:50], b"[]", b'{"format": 1, "largest": [], "replaces": {}}']
)
def test_a_record_that_is_outdated_or_damaged_changes_nothing(record):
    stored_with_record(record)

    assert fetched() == after_a_restart()[1] == {"a/model.pt": b"new", "a/state.json": b"1"}
