"""The dashboard's log pane, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.conformance.jobs import ends, wait_for_line
from tests.local.browsing import job_url

pytestmark = pytest.mark.browser


def test_every_line_of_a_long_log_can_be_reached_searched_and_downloaded(jobs, url, page):
    source = """print("the first", "x" * 3000, "its end"); print("\\n".join(f"line {n}" for n in range(200_000)))"""
    job = jobs.start(source, workers=1)
    ends(job, "Succeeded")
    page.goto(job_url(url, job))
    lines = page.locator("#log .text")
    expect(lines.last).to_have_text("line 199999")

    top = lines.first.text_content()
    page.locator("#log").evaluate("pane => pane.scrollTop = 0")
    expect(lines.first).to_have_text(f"line {int(top.split()[1]) - 1000}")
    page.get_by_role("button", name="First line").click()
    expect(lines.nth(1)).to_have_text("line 0")
    page.locator("#log").evaluate("pane => pane.scrollTop = pane.scrollHeight")
    expect(lines.nth(1001)).to_have_text("line 1000")

    page.get_by_label("Filter lines").fill("ITS END")
    expect(lines).to_have_count(1)
    page.get_by_role("button", name="Show all 3018 characters").click()
    expect(lines).to_have_text([re.compile("x its end$")])
    page.get_by_label("Filter lines").fill("in no line")
    expect(page.get_by_text("No line matches.")).to_be_visible()

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    saved = download.value.path().read_text().splitlines()
    assert (len(saved), saved[1], saved[-1]) == (200_001, "[worker-0] line 0", "[worker-0] line 199999")


def test_each_attempt_has_its_log_cause_and_advice_and_a_long_traceback_shows_its_message(jobs, url, page):
    source = """
        print("in attempt", ATTEMPT)
        if ATTEMPT < 3:
            os.kill(os.getpid(), signal.SIGSEGV)
        def deeper(depth): return other(depth - 1) if depth else __import__("no_such_module")
        def other(depth): return deeper(depth)
        deeper(60)
    """
    job = jobs.start(source, workers=1)
    status = ends(job, "Failed", restarts=2)
    page.goto(job_url(url, job))

    expect(page.locator("#cause .message")).to_contain_text("No module named 'no_such_module'")
    expect(page.locator("#cause .message")).to_be_in_viewport()
    expect(page.locator("#cause .advice")).to_contain_text(status.advice)
    expect(page.locator("#attempts .attempt", has_text="SIGSEGV").locator(".advice")).to_have_count(2)
    page.get_by_role("button", name="Log of attempt 2").click()
    expect(page.locator("#log .text", has_text="in attempt")).to_have_text(["in attempt 2"])
    page.get_by_label("Attempt", exact=True).select_option("1")
    expect(page.locator("#log .text", has_text="in attempt")).to_have_text(["in attempt 1"])


def test_a_live_log_shows_its_bar_keeps_the_place_and_gives_way_to_a_new_run(jobs, url, page):
    source = """
        print("\\n".join(f"early {n}" for n in range(300)))
        hold()
        print("\\n".join(f"late {n}" for n in range(300)))
        print("10%\\r55%", end="")
        while True:
            time.sleep(1)
    """
    job = jobs.start(source, name="same", workers=1)
    wait_for_line(job, "holding", "worker-0")
    page.goto(job_url(url, job))
    read = page.get_by_text("early 100", exact=True)
    read.scroll_into_view_if_needed()

    jobs.go(job, "worker-0")
    expect(page.locator("#log .text").last).to_have_text("late 299")
    expect(page.locator("#bars .text")).to_have_text("55%")
    expect(read).to_be_in_viewport()

    jobs.start("print('the new run')", name="same", workers=1, if_exists="replace")
    expect(page.locator("#log .text")).to_have_text(["the new run"])
