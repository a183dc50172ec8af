import json

import pytest

from tfrun.core.log import METRICS, LogReader
from tfrun.core.progress import Progress, metric_rows


def rows(*points):
    return metric_rows(
        (entry for point in points for entry in entries(*point)), ["worker-0", "worker-3", "evaluator-0"]
    )


def entries(step, metrics, task="worker-0", attempt=1):
    text = json.dumps({"step": step, "metrics": metrics})
    return LogReader().entries({"type": METRICS, "time": 7.0, "task": task, "attempt": attempt, "text": text})


@pytest.mark.parametrize(
    ("early", "expected"),
    [
        ((4, {"loss": 9}, "worker-3"), [(4, 9), (2, 2), (3, 1)]),
        ((3, {"loss": 9}, "worker-3"), [(2, 2), (3, 1)]),
        ((2, {"loss": 9}, "worker-3"), [(2, 2), (3, 1)]),
        ((None, {"loss": 9}, "worker-3"), [(2, 2), (3, 1)]),
        ((1, {"loss": 9}, "worker-3"), [(1, 9), (2, 2), (3, 1)]),
        ((3, {"accuracy": 1}, "evaluator-0"), [(3, None), (2, 2), (3, 1)]),
        ((3, {"loss": 9}, "worker-3", 0), [(3, 9), (2, 2), (3, 1)]),
    ],
)
def test_the_first_tasks_curve_replaces_what_another_had_reported_of_it(early, expected):
    assert [(row["step"], row.get("loss")) for row in rows(early, (2, {"loss": 2}), (3, {"loss": 1}))] == expected


@pytest.mark.parametrize("steps", [(None, None, None), (5, 6, 1)])
def test_a_peers_last_point_before_a_restart_takes_nothing_from_the_curve(steps):
    found = rows((steps[0], {"loss": 3}), (steps[1], {"loss": 2}), (steps[2], {"loss": 1}, "worker-3"))
    assert [row["loss"] for row in found] == [3, 2, 1]


def test_points_of_one_step_share_a_row_unless_a_value_would_be_lost():
    found = rows((0, {"lr": 1, "odd": None}), (0, {"loss": 9}), (0, {"loss": 9, "odd": None}), (0, {"loss": 8}))
    assert [(row["step"], row.get("lr"), row["loss"]) for row in found] == [(0, 1, 9), (0, None, 8)]


def test_a_late_metric_joins_the_row_of_its_step_unless_its_order_would_be_lost():
    found = rows(*((step, {"loss": 9}) for step in (1, 2, 3)), (2, {"accuracy": 5}), (1, {"accuracy": 6}))
    assert [(row["step"], row.get("accuracy")) for row in found] == [(1, None), (2, 5), (3, None), (1, 6)]


def test_a_metric_with_the_name_of_a_column_is_kept_beside_it():
    assert rows((3, {"time": 1.5, "attempt": 4, "step": 5})) == [
        {"time": 7.0, "attempt": 1, "step": 3, "metrics/time": 1.5, "metrics/attempt": 4, "metrics/step": 5}
    ]


def test_a_value_that_is_not_finite_is_not_said_to_be_nan():
    assert str(Progress(metrics={"loss": None})) == "loss NaN/inf"
