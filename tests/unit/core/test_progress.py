import json

from tfrun.core.log import METRICS, LogReader
from tfrun.core.progress import Progress, metric_rows


def rows(*points):
    reader, labels = LogReader(), {"type": METRICS, "time": 7.0, "task": "worker-0", "attempt": 1}
    texts = [json.dumps({"step": step, "metrics": metrics}) for step, metrics in points]
    return metric_rows(entry for text in texts for entry in reader.entries({**labels, "text": text}))


def test_points_of_one_step_share_a_row_unless_a_value_would_be_lost():
    found = rows((0, {"lr": 1, "odd": None}), (0, {"loss": 9}), (0, {"loss": 9, "odd": None}), (0, {"loss": 8}))
    assert [(row["step"], row.get("lr"), row["loss"]) for row in found] == [(0, 1, 9), (0, None, 8)]


def test_a_metric_with_the_name_of_a_column_is_kept_beside_it():
    assert rows((3, {"time": 1.5, "attempt": 4, "step": 5})) == [
        {"time": 7.0, "attempt": 1, "step": 3, "metrics/time": 1.5, "metrics/attempt": 4, "metrics/step": 5}
    ]


def test_a_value_that_is_not_finite_is_not_said_to_be_nan():
    assert str(Progress(metrics={"loss": None})) == "loss NaN/inf"
