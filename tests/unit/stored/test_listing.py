"""The cache behind a long `tfrun status` never shows what the records no longer say."""

import json
import shutil
import time
from pathlib import Path

from tfrun.backends import home, registry
from tfrun.backends.local import listing

SAMPLE = Path(__file__).with_name("format-1") / "home/jobs/sample"


def test_a_listing_follows_replaced_deleted_and_damaged_records(monkeypatch):
    def assert_as_recorded():
        time.sleep(0.06)
        assert listing.listed() == listing.listed() == [job.listed() for job in registry.local_backend().jobs()]

    monkeypatch.setattr(listing, "_WORTH_CACHING", 1)
    for name in "abc":
        shutil.copytree(SAMPLE, home.job_dir(name))
    assert_as_recorded()
    cache = Path(home.home_dir(), "listing.json")
    assert list(json.loads(cache.read_text())["jobs"]) == ["a", "b", "c"]

    status = Path(home.job_dir("a"), "status.json")
    status.write_text(json.dumps({**json.loads(status.read_text()), "state": "Cancelled"}))
    shutil.rmtree(home.job_dir("b"))
    Path(home.job_dir("c"), "status.json").write_text("{")
    assert_as_recorded()
    cache.write_text("[")
    assert_as_recorded()
    assert listing.listed()[0].state == "Cancelled"
