"""Hangs among reported steps, with real agents and a real supervisor on a simulated clock."""

import os
from unittest import mock

import pytest

from tests.unit.runtime.simulated import Simulation
from tfrun.runtime import processes
from tfrun.runtime.agent.meter import Meter
from tfrun.runtime.agent.steps import Steps

TIMEOUT_S = 8


class Task:
    """One that shows no sign of progress but those that a test gives it."""

    def __init__(self, simulation, agent, folder):
        (self._process,), self._simulation, self.folder = agent.processes, simulation, folder
        folder.mkdir()
        assignment = {"framework": "tensorflow", "idle_limit_s": TIMEOUT_S, "gpus": None}
        self._process.meter = Meter(self._process._loop, 0, str(folder), {}, assignment)
        self._process.memory = mock.Mock()
        self.print, self.steps = self._process.meter.note_output, self._process.steps

    def report(self, step, total_steps=None, is_stepping=None, **metrics):
        point = {"time": self._process._loop.time(), "step": step, "total_steps": total_steps, "metrics": metrics}
        self.steps.add({"rank": "", "is_stepping": is_stepping, **point})


class Job:
    def __init__(self, simulation, folder, roles):
        self.simulation = simulation
        simulation.start_supervisor(roles=roles, hang_timeout_s=TIMEOUT_S)
        agents = {task: simulation.start_agent(task) for task in simulation.supervisor.slots}
        simulation.run_for(1)
        self.tasks = [Task(simulation, agent, folder / task) for task, agent in agents.items()]

    @property
    def has_hung(self):
        return self.simulation.supervisor.status().saved_stacks is not None

    def wait(self, seconds, printing=False):
        for _ in range(seconds):
            for task in self.tasks * printing:
                task.print()
            self.simulation.run_for(1)


@pytest.fixture
def start(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(processes, "descendants", lambda group: [])
    monkeypatch.setattr(Meter, "read_stacks", lambda self, done, insist=True: done({None: "no stack"}))
    # A socket's path must be short.
    folder = tmp_path_factory.mktemp("s")
    with Simulation(str(folder)) as simulation:
        yield lambda **roles: Job(simulation, folder, roles or {"worker": 1})


def test_a_new_report_is_progress_and_the_same_one_again_is_not(start):
    job = start()
    for step in range(30):
        job.tasks[0].report(step, 30, loss=1.0)
        job.wait(1)
    assert not job.has_hung

    for _ in range(2 * TIMEOUT_S):
        job.tasks[0].report(29, 30, loss=1.0)
        job.wait(1)
    assert job.has_hung


def test_an_evaluator_that_waits_after_a_report_does_not_make_the_trainers_hung(start):
    job = start(worker=1, evaluator=1)
    job.tasks[1].report(0, val_loss=1.0)
    job.wait(30, printing=True)
    assert not job.has_hung


def test_an_evaluators_steps_do_not_hide_a_hang_of_the_trainers(start):
    job = start(worker=1, evaluator=1)
    job.tasks[0].report(0)
    for step in range(2 * TIMEOUT_S):
        job.tasks[1].report(step)
        job.wait(1, printing=True)
    assert job.has_hung


def make_steps(job, steps, gap_s):
    for step in steps:
        job.wait(gap_s, printing=True)
        job.tasks[0].report(step)


def stop_at_breakpoint(job, seconds):
    mark = job.tasks[-1].folder / f"{os.getpid()}.breakpoint"
    mark.write_text("train.py:3")
    job.wait(seconds)
    mark.unlink()


def suspend(job, seconds):
    job.simulation.now += seconds


@pytest.mark.parametrize("pause", [stop_at_breakpoint, suspend])
@pytest.mark.parametrize("next_step_after_s", [0, 3])
def test_a_pause_is_no_hang_and_does_not_put_off_finding_one(start, pause, next_step_after_s):
    job = start()
    make_steps(job, range(3), gap_s=2)
    pause(job, 25)
    make_steps(job, [3], next_step_after_s)
    job.wait(3, printing=True)
    assert not job.has_hung

    job.wait(20, printing=True)
    assert job.has_hung


def test_a_task_that_waited_for_a_peer_at_a_breakpoint_is_not_overdue(start):
    job = start(worker=2)
    make_steps(job, range(3), gap_s=2)
    stop_at_breakpoint(job, 25)
    job.wait(5, printing=True)
    assert not job.has_hung

    job.wait(10, printing=True)
    assert job.has_hung


def test_a_job_that_reports_nothing_is_not_idle_while_it_is_suspended(start):
    job = start()
    job.wait(10, printing=True)
    suspend(job, 25)
    job.wait(4)
    assert not job.has_hung

    job.wait(2 * TIMEOUT_S)
    assert job.has_hung


def test_only_a_heartbeat_says_how_long_a_task_has_been_idle(start):
    job = start()
    slot = job.simulation.supervisor.slots["worker-0"]
    slot.heard(2.0)
    suspend(job, 25)
    slot.heard()
    assert slot.idle_s == 2.0


@pytest.mark.parametrize(
    ("steps", "is_stepping", "hangs"),
    [
        (range(0, 100, 10), None, False),
        ([0, 1, 70, 80, 87, 90], None, False),
        (range(0, 90, 10), None, True),
        ([0, *range(60, 70)], None, True),
        (range(0, 100, 10), True, True),
    ],
    ids=["the last of every tenth", "uneven", "one more is due", "resumed", "keras"],
)
def test_no_step_is_due_once_the_next_report_would_be_past_the_total(start, steps, is_stepping, hangs):
    job = start()
    for step in steps:
        job.tasks[0].report(step, 100, is_stepping)
    job.wait(25, printing=True)
    assert job.has_hung == hangs


@pytest.mark.parametrize("sender", [0, 1], ids=["the first task", "another"])
def test_a_rare_metric_keeps_its_last_value_among_very_many_points(start, sender):
    job = start(worker=2)
    for step in range(1, 3001):
        job.tasks[sender].report(step, loss=step, **({"val_loss": step} if step % 301 == 0 else {}))
    job.wait(2)
    assert job.simulation.supervisor.status().progress.metrics == {"loss": 3000, "val_loss": 2709}


def test_only_the_frequent_metrics_of_event_files_are_thinned(tmp_path):
    points = [
        {"time": step, "step": step, "metrics": {"loss": 1, **({} if step % 301 else {"val_loss": 1})}}
        for step in range(1, 3001)
    ]
    steps = Steps(mock.Mock(monotonic=lambda: 0.0), str(tmp_path))
    with mock.patch.object(steps, "_read", return_value=points):
        steps.finish()

    kept = steps.take()
    assert [point["step"] for point in kept if "val_loss" in point["metrics"]] == list(range(301, 3000, 301))
    assert 100 < len(kept) <= 400 and kept[-1]["step"] == 3000
    assert kept == sorted(kept, key=lambda point: point["step"])
