"""Races between agents and their supervisor, in simulated time."""

import tempfile

import pytest

from tests.unit.runtime.simulated import CUT_OFF_S, Simulation
from tfrun.backends.remote.host.agent import HostSite

REDIAL_S = 3.0


@pytest.fixture
def job():
    # Not tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as folder, Simulation(folder) as simulation:
        yield simulation


def test_a_cut_off_agent_kills_its_task_before_another_agent_is_given_it(job):
    peer, cut_off = job.start()
    cut_off.link.cut()
    replacement = job.start_agent("worker-1")

    job.run_for(CUT_OFF_S + 2)
    assert cut_off.running == []
    assert not replacement.messages("welcome")

    job.run_for(15)
    assert (peer.running, replacement.running) == ([2], [2])
    assert cut_off.processes[0].ended_at < replacement.processes[0].started_at


def test_a_link_that_is_back_before_the_cut_off_costs_no_restart(job):
    agents = job.start()
    agents[1].link.cut()
    job.run_for(CUT_OFF_S - 5)
    agents[1].link.restore()
    job.run_for(CUT_OFF_S)

    assert [agent.running for agent in agents] == [[1], [1]]


def test_a_second_agent_is_refused_while_the_first_lives(job):
    _, first = job.start()
    second = job.start_agent("worker-1")
    job.run_for(5)

    assert second.messages("hello")
    assert not second.messages("welcome")
    assert (first.running, first.link.connections) == ([1], 1)


def test_a_new_supervisor_takes_the_ledger_from_the_agents_and_restarts_nothing(job):
    peer, killed = job.start(record_id="first")
    # One restart, so that the ledger differs from any that a new supervisor could make up.
    killed.kill()
    job.supervisor.agent_gone("worker-1", "its machine was lost")
    replacement = job.start_agent("worker-1")
    job.run_for(10)
    ledger = job.supervisor.ledger
    assert ledger.free_restarts == 1

    job.kill_supervisor()
    job.start_supervisor(record_id="second")
    job.run_for(15)

    assert job.supervisor.ledger == ledger
    assert (peer.running, replacement.running) == ([2], [2])


def test_a_new_supervisor_keeps_a_task_for_an_agent_that_has_yet_to_reconnect(job):
    _, late = job.start(record_id="first")
    job.kill_supervisor()
    late.link.cut()
    job.start_supervisor(record_id="second")
    newcomer = job.start_agent("worker-1")
    job.run_for(15)
    late.link.restore()
    job.run_for(CUT_OFF_S)

    assert late.running == [1]
    assert newcomer.processes == []


def test_no_task_is_told_to_run_until_an_agent_has_confirmed_the_ledger(job):
    job.start_supervisor(record_id="first")
    agents = job.start_agent("worker-0"), job.start_agent("worker-1")
    # Receipts get through until the ledger that launches the tasks.
    for agent in agents:
        agent.link.loses = {"state"}
    job.run_for(1)
    for agent in agents:
        assert agent.orders[-1] == "prepare"
        agent.link.loses = {"kept"}
        agent.link.reset()
    job.run_for(5)

    assert job.supervisor.ledger.state == "Running"
    assert not any("run" in agent.orders for agent in agents)

    agents[0].link.loses = set()
    agents[0].link.reset()
    job.run_for(1)
    assert [agent.running for agent in agents] == [[1], [1]]


def test_lines_printed_while_the_link_is_down_arrive_in_order_once_it_is_back(job):
    _, agent = job.start()
    task = agent.processes[0]
    task.print("before")
    job.run_for(1)
    agent.link.cut()
    task.print("into the dead connection")
    job.run_for(15)
    task.print("with no connection")
    job.run_for(1)
    assert job.lines("worker-1") == ["before"]

    agent.link.restore()
    job.run_for(3)
    task.print("after")
    job.run_for(1)
    assert job.lines("worker-1") == ["before", "into the dead connection", "with no connection", "after"]


def test_a_line_whose_acknowledgement_was_lost_is_shown_once(job):
    _, agent = job.start()
    agent.link.loses = {"ack"}
    agent.processes[0].print("once")
    job.run_for(1)
    agent.link.reset()
    job.run_for(1)

    assert len(agent.messages("lines")) == 2
    assert job.lines("worker-1") == ["once"]


def test_a_new_supervisor_is_sent_the_lines_that_the_last_one_had_acknowledged(job):
    _, agent = job.start(record_id="first")
    agent.processes[0].print("acknowledged")
    job.run_for(1)
    job.kill_supervisor()
    job.run_for(1)
    agent.processes[0].print("between the two")
    job.start_supervisor(record_id="second")
    job.run_for(3)

    assert job.lines("worker-1") == ["acknowledged", "between the two"]


def test_a_preempted_agent_that_never_says_goodbye_is_given_up_after_the_redial_time(job):
    peer, preempted = job.start()
    preempted.preempt()
    job.run_for(1)
    preempted.kill()
    replacement = job.start_agent("worker-1")

    job.run_for(REDIAL_S - 0.1)
    assert job.platform.removed == []
    job.run_for(0.2)
    assert job.platform.removed == ["worker-1"]

    job.run_for(10)
    assert (peer.running, replacement.running) == ([2], [2])


def test_a_preempted_agent_that_redials_keeps_its_task_until_it_says_goodbye(job):
    _, preempted = job.start()
    preempted.preempt()
    job.run_for(1)
    preempted.link.reset()
    replacement = job.start_agent("worker-1")
    job.run_for(40)

    assert job.platform.removed == []
    assert preempted.has_exited
    assert preempted.processes[0].ended_at < replacement.processes[0].started_at


def test_the_redial_time_runs_from_a_preempted_agents_last_drop(job):
    _, preempted = job.start()
    preempted.preempt()
    job.run_for(1)
    preempted.link.reset()
    job.run_for(REDIAL_S - 1)
    preempted.kill()

    job.run_for(REDIAL_S - 0.1)
    assert job.platform.removed == []
    job.run_for(0.2)
    assert job.platform.removed == ["worker-1"]


def test_a_recovering_supervisor_answers_a_cancel_only_once_its_ledger_has_it(job):
    _, late = job.start(record_id="first")
    job.kill_supervisor()
    late.link.cut()
    job.start_supervisor(record_id="second")
    job.run_for(3)
    verdicts = []

    job.supervisor.requests["cancel"]({}, lambda reply: verdicts.append(job.supervisor.ledger.verdict))
    job.run_for(15)

    assert [verdict and verdict.state for verdict in verdicts] == ["Cancelled"]


@pytest.mark.parametrize(("agent_dies", "kind", "counted"), [(True, "lost", False), (False, "crash", True)])
def test_on_a_host_a_task_that_is_killed_just_before_its_agent_was_lost(job, agent_dies, kind, counted):
    job.kill_settle_s = HostSite.kill_settle_s
    _, victim = job.start()
    victim.processes[0].kill()
    job.run_for(0.05)
    if agent_dies:
        victim.kill()
        job.supervisor.agent_gone("worker-1", "its step was ended")
    job.run_for(0.1)

    assert [(restart.cause.kind, restart.counted) for restart in job.supervisor.ledger.history] == [(kind, counted)]
