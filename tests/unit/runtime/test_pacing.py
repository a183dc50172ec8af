"""Many reports share one look at every task."""

import json
import time

from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import encode, to_json
from tfrun.runtime.supervisor.throttle import Throttled


def test_askings_during_a_rest_are_served_once_after_it():
    loop, began = Loop(), []

    def work():
        began.append(time.monotonic())
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        loop.stop()

    paced = Throttled(loop, work, delay_factor=25)
    paced.run_or_schedule()
    assert len(began) == 1
    for _ in range(100):
        paced.run_or_schedule()
        paced.soon()
    loop.run()

    assert len(began) == 2
    assert began[1] - began[0] >= 0.5


def test_short_work_never_waits():
    done = []
    paced = Throttled(Loop(), lambda: done.append(1), delay_factor=1e9)
    for _ in range(3):
        paced.run_or_schedule()
    assert len(done) == 3


def test_a_value_encoded_once_arrives_as_any_other():
    cluster = {"worker": ['a"\n:1', "é:2"]}
    line = encode({"type": "order"}, cluster=to_json(cluster))
    assert json.loads(line) == {"type": "order", "cluster": cluster}
    assert line.index(b"\n") == len(line) - 1
