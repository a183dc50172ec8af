import pytest

from tfrun.backends.kubernetes.pod import keeping, layout
from tfrun.core.log import LogReader
from tfrun.runtime.record import FolderRecorder
from tfrun.runtime.s3 import S3Store
from tfrun.runtime.stores import StoreError


def test_the_log_reaches_s3_whole_and_once_through_refusals_and_rotations(tmp_path, monkeypatch):
    parts, refusals = [], []

    def put(_store, _name, content):
        if refusals:
            raise refusals.pop()
        parts.append(content.read())

    monkeypatch.setattr(layout, "RECORD_DIR", str(tmp_path))
    monkeypatch.setattr(keeping, "_LOG_PART_BYTES", 200)
    monkeypatch.setattr(S3Store, "put", put)
    store = keeping.JobStore({"store": {"url": "s3://b/j"}, "run_id": "r", "spec": {"roles": [{"env": {}}]}})
    recorder = FolderRecorder(str(tmp_path), rotate_bytes=1000)
    for number in range(1, 101):
        recorder.append({"type": "notice", "time": 0, "text": str(number)})
        if number % 20 == 10:
            refusals.append(StoreError("busy"))
            with pytest.raises(StoreError):
                store.upload_record()
        elif number % 20 == 0:
            store.upload_record()

    assert [entry.text for entry in LogReader().read(b"".join(parts).splitlines())] == list(map(str, range(1, 101)))
    assert max(map(len, parts)) < 300
