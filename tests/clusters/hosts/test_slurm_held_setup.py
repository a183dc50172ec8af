"""A job in a held allocation can be cancelled during its `--setup`."""

import pytest

from tests.conformance.jobs import ends, texts, wait_until
from tests.local.commands import cli

SAYS_WHERE = "print(os.environ['SLURM_JOB_ID'])"


@pytest.mark.thorough
@pytest.mark.parametrize("before", ["", "trap '' TERM;"], ids=["plain", "ignores SIGTERM"])
def test_a_cancel_ends_the_setup_and_leaves_the_allocation(jobs, tmp_path, before):
    try:
        first = jobs.start(SAYS_WHERE, workers=1, hold="2m")
        ends(first, "Succeeded")
        stuck = jobs.start(SAYS_WHERE, workers=1, hold="2m", setup=f"{before} touch '{tmp_path}/began'; sleep 600")
        wait_until((tmp_path / "began").exists)
        stuck.cancel(wait=False)
        assert stuck.wait(timeout=30).state == "Cancelled"

        last = jobs.start(SAYS_WHERE, workers=1, hold="2m")
        ends(last, "Succeeded")
        assert texts(last) == texts(first)
    finally:
        cli("release")
