"""Looking at a job and acting on it."""

import os
import time
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import attempts_run, ends, texts, unique_name, wait_for_line, wait_for_task


def test_cancel_gives_the_grace_period_keeps_the_record_and_is_harmless_twice(jobs):
    job = jobs.start(
        """
        save_on_sigterm(0.5) if TASK == "worker-0" else ignore_sigterm()
        hold()
        """,
        grace=4,
    )
    wait_for_line(job, "holding", "worker-0", "worker-1")
    with pytest.raises(TimeoutError):
        job.wait(0.1)

    assert job.cancel().state == "Cancelled"
    assert job.cancel().state == "Cancelled"
    assert ends(job, "Cancelled").cause is None
    assert texts(job, "worker-0") == ["holding", "saved"]
    assert texts(job, "worker-1") == ["holding", "ignoring SIGTERM"]
    assert os.listdir(job.fetch()) == ["saved-worker-0"]
    jobs.assert_nothing_left(job)


def test_if_exists_refuses_attaches_or_replaces_and_delete_removes_a_running_job(jobs):
    name = unique_name()
    first = jobs.start("print('first'); hold()", name=name, workers=1)
    wait_for_line(first, "holding", "worker-0")
    second = "print('second'); ignore_sigterm(); hold()"

    with pytest.raises(tfrun.BadInput, match="--if-exists"):
        jobs.start(second, name=name)
    assert texts(jobs.start(second, name=name, if_exists="attach")) == ["first", "holding"]

    job = jobs.start(second, name=name, workers=1, if_exists="replace")
    wait_for_line(job, "holding", "worker-0")
    assert texts(tfrun.get(name)) == ["second", "holding"]
    wait_for_task(job, "worker-0", "Running")
    assert [each.state for each in tfrun.jobs() if each.name == name] == ["Running"]

    job.delete()
    jobs.assert_nothing_left(job)
    assert name not in [each.name for each in tfrun.jobs()]
    with pytest.raises(tfrun.NoSuchJob):
        tfrun.get(name).status()


def test_fetch_brings_the_outputs_and_resume_carries_them_into_a_new_job(jobs, tmp_path):
    source = """
        print("started")
        steps = OUTPUTS / "deep/er/steps"
        steps.parent.mkdir(parents=True, exist_ok=True)
        with open(steps, "a") as file:
            file.write(os.environ["TFRUN_JOB"] + " ")
        (OUTPUTS / "model é.bin").write_bytes(bytes(range(256)) * 12_000)
    """
    first = jobs.start(source, workers=1)
    ends(first, "Succeeded")
    second = jobs.start(source, workers=1, resume=first.name)

    assert second.wait().state == "Succeeded"
    assert second.cancel().state == "Succeeded"
    assert attempts_run(second) == {"worker-0": [1]}
    assert (second.fetch(tmp_path / "new/folder") / "deep/er/steps").read_text() == f"{first.name} {second.name} "
    fetched = first.fetch()
    assert fetched == Path.cwd() / first.name
    assert (fetched / "deep/er/steps").read_text() == f"{first.name} "
    assert (fetched / "model é.bin").read_bytes() == bytes(range(256)) * 12_000


def test_logs_can_be_followed_and_filtered(jobs):
    began = time.time()
    job = jobs.start(
        """
        print("out", TASK)
        print("err", TASK, file=sys.stderr)
        TASK == "chief-0" and hold()
        print("no newline", end="")
        """,
        chief=True,
    )
    followed = []
    for line in job.logs(follow=True):
        followed.append(line)
        if line.text == "holding":
            jobs.go(job, "chief-0")

    assert job.status().state == "Succeeded"
    assert len(followed) == 10
    assert sorted(map(repr, followed)) == sorted(map(repr, job.logs()))
    assert {line.task for line in job.logs("worker")} == {"worker-0", "worker-1"}
    lines = list(job.logs("worker-1", attempt=1))
    assert sorted((line.stream, line.text) for line in lines) == [
        ("stderr", "err worker-1"),
        ("stdout", "no newline"),
        ("stdout", "out worker-1"),
    ]
    assert {(line.role, line.index, line.attempt) for line in lines} == {("worker", 1, 1)}
    assert all(began - 1 < line.time < time.time() + 1 for line in lines)
    with pytest.raises(tfrun.BadInput, match="worker-7"):
        job.logs("worker-7")
    with pytest.raises(tfrun.BadInput, match="attempt 2"):
        job.logs(attempt=2)


def test_run_returns_the_chiefs_result(jobs, capsys):
    offset = 100

    def train(base, *, times):
        print("training in", os.environ["TFRUN_TASK"])
        return {"task": os.environ["TFRUN_TASK"], "value": base * times + offset}

    result = tfrun.run(train, args=[6], kwargs={"times": 7}, **jobs.options(chief=True, workers=1))

    assert result == {"task": "chief-0", "value": 142}
    assert "[worker-0] training in worker-0" in capsys.readouterr().out


def test_run_raises_job_failed_with_the_cause(jobs):
    def train():
        if os.environ["TFRUN_TASK"] == "worker-1":
            raise KeyError("label")

    with pytest.raises(tfrun.JobFailed, match="worker-1 raised KeyError") as raised:
        tfrun.run(train, **jobs.options())

    cause = raised.value.cause
    assert (cause.task, cause.kind, cause.message) == ("worker-1", "error", "KeyError: 'label'")
