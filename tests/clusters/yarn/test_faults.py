"""A few cases of the fault matrix on YARN. `make soak` runs many more."""

from tests.faults.running import assert_pass


def test_a_few_cases():
    assert_pass("yarn/kill_agent/running", "yarn/kill_supervisor/cancelling")
