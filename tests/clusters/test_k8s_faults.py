"""A few cases of the fault matrix on Kubernetes. `make soak` runs many more."""

from tests.faults.running import assert_pass


def test_a_few_cases():
    assert_pass("kubernetes/lose_reply/submitting", "kubernetes/reply_409/submitting")
