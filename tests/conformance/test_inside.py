"""Seeing inside a running job: stacks, hangs, use, and tasks that differ."""

import signal
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import ends, task_of, texts, wait_for_line, wait_for_task, wait_until

ASLEEP_IN_INPUT = """
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def read_shard():
        for number in range(100):
            if (TASK, ATTEMPT, number) == ("worker-1", 1, 3):
                print("asleep")
                time.sleep(3600)
            yield [1.0]

    def make_dataset(_):
        return tf.data.Dataset.from_generator(read_shard, output_signature=tf.TensorSpec([1]))

    # The batch is taken inside the graph, as Keras does, so the main thread of every task is at the same line.
    @tf.function
    def step(batches):
        return strategy.reduce("SUM", strategy.run(lambda batch: batch * 2, args=(next(batches),)), axis=None)

    batches = iter(strategy.distribute_datasets_from_function(make_dataset))
    for _ in range(5):
        step(batches)
"""


def line_of(words):
    return next(number for number, line in enumerate(Path("job.py").read_text().splitlines(), 1) if words in line)


@pytest.mark.tensorflow
@pytest.mark.thorough("yarn", "slurm", "ssh")
def test_a_worker_asleep_in_its_input_pipeline_is_found_and_then_blamed_for_the_hang(jobs):
    job = jobs.start(ASLEEP_IN_INPUT, workers=2, tensorflow=True, hang_timeout=10, max_restarts=0)
    wait_for_line(job, "asleep", "worker-1")
    place = f"in read_shard, job.py:{line_of('sleep(3600)')}"

    stacks = wait_until(job.stacks, lambda seen: len(seen.groups[-1].threads[0].own_places) == 1)
    odd, other = stacks.groups
    assert (odd.tasks, odd.odd, odd.place) == (("worker-1",), True, place)
    assert odd.threads[0].frames[-1].code == "time.sleep(3600)"
    assert (other.tasks, other.odd) == (("worker-0",), False)
    assert other.place.startswith("in TensorFlow, job.py:")

    cause = ends(job, "Failed").cause
    assert (cause.task, cause.kind) == ("worker-1", "hang")
    assert f"worker-1 {place}" in cause.message
    assert "time.sleep(3600)" in cause.traceback
    saved = job.stacks()
    assert (saved.saved, saved.groups[0].place) == (True, place)


def test_stacks_find_native_code_and_a_stopped_task_and_status_shows_what_each_uses(jobs, backend):
    job = jobs.start(
        """
        import re

        def match_for_ever():
            # One call into C, which never lets go of the interpreter's lock.
            re.match("(a+)+b", "a" * 80)

        ballast = b"x" * (80 * 2**20 if TASK == "worker-1" else 0)
        print("started")
        match_for_ever() if TASK == "worker-1" else time.sleep(3600)
        """,
        workers=3,
    )
    wait_for_line(job, "started", "worker-0", "worker-1", "worker-2")
    wait_for_task(job, "worker-0", "Running")
    stacks = job.stacks()
    asleep, matching = line_of("sleep(3600)"), line_of("re.match")
    assert stacks.summary == f"2 tasks in <module>, job.py:{asleep}; worker-1 in match_for_ever, job.py:{matching}"

    def is_measured(status):
        busy, idle = task_of(status, "worker-1"), task_of(status, "worker-0")
        return status.usage and (busy.cpu_cores or 0) > 0.03 and idle.cpu_cores == 0 and idle.memory_bytes

    status = wait_until(job.status, is_measured)
    assert task_of(status, "worker-1").memory_bytes - task_of(status, "worker-0").memory_bytes > 70 * 2**20
    assert [series.name for series in status.usage.series] == ["worker-0", "worker-1", "worker-2"]

    backend.signal_process(job, "worker-1", signal.SIGSTOP)
    first = wait_until(lambda: job.stacks().groups[0], lambda group: group.problem)
    assert (first.tasks, first.odd, first.problem) == (("worker-1",), True, "stopped by a signal")

    job.cancel(at_once=True)
    status = ends(job, "Cancelled")
    busy = task_of(status, "worker-1")
    assert busy.cpu_cores is None and busy.peak_memory_bytes > 80 * 2**20
    assert max(filter(None, status.usage.series[1].memory_bytes)) > 80 * 2**20
    assert status.training_s > 2 and status.queued_s > 0
    assert status.queued_s + status.starting_s + status.training_s == pytest.approx(status.duration_s, abs=0.01)


def test_tasks_with_different_tensorflows_never_start(jobs):
    for version in ("2.1.0", "2.2.0"):
        for name in ("tensorflow/__init__.py", f"tensorflow-{version}.dist-info/METADATA"):
            Path(version, name).parent.mkdir(parents=True)
            Path(version, name).touch()
    chief = tfrun.Role(count=1, env={"PYTHONPATH": "2.1.0"})
    job = jobs.start("print('started')", workers=2, env={"PYTHONPATH": "2.2.0"}, roles={"chief": chief})

    cause = ends(job, "Failed").cause
    assert (cause.task, cause.kind) == ("chief-0", "start_failed")
    assert "chief-0 has TensorFlow 2.1.0, but worker-0 and worker-1 have TensorFlow 2.2.0" in cause.message
    assert texts(job) == []
