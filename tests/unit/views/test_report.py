from tests.unit.core.captures import capture
from tests.unit.core.story import PEER_LOST, SIGKILL, Story, running
from tfrun.views.report import outcome, why

TRACEBACK = """\
Traceback (most recent call last):
  File "train.py", line 58, in <module>
    batch = read_shard(path)
  File "train.py", line 23, in read_shard
    raise ValueError(f"{path} has no 'label' column")
ValueError: data/part-07.csv has no 'label' column
"""
FAILING_RUN = """\
Job train-k3x9 failed after 41s: worker-1 raised ValueError (exit code 1).

  Traceback (most recent call last):
    File "train.py", line 58, in <module>
      batch = read_shard(path)
    File "train.py", line 23, in read_shard
      raise ValueError(f"{path} has no 'label' column")
  ValueError: data/part-07.csv has no 'label' column

Follow-on errors, folded:
  worker-0  UnavailableError 0.4s later, after losing worker-1 (63 lines)

Log of the cause:  tfrun logs train-k3x9 worker-1
All logs:          tfrun logs train-k3x9"""


def test_failing_run_opens_with_the_cause_and_folds_the_rest():
    job = running({"worker": 2})
    job.at(41)
    job.raises("worker-0", *PEER_LOST, at=40.4)
    job.raises("worker-1", text="data/part-07.csv has no 'label' column", at=40, traceback=TRACEBACK)
    assert outcome(job.status, {("worker-0", 1): 63}) == FAILING_RUN


def test_library_frames_are_folded_and_the_way_out_is_given():
    job = running({"chief": 1})
    job.ends("chief-0", 1, last_lines=capture("keras3_fit_parameter_server"))
    _, traceback, advice, _ = outcome(job.status).split("\n\n")
    assert traceback.splitlines()[1:4] == [
        '    File "/project/train.py", line 16, in <module>',
        "      model.fit(dataset.repeat().batch(8), epochs=2, steps_per_epoch=4)",
        "    ... 2 frames in libraries",
    ]
    assert advice.startswith("What to do: Keras 3's fit() does not work under ParameterServerStrategy.")


def test_crash_shows_the_last_lines_and_the_spent_budget():
    job = running({"worker": 1}, max_restarts=1)
    job.ends("worker-0", SIGKILL)
    job.start().ends("worker-0", 139, last_lines="step 7\n")
    assert why(job.status).split("\n\n")[:3] == [
        "Job train-k3x9 failed after 0s: worker-0 was killed by SIGSEGV. It had used its 1 restart (--max-restarts).",
        "  Its last lines:\n  step 7",
        "It restarted 1 time:\n  attempt 2  at 0s  every task, after worker-0 was killed by SIGKILL",
    ]


def test_many_follow_ons_are_counted():
    job = running({"worker": 12})
    job.raises("worker-0")
    for index in range(1, 12):
        job.raises(f"worker-{index}", *PEER_LOST)
    assert outcome(job.status).split("\n\n")[1].splitlines()[-1].split() == ["...", "and", "3", "more"]


def test_timeout_blames_no_task():
    job = running({"worker": 1}, timeout_s=60)
    job.at(60)
    job.obey_stops()
    assert outcome(job.status) == (
        "Job train-k3x9 failed after 1m: it ran for longer than its --timeout of 1m.\n\n"
        "All logs:  tfrun logs train-k3x9"
    )


def test_success_ends_with_the_next_commands():
    job = running({"worker": 1})
    job.at(252)
    job.ends("worker-0", 0)
    assert outcome(job.status) == (
        "Job train-k3x9 succeeded in 4m12s.\n\nOutputs:  tfrun fetch train-k3x9\nLogs:     tfrun logs train-k3x9"
    )


def test_why_gives_the_schedulers_reason_and_the_time_waited():
    job = Story({"worker": 1})
    job.report("worker-0", reason="no node has 2 free GPUs")
    job.at(180)
    assert why(job.status) == (
        "Job train-k3x9 is pending, 3m after it was submitted: worker-0 had no machine: no node has 2 free GPUs."
    )
