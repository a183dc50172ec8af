"""A few cases of the fault matrix for TFJobs. `make soak` runs many more."""

from tests.faults.running import assert_pass


def test_a_few_cases(cluster):
    assert_pass("operator/reply_410/running", "operator/lose_reply/submitting")
