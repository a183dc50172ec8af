"""Cancelling a job on a cluster that is in trouble. YARN and HDFS are stood in for."""

import os
from unittest import mock

import pytest

from tests.unit.yarn.test_standing import RUNNING
from tfrun.backends.yarn.application_status import Report
from tfrun.backends.yarn.container.jvm import HadoopError
from tfrun.backends.yarn.container.recorder import status_document
from tfrun.backends.yarn.job import YarnJob


def running_job(session, root):
    job = YarnJob(session, {}, str(root), "train")
    os.makedirs(job.folder)
    job.write("status.json", status_document(RUNNING, "application_1_1"))
    return job


def test_a_job_is_cancelled_with_the_resource_manager_down(tmp_path):
    session = mock.Mock()
    session.report.side_effect = HadoopError("connection refused", ["ConnectException"])

    running_job(session, tmp_path).cancel(at_once=False)

    session.files.create.assert_called_once_with(f"{tmp_path}/jobs/train/cancel")


@pytest.mark.parametrize(
    ("state", "at_once", "is_killed"), [("RUNNING", False, False), ("RUNNING", True, True), ("ACCEPTED", False, True)]
)
def test_a_job_is_cancelled_though_the_quota_is_used_up(tmp_path, state, at_once, is_killed):
    session = mock.Mock()
    session.files.create.side_effect = HadoopError("the quota is exceeded", ["NSQuotaExceededException"])
    session.report.return_value = Report("application_1_1", state)
    job = running_job(session, tmp_path)
    job.ask = mock.Mock()

    job.cancel(at_once)

    assert session.kill.call_args_list == ([mock.call("application_1_1")] if is_killed else [])
    asked = [call.args[0] for call in job.ask.call_args_list]
    assert asked == ([] if is_killed else [{"type": "cancel", "at_once": False}])
