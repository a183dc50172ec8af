"""The operator keeps nothing of its own, so another can go on from any point."""

from tests.clusters.k8s_cluster import wait_for
from tests.clusters.operator.batch import own_status, pods_when, unplaced
from tests.clusters.operator.rig import tfjob


def test_a_killed_operator_loses_no_restart_and_makes_no_second_pod(space, start_operator):
    first = start_operator("--no-leader-elect")
    space.create(tfjob("long", {"Worker": unplaced(2, "ExitCode")}, runPolicy={"backoffLimit": 1}))
    steady = pods_when(space, "long", "worker-0", "worker-1")["worker-0"]["metadata"]["uid"]
    space.set_pod("long-worker-0", "Running")
    space.set_pod("long-worker-1", "Failed", 137)
    wait_for("the restart", lambda: own_status(space, "long")["restarts"] == 1)
    first.kill()

    start_operator("--no-leader-elect").says(message="leading")
    wait_for("the new pod", lambda: space.job("long-worker-1", "pod")["status"]["phase"] == "Pending")
    space.set_pod("long-worker-1", "Running")
    space.reaches("long", "Running")
    assert space.job("long-worker-0", "pod")["metadata"]["uid"] == steady

    space.set_pod("long-worker-1", "Failed", 137)
    assert space.reaches("long", "Failed")["reason"] == "BackoffLimitExceeded"


def test_a_leader_that_is_told_to_stop_hands_over_at_once(space, start_operator):
    leader = start_operator("--lease-duration", "10m")
    leader.says(message="leading")
    leader.process.terminate()

    assert leader.process.wait(30) == 0
    start_operator().says(message="leading")
