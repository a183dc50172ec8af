"""The dashboard, as its user's browser and as other callers meet it."""

import contextlib
import re
import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from tests.conformance.jobs import DEADLINE_S, ends, wait_for_line, wait_until
from tests.local.browsing import job_url
from tests.local.commands import cli
from tests.processes import ask_each, running

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def call(url, path, /, method="GET", headers=None, **query):
    address = httpx.URL(url).copy_with(path=path).copy_merge_params(query)
    return httpx.request(method, address, headers=headers, trust_env=False, timeout=DEADLINE_S)


@pytest.mark.tensorflow
@pytest.mark.browser
def test_a_browser_follows_a_job_reads_its_cause_and_sees_a_scalar(jobs, url, page):
    job = jobs.start(
        f"""
        if TASK == "worker-1":
            import tensorflow as tf
            with tf.summary.create_file_writer(str(OUTPUTS / "train")).as_default():
                for step in range(5):
                    tf.summary.scalar("browser_loss", 1 / (step + 1), step)
        hold()
        print("after the page opened")
        hold()
        raise ValueError({MARKUP!r})
        """,
        tensorflow=True,
    )
    page.goto(url)
    page.get_by_role("link", name=job.name).click()
    expect(page.locator("#log .text", has_text="holding")).to_have_count(2)
    expect(page.locator("#heading .state")).to_have_text("Running")

    jobs.go(job, "worker-1")
    expect(page.locator("#log")).to_contain_text("after the page opened")
    expect(page.get_by_role("img", name="Memory over time")).to_be_visible()
    page.get_by_role("button", name="Show stacks").click()
    expect(page.locator("#stacks")).to_contain_text("hold")

    jobs.go(job, "worker-1")
    expect(page.locator("#cause h2")).to_contain_text("worker-1 raised ValueError")
    expect(page.locator("#cause pre")).to_contain_text(MARKUP)
    expect(page.locator("#tasks tbody tr").first).to_contain_text("worker-1")
    assert page.locator("main img, main b").count() == 0

    page.get_by_role("button", name="Start TensorBoard").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open TensorBoard").click()
    expect(opened.value.get_by_text("browser_loss").first).to_be_visible()

    servers = running("tensorboard", psutil.Process().children(recursive=True))
    assert ask_each(servers, psutil.Process.kill)
    page.bring_to_front()
    expect(page.get_by_role("link", name="Open TensorBoard")).to_be_hidden()
    expect(page.get_by_role("button", name="Start TensorBoard")).to_be_visible()


@pytest.mark.browser
def test_logs_stay_text_can_be_filtered_and_the_job_cancelled(jobs, url, page):
    job = jobs.start(
        f"""
        print({MARKUP!r})
        os.write(1, b"\\x1b[31mred\\x1b[0m \\x1b]0;title\\x07and \\xff\\n" + b"x" * 3_000_000 + b"\\n")
        (OUTPUTS / "a <b>page.html").write_text("<script>alert(1)</script>")
        hold()
        """
    )
    wait_for_line(job, "holding", "worker-0", "worker-1")
    page.goto(url)
    page.get_by_role("link", name=job.name).click()
    lines = page.locator("#log .text")

    page.get_by_label("Filter lines").fill("BOLD")
    expect(lines).to_have_text([MARKUP, MARKUP])
    page.get_by_label("Task").select_option("worker-1")
    page.get_by_label("Filter lines").fill("red and")
    expect(lines).to_have_text([re.compile(r"^red and [^\x00-\x1f]+$")])
    assert page.locator("main img, main b").count() == 0

    with page.expect_download() as download:
        page.get_by_role("link", name="a <b>page.html").click()
    assert download.value.path().read_text() == "<script>alert(1)</script>"

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#heading .state")).to_have_text("Cancelled")
    ends(job, "Cancelled")


@pytest.mark.browser
def test_a_filter_that_is_typed_before_the_pages_scripts_have_come_is_kept(jobs, url, page):
    job = jobs.start("print('wanted')\nhold()")
    wait_for_line(job, "holding", "worker-0", "worker-1")
    held = []
    page.route("**/job.js*", lambda route: held.append(route))
    page.goto(job_url(url, job), wait_until="commit")
    page.get_by_label("Filter lines").fill("wanted")
    while not held:
        page.wait_for_timeout(10)
    held.pop().continue_()
    page.wait_for_load_state()

    assert page.get_by_label("Filter lines").input_value() == "wanted"
    expect(page.locator("#log .text")).to_have_text(["wanted", "wanted"])
    expect(page).to_have_url(re.compile("filter=wanted"))


def test_only_its_own_pages_with_the_token_are_answered(jobs, url):
    job = jobs.start("hold()", env={"PASSWORD": "not-for-the-page"})
    wait_for_line(job, "holding", "worker-0", "worker-1")
    cancel, own = f"/jobs/{job.name}/cancel", urlsplit(url)

    for path, method in (("/", "GET"), (f"/jobs/{job.name}/log", "GET"), (cancel, "POST")):
        for wrong in (
            {"token": ""},
            {"token": "wröng"},
            {"headers": {"Host": f"127.0.0.1.example.test:{own.port}"}},
            {"headers": {"Origin": "http://127.0.0.1:1"}},
            {"headers": {"Origin": "null"}},
        ):
            assert call(url, path, method, **wrong).status_code == 403, (path, wrong)
    assert call(url, cancel).status_code == 405
    assert job.status().state == "Running"

    with contextlib.ExitStack() as idlers:
        for _ in range(60):
            idlers.enter_context(socket.create_connection((own.hostname, own.port))).sendall(b"GET / HT")
        shown = call(url, f"/jobs/{job.name}")
    assert (shown.status_code, "worker-1" in shown.text, "not-for-the-page" in shown.text) == (200, True, False)
    listeners = [each.laddr.ip for each in psutil.net_connections() if each.laddr.port == own.port and not each.raddr]
    assert listeners == ["127.0.0.1"]


def test_what_does_not_exist_is_explained(jobs, url):
    job = jobs.start("pass", workers=1)
    ends(job, "Succeeded")

    missing = call(url, "/jobs/no-such-job", headers={"Accept": "text/html"})
    assert (missing.status_code, "no job is named" in missing.text) == (404, True)
    outside = call(url, f"/jobs/{job.name}/output", path="../job.json")
    assert (outside.status_code, "has no output" in outside.json()["error"]["message"]) == (400, True)
    assert call(url, f"/jobs/{job.name}/log", after="x").status_code == 400
    assert wait_until(lambda: call(url, f"/jobs/{job.name}/log").json(), lambda log: log["is_last"])["lines"] == []
    assert "Choose another" in cli("dashboard", "--port", str(urlsplit(url).port), code=2).stderr
