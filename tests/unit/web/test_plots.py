import math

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
