"""The far side of `tfrun exec`."""

import queue
import threading

from tfrun.runtime.agent import executing


class Caller:
    def __init__(self, is_reading):
        self.sent, self.reads, self.gone = queue.Queue(), threading.Event(), threading.Event()
        if is_reading:
            self.reads.set()

    def send(self, message):
        self.sent.put(message["type"])
        self.reads.wait()

    def receive(self):
        self.gone.wait()
        raise ConnectionError


def test_a_caller_that_stops_reading_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(executing, "task_environment", lambda work_dir: (work_dir, None))
    stalled, other = Caller(is_reading=False), Caller(is_reading=True)
    try:
        for caller in (stalled, other):
            threading.Thread(target=executing.run_beside_task, args=[caller, ["echo"], "."], daemon=True).start()
            assert caller.sent.get(timeout=20) == "stdout"
        assert other.sent.get(timeout=20) == "exit"
    finally:
        for event in (stalled.reads, stalled.gone, other.gone):
            event.set()
