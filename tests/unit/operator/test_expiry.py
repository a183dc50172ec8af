"""A verdict must reach those who wait for it, however short the job's time to live."""

import json

import pytest
from click.testing import CliRunner

from tests.unit.operator.world import Server, World, job, workers
from tfrun.backends.kubernetes.tfjobs import job as verbs
from tfrun.cli import jobs
from tfrun.client.handle import Handle
from tfrun.core.errors import NoSuchJob


def brief():
    return World(job(workers(1), ttlSecondsAfterFinished=0)).run()


class Cluster:
    def __init__(self, world, on_open=lambda: None):
        self.world, self.on_open = world, on_open

    def open(self, name):
        self.on_open()
        if not self.world.of("tfjobs"):
            raise NoSuchJob("no such job")
        return verbs.OperatorJob(Server(self.world), json.loads(json.dumps(self.world.tfjob)))


def wait_for(monkeypatch, **clusters):
    monkeypatch.setattr(jobs, "find_job_or_sweep", lambda name: Handle(name, clusters[name]))
    done = CliRunner().invoke(jobs.wait, [*clusters, "-o", "json"], standalone_mode=False, catch_exceptions=False)
    return done.return_value, json.loads(done.stdout)


def test_a_job_with_no_time_to_live_stays_for_longer_than_clients_pause():
    world = brief().exit("worker-0", 0)

    assert world.settle(9).condition["type"] == "Succeeded"
    assert not world.settle(1).of("tfjobs")


@pytest.mark.parametrize(("code", "state"), [(0, "Succeeded"), (1, "Failed")])
def test_wait_keeps_the_verdict_of_a_job_that_expires_before_its_turn(monkeypatch, code, state):
    first, second = World(job(workers(1))).run().exit("worker-0", 0).settle(), brief().exit("worker-0", code).settle(5)
    passing = iter([0])

    clusters = {"first": Cluster(first, lambda: second.settle(next(passing, 60))), "second": Cluster(second)}
    exit_code, statuses = wait_for(monkeypatch, **clusters)
    assert (exit_code, [each["state"] for each in statuses], second.of("tfjobs")) == (code, ["Succeeded", state], {})


def test_wait_goes_on_past_a_job_that_was_deleted(monkeypatch):
    gone, ended = World(job()).run(), brief().exit("worker-0", 0).settle()

    exit_code, statuses = wait_for(monkeypatch, gone=Cluster(gone), ended=Cluster(ended, gone.of("tfjobs").clear))
    assert (exit_code, "error" in statuses[0], statuses[1]["state"]) == (130, True, "Succeeded")
