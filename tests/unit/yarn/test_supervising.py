"""A held ApplicationMaster runs one job after another in one process. YARN and HDFS are stood in for."""

import gc
import json
import os
import threading
from unittest import mock

import pytest

from tests.unit.config.plans import plan
from tests.unit.files import write
from tfrun.backends.submitting import new_access, new_document
from tfrun.backends.yarn.container import layout, master, supervising
from tfrun.backends.yarn.container.managers import Managers
from tfrun.core.ledger import CANCELLED
from tfrun.runtime.net import threaded_server
from tfrun.runtime.record.documents import encode_document
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import StoreError


def cancelled_job(name):
    planned, staging = plan(script=write("train.py"), workers=1), os.path.abspath(name)
    job = new_document(planned, planned.spec, None, "", None, None)
    job.update(backend="yarn", queue=None, roles={}, staging=staging, hadoop_store=None)
    write(f"{staging}/cancel")
    application = mock.Mock(host="127.0.0.1", attempt=1)
    application.files.exists, application.tokens.current = os.path.exists, bytes
    return application, job


def run_cancelled_job(name):
    application, job = cancelled_job(name)
    with threaded_server.listen(application.host) as listener:
        return supervising.Run(application, job).run(listener, [])


def in_use():
    gc.collect()
    return len(os.listdir("/dev/fd")), threading.active_count()


def test_a_job_that_has_ended_leaves_no_descriptor_or_thread(monkeypatch):
    monkeypatch.setattr(supervising, "HadoopStore", lambda files, url: FolderStore(url))
    descriptors, threads = in_use()

    for name in ("first", "second"):
        assert run_cancelled_job(name).state == CANCELLED
        assert FolderStore(name).read("status.json")

    for is_last in Backoff(0.1, timeout_s=5):
        now = in_use()
        if now[0] <= descriptors and now[1] <= threads:
            break
        assert not is_last, f"{now} descriptors and threads, from {(descriptors, threads)}"


@pytest.mark.parametrize(("later_s", "is_my_turn"), [(-1, False), (1, True)])
def test_a_trial_waits_for_an_earlier_one_and_not_for_its_retry(monkeypatch, later_s, is_my_turn):
    monkeypatch.setattr(supervising, "HadoopStore", lambda files, url: FolderStore(url))
    monkeypatch.setattr(supervising, "_TURN_LOOK_S", 0)
    application, job = cancelled_job("jobs/second")
    other = {"ended_at": None, "created_at": job["created_at"] + later_s}
    FolderStore("jobs/first").write("status.json", encode_document(other))

    assert supervising.Run(application, job)._have_ended(["first"]) is is_my_turn


def test_a_held_job_whose_end_cannot_be_recorded_ends_its_hold_and_leaves_its_verdict_with_yarn(monkeypatch):
    application, job = cancelled_job("jobs/train")
    job.update(hold={"key": "k", "seconds": 0.1}, held=new_access("application_1_1"))
    taker = {"run_id": job["run_id"], "staging": job["staging"], "seconds": 0.1}
    write(f"holds/application_1_1/{layout.TAKEN_FILE}", json.dumps(taker))
    application.files.names, application.managers.register.return_value = os.listdir, []
    for module in (master, supervising):
        monkeypatch.setattr(module, "HadoopStore", lambda files, url: FolderStore(url))
    monkeypatch.setattr(master, "Application", lambda job: application)
    monkeypatch.setattr(master._Hold, "_await_submission", lambda hold, taker: job)
    monkeypatch.setattr(supervising, "_CONCLUDE_TRIES", 1)
    monkeypatch.setattr(supervising.StagingRecorder, "conclude", mock.Mock(side_effect=StoreError("no quota left")))

    master._run(job)

    final_status, diagnostics = application.end.call_args.args
    assert (final_status, diagnostics.partition(":")[0]) == ("KILLED", "The tfrun job cancelled")
    application.files.remove.assert_called_once_with(os.path.abspath("holds/application_1_1"))


def test_yarn_is_told_of_an_end_whose_reason_is_not_utf8():
    jvm = mock.Mock()

    Managers(jvm, mock.Mock(), {"roles": {}}).unregister("FAILED", "caf\udce9 and café")

    _, diagnostics, _ = jvm.java().createAMRMClient().unregisterApplicationMaster.call_args.args
    assert diagnostics.encode() == "caf\\udce9 and café".encode()
