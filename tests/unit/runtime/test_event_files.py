"""What event files give does not depend on when they happen to be read."""

import json
import struct

import pytest

from tfrun.core.log import METRICS, Entry
from tfrun.core.progress import metric_rows
from tfrun.runtime.agent.event_files import EventFiles


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def write(folder, at, step, tag, value):
    scalar = field(1, tag.encode()) + b"\x15" + struct.pack("<f", value)
    event = b"\x09" + struct.pack("<d", at) + bytes([0x10, step]) + field(5, field(1, scalar))
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "events.out.tfevents.1", "ab") as file:
        file.write(struct.pack("<Q4x", len(event)) + event + bytes(4))


def each_way_to_read(tmp_path, events):
    """The points of `events`, for each place among them at which a first reading can fall."""
    for first in range(len(events)):
        files, points = EventFiles(str(tmp_path / str(first)), 0), []
        for at, (folder, *scalar) in enumerate(events):
            points += files.new_points() if at == first else []
            write(tmp_path / str(first) / folder, at, *scalar)
        yield points + files.new_points()


def curve(points, name):
    return [(point["step"], point["metrics"][name]) for point in points if name in point["metrics"]]


def test_writers_that_follow_each_other_share_a_row_for_each_step(tmp_path):
    events = [(folder, step, "loss", step) for folder in ("train", "validation") for step in (1, 2, 3)]

    for points in each_way_to_read(tmp_path, events):
        entries = [Entry(METRICS, point.pop("time"), json.dumps(point), "worker-0", 1) for point in points]
        rows = [(row["step"], row.get("loss"), row.get("validation/loss")) for row in metric_rows(entries, [])]
        assert rows == [(1, 1, 1), (2, 2, 2), (3, 3, 3)]


@pytest.mark.parametrize("folder", ["train", "other"])
def test_a_metric_by_epoch_keeps_its_order_beside_one_by_batch(tmp_path, folder):
    events = []
    for epoch in (1, 2, 3):
        events += [("train", 3 * epoch, "loss", 9), (folder, epoch, "accuracy", epoch)]

    for points in each_way_to_read(tmp_path, events):
        assert curve(points, "accuracy") == [(1, 1), (2, 2), (3, 3)]


def test_a_step_that_starts_again_with_each_epoch_loses_no_value(tmp_path):
    written = [(0, 9), (1, 8), (2, 7), (0, 6), (1, 5)]

    for points in each_way_to_read(tmp_path, [("train", step, "loss", loss) for step, loss in written]):
        assert curve(points, "loss") == written


def test_ranks_that_write_the_same_steps_give_one_curve(tmp_path):
    for at, (rank, step) in enumerate([(0, 1), (0, 2), (1, 1), (1, 2)]):
        write(tmp_path / f"rank{rank}", at, step, "loss", step)

    assert curve(EventFiles(str(tmp_path), 0).new_points(), "loss") == [(1, 1), (2, 2)]
