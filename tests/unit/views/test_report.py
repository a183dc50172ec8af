import textwrap
from dataclasses import replace

from tests.unit.core.captures import capture
from tests.unit.core.story import PEER_LOST, SIGKILL, Story, running
from tfrun.core.stacks import Stacks
from tfrun.views.console import plain
from tfrun.views.explanation import explain
from tfrun.views.report import outcome, why
from tfrun.views.timeline import attempts

RESIZING = """\
Traceback (most recent call last):
  File "segment.py", line 112, in <module>
    masks = [shrink(tile, scale) for tile in tiles]
  File "tiles.py", line 9, in shrink
    return tile[:: 1 // scale]
ZeroDivisionError: integer division or modulo by zero
"""


def parts(text):
    """Its paragraphs, less the one on where the time went."""
    return [part for part in text.split("\n\n") if not part.startswith("Time: ")]


def test_unknown_error_is_shown_with_its_evidence_and_no_advice():
    job = running({"chief": 1, "worker": 2})
    job.at(754)
    job.raises("worker-0", *PEER_LOST, at=751.5, look=False)
    job.raises("worker-1", *PEER_LOST, at=753.2, look=False)
    job.raises("chief-0", "ZeroDivisionError", "integer division or modulo by zero", at=752, traceback=RESIZING)
    headline, evidence, follow_ons, steps = parts(outcome(job.status, {("worker-1", 1): 17}))

    assert headline.endswith("failed after 12m34s: chief-0 raised ZeroDivisionError (exit code 1).")
    assert textwrap.dedent(evidence) == RESIZING.rstrip()
    assert follow_ons.splitlines()[1:] == [
        "  worker-0  UnavailableError 0.5s earlier, after losing chief-0",
        "  worker-1  UnavailableError 1.2s later, after losing chief-0 (17 lines)",
    ]
    assert [step.partition("tfrun ")[2] for step in steps.splitlines()] == [
        f"logs {job.job.name} chief-0",
        f"logs {job.job.name}",
    ]


def test_library_frames_are_folded_and_the_way_out_is_given():
    job = running({"chief": 1})
    job.ends("chief-0", 1, last_lines=capture("keras3_fit_parameter_server"))
    _, traceback, advice, _ = parts(outcome(job.status))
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
    assert parts(why(job.status))[:2] == [
        "Job train-k3x9 failed after 0s: worker-0 was killed by SIGSEGV. It had used its 1 restart (--max-restarts).",
        "  Its last lines:\n  step 7",
    ]


def test_many_follow_ons_are_counted():
    job = running({"worker": 12})
    job.raises("worker-0")
    for index in range(1, 12):
        job.raises(f"worker-{index}", *PEER_LOST)
    assert parts(outcome(job.status))[1].splitlines()[-1].split() == ["...", "and", "3", "more"]


def test_timeout_blames_no_task():
    job = running({"worker": 1}, timeout_s=60)
    job.at(60)
    job.obey_stops()
    assert parts(outcome(job.status)) == [
        "Job train-k3x9 failed after 1m: it ran for longer than its --timeout of 1m.",
        "All logs:  tfrun logs train-k3x9",
    ]


def test_a_task_that_gave_up_waiting_is_shown_with_where_its_peers_were_in_that_attempt():
    job = running({"worker": 2}, max_restarts=1)
    job.at(400)
    job.ends("worker-1", SIGKILL)
    job.obey_stops()
    job.start().at(1600)
    job.raises("worker-0", *PEER_LOST)
    job.at(1700)
    job.obey_stops()
    places = "worker-0 in all_reduce, fit.py:9; worker-1 in read_shard, fit.py:4"

    def evidence(saved_at):
        return explain(replace(job.status, saved_stacks=Stacks(saved_at, (), places, saved=True))).evidence

    assert evidence(1300).endswith(f"\n\nIn a silence 5m earlier: {places}")
    assert places not in evidence(300)


def test_success_ends_with_the_next_commands():
    job = running({"worker": 1})
    job.at(252)
    job.ends("worker-0", 0)
    assert parts(outcome(job.status)) == [
        "Job train-k3x9 succeeded in 4m12s.",
        "Outputs:  tfrun fetch train-k3x9\nLogs:     tfrun logs train-k3x9",
    ]


def test_the_end_tells_where_the_time_went():
    job = Story({"worker": 2})
    job.at(180)
    job.place("worker-0")
    job.place("worker-1")
    job.at(192)
    job.start().at(2652)
    job.ends("worker-0", 0)
    job.ends("worker-1", 0)
    for report in (outcome, why):
        assert "\n\nTime: queued 3m, starting 12s, training 41m.\n\n" in report(job.status)


def test_why_gives_the_schedulers_reason_and_the_time_waited():
    job = Story({"worker": 1})
    job.report("worker-0", reason="no node has 2 free GPUs")
    job.at(180)
    assert why(job.status) == (
        "Job train-k3x9 is pending, 3m after it was submitted: worker-0 had no machine: no node has 2 free GPUs."
    )


def test_why_names_the_tasks_that_a_job_waits_for_when_no_reason_is_known():
    job = Story({"worker": 2})
    assert why(job.status).endswith(
        "it waits for worker-0 and worker-1 to start. The backend has reported no obstacle."
    )
    assert attempts(job.status) == []


def test_timeline_has_a_row_for_each_attempt():
    job = Story({"chief": 1, "worker": 2, "ps": 1})
    job.at(30)
    job.start().at(150)
    job.preempt("worker-1")
    job.at(151)
    job.start().at(3751)
    job.ends("ps-0", SIGKILL)
    job.obey_stops()
    job.start().at(3760)
    assert parts(why(job.status))[1].splitlines() == [
        "It restarted 2 times:",
        "  ATTEMPT  BEGAN AT  LASTED  STARTED     OUTCOME",
        "  1        30s       2m1s    every task  worker-1 was preempted: its node is being drained",
        "  2        2m31s     1h      worker-1    ps-0 was killed by SIGKILL",
        "  3        1h2m      9s      every task  running",
    ]


def test_timeline_leaves_out_attempts_that_the_ledger_has_forgotten():
    job = running({"worker": 1})
    for _ in range(60):
        job.at(job.now + 10)
        job.preempt("worker-0")
        job.start()
    found = attempts(job.status)
    assert [each.number for each in found] == list(range(12, 62))
    assert {each.duration_s for each in found[:-1]} == {10}


def test_running_job_gets_advice_on_its_last_restart():
    job = running({"worker": 1})
    job.ends("worker-0", 139)
    assert "PYTHONFAULTHANDLER" in explain(job.start().status).advice


def test_origin_of_a_node_is_told_once():
    job = running({"chief": 1})
    job.ends("chief-0", 1, last_lines=capture("checkpoint_not_shared"))
    assert job.status.cause.traceback.count("Detected at node") == 4
    assert explain(job.status).evidence.count("Detected at node") == 1


def test_long_last_line_is_cut():
    job = running({"worker": 1})
    job.ends("worker-0", 3, last_lines="x" * 16_000)
    assert explain(job.status).evidence == f"Its last lines:\n{'x' * 500}…"


def test_plain_text_can_be_encoded_whatever_an_exception_held():
    assert plain("no file caf\udce9.csv, \x1b[2Jnor é").encode() == "no file caf\\udce9.csv, nor é".encode()
