"""An agent that was cut off, and has been replaced, changes nothing that its replacement stored."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.unit.mirror.samples import restored_step, save
from tests.unit.mirror.stores import Gate, Task, WatchedStore
from tfrun.runtime.storage.fence import Fence, Replaced
from tfrun.runtime.storage.store import StoreError

SAMPLE = Path(__file__).parents[1] / "stored/format-1/fences"


@pytest.fixture
def old():
    task = Task("old", attempt=1, task="chief")
    save(task, 1)
    task.push(running=True)
    return task


def replace(step):
    new = Task("new", attempt=2, task="chief")
    save(new, step)
    new.push(running=True)
    return new


def test_a_replaced_agent_stores_removes_and_rescues_nothing(old):
    save(old, 2)
    new = replace(9)
    old.store.calls.clear()

    for action in (lambda: old.push(running=False), lambda: old.mirror.rescue(WatchedStore("other"))):
        with pytest.raises(Replaced, match=r"chief now runs in new \(attempt 2\), so old may no longer") as raised:
            action()
        assert raised.value.permanent
    assert old.store.writes() == []
    assert new.store.files() == new.files()


def test_a_put_that_was_under_way_is_refused_by_the_store(old):
    save(old, 2)
    gate = old.store.before_commit = Gate("checkpoint")
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(old.push, running=False)
        assert gate.reached.wait(240)
        new = replace(9)
        gate.open.set()

    assert isinstance(late.exception(), Replaced)
    assert new.store.files() == new.files()
    assert restored_step(new.store.files()) == 9


def test_a_late_put_that_lands_first_does_not_block_the_replacement(old):
    save(old, 2)
    gate = old.store.before_commit = Gate("checkpoint")
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(old.push, running=False)
        assert gate.reached.wait(240)
        new = Task("new", attempt=2, task="chief")
        gate.open.set()
    assert isinstance(late.exception(), Replaced)
    assert "ckpt-1.index" in new.store.files()

    save(new, 9)
    new.push(running=True)
    assert new.store.files() == new.files()


def test_a_removal_that_was_under_way_is_made_good(old):
    old.write("notes", "old")
    old.push(running=True)
    (old.folder / "notes").unlink()
    gate = old.store.before_remove = Gate("notes")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(old.push, running=False)
        assert gate.reached.wait(240)
        new = replace(9)
        new.write("notes", "newer")
        new.push(running=True)
        gate.open.set()
    new.push(running=False)

    assert new.store.files() == new.files()


def test_tasks_of_one_attempt_may_write_the_same_names():
    tasks = [Task(name, attempt=1) for name in ("worker-0", "worker-1")]
    for text in ("first", "second"):
        for number, task in enumerate(tasks):
            task.store.calls.clear()
            for name in "abcde":
                task.write(name, f"{text} of {number}")
            task.push(running=True)
            assert task.store.files() == task.files()
            assert task.store.calls.count("list") <= 1


def test_a_task_gives_way_to_a_peer_that_stores_the_same_name_during_its_upload():
    slow, fast = (Task(name, attempt=1) for name in ("worker-0", "worker-1"))
    slow.write("model", "slow")
    slow.store.before_commit = lambda name: (fast.write("model", str(slow.store.calls)), fast.push(running=True))
    slow.push(running=False)
    slow.pull()

    assert slow.store.calls.count("put model") == 2
    assert slow.files() == slow.store.files() == fast.files()


def test_an_agent_that_restarts_in_its_pod_may_still_push(old):
    save(old, 2)
    Task("old", task="chief").push(running=False)

    assert restored_step(old.store.files()) == 2


def test_who_may_take_a_task():
    store = WatchedStore("fences")
    first, second, third = (Fence(store, "chief", writer) for writer in "abc")
    first.take(1)
    first.take(1)
    second.take(1)  # The pod was replaced before the attempt began.
    with pytest.raises(Replaced):
        first.take(1)
    second.take(2)
    with pytest.raises(Replaced):
        third.take(1)

    shutil.rmtree("fences")
    first.take(1)
    second.check()
    second.take(2)
    with pytest.raises(Replaced):
        first.check()


def test_a_take_that_is_overtaken_is_refused():
    slow, fast = WatchedStore("fences"), WatchedStore("fences")
    slow.before_commit = lambda name: Fence(fast, "chief", "later").take(3)

    with pytest.raises(Replaced):
        Fence(slow, "chief", "earlier").take(2)
    Fence(fast, "chief", "later").check()


def test_a_fence_of_format_1_is_read_and_written():
    Fence(WatchedStore("written"), "worker-0", "job-worker-0-x7k2p").take(3)
    assert WatchedStore("written").files() == WatchedStore(SAMPLE).files()

    with pytest.raises(Replaced, match=r"job-worker-0-x7k2p \(attempt 3\)"):
        Fence(WatchedStore(shutil.copytree(SAMPLE, "stored")), "worker-0", "another").take(2)


def test_a_damaged_fence_is_written_over_and_a_newer_format_is_not():
    store = WatchedStore("fences")
    store.write("chief.json", b"")
    Fence(store, "chief", "a").take(1)
    assert b'"writer": "a"' in store.read("chief.json")

    store.write("chief.json", b'{"format": 2}')
    with pytest.raises(StoreError, match="Upgrade tfrun"):
        Fence(store, "chief", "a").take(2)
