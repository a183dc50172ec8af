"""A record's way from the supervisor's folder to a store, and back to a reader."""

import pytest

from tfrun.core.log import LogReader
from tfrun.runtime.record.recorder import FolderRecorder
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import Appender, StoreError
from tfrun.runtime.storage.stored_record import RecordUpload, StoredLog


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return str(tmp_path / "spool")


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


def line(number):
    labels = {"task": "worker-0", "source": "a", "attempt": 1, "stream": "stdout", "time": 0}
    return {"type": "lines", **labels, "first": number, "count": 1, "text": f"{number}\n"}


def texts(lines):
    return [text for entry in LogReader().read(lines) for text in entry.texts]


def test_the_log_arrives_whole_and_once_through_refusals_and_rotations(spool, store, monkeypatch):
    refusals, put = [], FolderStore.put

    def refusing(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return put(*arguments, **options)

    monkeypatch.setattr(FolderStore, "put", refusing)
    recorder, upload, log = FolderRecorder(spool, rotate_bytes=2500), RecordUpload(spool, store), StoredLog(store)
    followed = []
    for number in range(1, 101):
        recorder.append({"type": "notice", "time": 0, "text": str(number)})
        if number % 20 == 10:
            refusals.append(StoreError("busy"))
            with pytest.raises(StoreError):
                upload.flush()
        elif number % 20 == 0:
            upload.flush()
            followed += log.new_lines()

    assert texts(followed) == texts(StoredLog(store).lines()) == list(map(str, range(1, 101)))


def test_a_long_log_is_a_few_files_however_often_it_is_sent(spool, store, monkeypatch):
    monkeypatch.setattr(Appender, "full_bytes", 10_000)
    recorder, upload = FolderRecorder(spool), RecordUpload(spool, store)
    for number in range(1, 201):
        recorder.append(line(number))
        upload.flush()

    assert len(store.list()) == 3
    assert texts(StoredLog(store).lines()) == list(map(str, range(1, 201)))


def test_a_rotating_copy_stays_bounded_and_says_what_went(spool, store):
    recorder, upload = FolderRecorder(spool, rotate_bytes=1000), RecordUpload(spool, store, rotates=True)
    for number in range(1, 41):
        recorder.append(line(number))
        upload.flush()

    gap, *kept = texts(StoredLog(store).lines())
    assert len(store.list()) == 2
    assert f"{40 - len(kept)} earlier lines dropped: the log rotates" in gap
    assert kept == list(map(str, range(41 - len(kept), 41)))


def test_a_new_supervisor_adds_to_the_log_and_nothing_follows_the_final_status(tmp_path, store):
    for number in (1, 2):
        (spool := tmp_path / str(number)).mkdir()
        recorder, upload = FolderRecorder(str(spool)), RecordUpload(str(spool), store)
        recorder.append(line(number))
        recorder.save("status.json", {"state": "Running"})
        upload.flush()
    upload.conclude(b"final")
    upload.flush()

    assert (texts(StoredLog(store).lines()), store.read("status.json")) == (["1", "2"], b"final")


def test_the_stored_status_is_never_older_than_the_stored_log(spool, store, monkeypatch):
    recorder, upload, write = FolderRecorder(spool), RecordUpload(spool, store), store.write
    recorder.append(line(1))
    upload.flush()

    def task_starts_meanwhile(*arguments):
        monkeypatch.setattr(store, "write", write)
        recorder.save("status.json", {"task": "Running"})
        recorder.append(line(2))
        return write(*arguments)

    recorder.save("status.json", {"task": "Pending"})
    monkeypatch.setattr(store, "write", task_starts_meanwhile)
    upload.flush()

    assert texts(StoredLog(store).lines()) == ["1", "2"]
    assert b"Running" in store.read("status.json")
