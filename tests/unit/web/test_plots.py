import math

import pytest

from tfrun.web import plots
from tfrun.web.plots import metric_plots


def rows(attempt, **losses):
    return [{"time": 0, "attempt": attempt, "step": int(step[1:]), "loss": loss} for step, loss in losses.items()]


def test_steps_made_again_replace_the_lost_ones_and_nan_breaks_the_line():
    (plot,) = metric_plots({"a": [*rows(1, s1=9, s2=8, s3=7), *rows(2, s2=6, s3=math.nan, s4=4)]})

    assert (plot["curves"], plot["restarts"]) == ([{"name": "a", "x": [1, 2, 3, 4], "y": [9, 6, None, 4]}], [2])


def test_jobs_are_overlaid_by_metric_with_losses_first():
    found = metric_plots({"a": [{**rows(1, s1=9)[0], "accuracy": 1}], "b": rows(1, s1=5)})

    assert [(plot["title"], [curve["name"] for curve in plot["curves"]]) for plot in found] == [
        ("loss", ["a", "b"]),
        ("accuracy", ["a"]),
    ]


def at_steps(steps, attempt=1):
    return [{"time": 0, "attempt": attempt, "step": step, "loss": number} for number, step in enumerate(steps)]


@pytest.mark.parametrize("steps", [[0, 1, 2] * 2, [0] * 6], ids=["each epoch counts anew", "never given again"])
def test_a_metric_whose_steps_do_not_rise_is_plotted_over_its_reports(steps):
    (plot,) = metric_plots({"a": [*at_steps(steps), *at_steps([9], attempt=2)]})
    assert (plot["over"], plot["restarts"]) == ("report", [7])
    assert plot["curves"] == [{"name": "a", "x": [1, 2, 3, 4, 5, 6, 7], "y": [0, 1, 2, 3, 4, 5, 0]}]

    (plot,) = metric_plots({"a": at_steps(steps), "b": at_steps([10, 20])})
    assert (plot["over"], plot["curves"][1]["x"]) == ("report", [1, 2])


def test_a_step_that_is_reported_twice_or_first_by_another_task_stays_a_step():
    (plot,) = metric_plots({"a": at_steps([5, 1, 2, 2, 3, 4, 4])})
    assert (plot["over"], plot["curves"][0]["x"]) == ("step", [1, 2, 3, 4])


def test_metrics_that_get_no_plot_are_named():
    jobs = {"a": [{**at_steps([1])[0], **{f"m{number:02}": 1 for number in range(25)}}]}
    assert len(metric_plots(jobs)) == 24
    assert plots.left_out_note(jobs) == "Only 24 metrics are drawn. Left out: m23, m24."
    assert plots.left_out_note({"a": at_steps([1])}) == ""
