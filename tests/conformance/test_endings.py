"""A job that has trained ends well and leaves nothing, whatever its other processes do."""

import time

import pytest

from tests.conformance.jobs import ends, task_of, texts, wait_for_line, wait_for_task


@pytest.mark.thorough("kubernetes", "yarn")
def test_the_chief_ends_a_job_whose_ps_ignores_sigterm_and_whose_workers_never_exit(jobs):
    job = jobs.start(
        """
        if TASK == "ps-0":
            ignore_sigterm()
        hold()
        """,
        chief=True,
        workers=2,
        ps=1,
        grace=2,
    )
    wait_for_line(job, "holding", "ps-0", "worker-0", "worker-1")
    jobs.go(job, "chief-0")
    status = ends(job, "Succeeded")

    assert {task.name for task in status.tasks if task.state == "Stopped"} == {"ps-0", "worker-0", "worker-1"}
    assert texts(job, "ps-0") == ["holding", "ignoring SIGTERM"]
    jobs.assert_nothing_left(job)


@pytest.mark.thorough("kubernetes", "yarn")
def test_the_evaluator_gets_time_to_finish_after_training(jobs):
    job = jobs.start(
        """
        if TASK == "worker-0":
            (OUTPUTS / "model").write_text("weights")
        else:
            hold()
            (OUTPUTS / "score").write_text("scored " + (OUTPUTS / "model").read_text())
        """,
        workers=1,
        evaluator=True,
        grace=0,
        shared_outputs=True,
    )
    wait_for_task(job, "worker-0", "Succeeded")
    time.sleep(4)  # Longer than any other task is left running.
    assert job.status().state == "Running"
    jobs.go(job, "evaluator-0")

    assert task_of(ends(job, "Succeeded"), "evaluator-0").state == "Succeeded"
    assert (job.fetch() / "score").read_text() == "scored weights"


def test_an_evaluator_that_never_finishes_is_stopped_and_the_job_succeeds(jobs):
    job = jobs.start("TASK == 'evaluator-0' and hold()", workers=1, evaluator=True, evaluator_timeout=1)
    status = ends(job, "Succeeded")

    assert task_of(status, "evaluator-0").state == "Stopped"
    assert "--evaluator-timeout" in status.note


def test_grandchildren_outlive_neither_their_attempt_nor_the_job(jobs):
    job = jobs.start(
        """
        def is_alive(pid):
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return False
            return True

        pids = OUTPUTS / "pids"
        if ATTEMPT > 1:
            print("alive:", [pid for pid in json.loads(pids.read_text()) if is_alive(pid)])
        read_end, write_end = os.pipe()
        for own_session in (False, True):
            if os.fork() == 0:
                own_session and os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                if os.fork() == 0:
                    os.write(write_end, b"%d\\n" % os.getpid())
                    time.sleep(3600)
                os._exit(0)
        with open(read_end) as pipe:
            pids.write_text(json.dumps([int(pipe.readline()), int(pipe.readline())]))
        if ATTEMPT == 1:
            crash()
        """,
        workers=1,
    )
    ends(job, "Succeeded", restarts=1)

    assert [line.text for line in job.logs() if line.stream == "stdout"] == ["alive: []"]
    jobs.assert_nothing_left(job)
