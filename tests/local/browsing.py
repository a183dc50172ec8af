"""A running `tfrun dashboard`, and a real Chromium that can reach only loopback."""

import contextlib
import json
import shutil
import subprocess

from playwright.sync_api import expect, sync_playwright

from tests.clusters.k8s_cluster.tools import apt
from tests.conformance.jobs import DEADLINE_S

_LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]


@contextlib.contextmanager
def dashboard_url():
    with subprocess.Popen(["tfrun", "dashboard", "-o", "json"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
        finally:
            server.terminate()


def install_chromium():
    if not shutil.which("chromium"):
        assert shutil.which("apt-get"), "These tests need Chromium. Install it, and put `chromium` on the PATH."
        apt("install", "--no-install-recommends", "chromium")


@contextlib.contextmanager
def chromium():
    install_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_LOOPBACK_ONLY)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def checked_page():
    """One whose scripts must raise nothing."""
    expect.set_options(timeout=DEADLINE_S * 1000)
    with chromium() as browser:
        page = browser.new_context().new_page()
        page.context.set_default_timeout(DEADLINE_S * 1000)
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


def job_url(url, job):
    return url.replace("/?", f"/jobs/{job.name}?")


if __name__ == "__main__":
    install_chromium()
