"""Steps and metrics, from `tfrun.report`."""

import math

from tests.conformance.jobs import ends, wait_for_line, wait_until
from tests.local.commands import cli, cli_json


def test_reports_are_shown_while_it_runs_and_survive_a_restart(jobs):
    job = jobs.start(
        """
        import tfrun
        for step in range(1, 6) if ATTEMPT == 1 else range(4, 11):
            time.sleep(0.02)
            tfrun.report(step=step, total_steps=10, loss=1 / step if TASK == "worker-0" else 9, note="not a number")
        if ATTEMPT == 1:
            hold()
            crash()
        tfrun.report(accuracy=0.75, late_loss=float("nan"))
        """
    )
    wait_for_line(job, "holding", "worker-0", "worker-1")
    running = wait_until(lambda: job.status().progress, lambda seen: seen and seen.metrics == {"loss": 0.2})
    assert (running.step, running.total_steps) == (5, 10)
    assert 0 < running.steps_per_s <= 51 and running.eta_s == round(5 / running.steps_per_s, 1)
    assert "step 5 of 10" in cli("status").stdout

    jobs.go(job, "worker-0")
    status = ends(job, "Succeeded", restarts=1)

    progress = cli_json("status", job.name)["progress"]
    assert (progress["step"], progress["eta_s"]) == (10, None)
    assert progress["metrics"] == {"loss": 0.1, "accuracy": 0.75, "late_loss": None}
    assert any("late_loss became NaN at step 10" in notice for notice in status.notices)
    # Until the first task has reported, another speaks for the job.
    rows = [row for row in job.metrics() if row.get("loss", 9) != 9]
    assert [(row["attempt"], row["step"], row["loss"]) for row in rows] == [
        *((1, step, 1 / step) for step in range(1, 6)),
        *((2, step, 1 / step) for step in range(4, 11)),
    ]
    assert math.isnan(rows[-1]["late_loss"])
