"""A job in a held allocation can be cancelled during its `--setup`."""

import pytest

from tests.conformance.jobs import ends, texts, wait_until
from tests.local.commands import cli

SAYS_WHERE = "print(os.environ['SLURM_JOB_ID'])"


@pytest.mark.thorough
@pytest.mark.parametrize("on_sigterm", ["", "sleep 0.5; rm began; exit"], ids=["ignores it", "cleans up"])
def test_a_cancel_ends_the_setup_and_leaves_the_allocation(jobs, tmp_path, on_sigterm):
    setup = f"""bash -c "cd '{tmp_path}'; trap '{on_sigterm}' TERM; touch began; sleep 600; true" """
    try:
        first = jobs.start(SAYS_WHERE, workers=1, hold="2m")
        ends(first, "Succeeded")
        stuck = jobs.start(SAYS_WHERE, workers=1, hold="2m", setup=setup)
        wait_until((tmp_path / "began").exists)
        stuck.cancel(wait=False)
        assert stuck.wait(timeout=30).state == "Cancelled"

        last = jobs.start(SAYS_WHERE, workers=1, hold="2m")
        ends(last, "Succeeded")
        assert texts(last) == texts(first)
        assert (tmp_path / "began").exists() == (not on_sigterm)
    finally:
        cli("release")
