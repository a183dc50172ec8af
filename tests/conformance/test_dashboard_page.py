"""A job's page is the same on every backend."""

import pytest
from playwright.sync_api import expect

from tests.conformance.jobs import ends

pytestmark = [pytest.mark.browser, pytest.mark.on_clusters, pytest.mark.thorough("yarn", "slurm", "ssh")]


def test_a_browser_follows_a_clusters_job_and_cancels_it(jobs, backend, url, page):
    source = """
        import tfrun
        for step in range(3):
            tfrun.report(step=step, loss=step)
        (OUTPUTS / "model").write_text("weights")
        hold()
    """
    job = jobs.start(source, workers=1)
    page.goto(url)
    page.get_by_role("link", name=job.name).click()

    expect(page.locator("#heading")).to_contain_text(backend.name)
    expect(page.locator("#log .text", has_text="holding")).to_have_count(1)
    expect(page.get_by_role("img", name="loss over step")).to_be_visible()
    page.get_by_role("button", name="Show stacks").click()
    expect(page.locator("#stacks")).to_contain_text("hold")
    with page.expect_download() as download:
        page.get_by_role("link", name="model").click()
    assert download.value.path().read_text() == "weights"

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#heading .state")).to_have_text("Cancelled")
    ends(job, "Cancelled")
