"""An `--input` that is copied from a bucket, and goes on after a fault."""

import os
import threading
from pathlib import Path

import pytest

from tests.unit.s3.service import Stored, error
from tfrun.runtime.storage.s3 import S3Store
from tfrun.runtime.storage.s3.inputs import copy_input
from tfrun.runtime.storage.store import StoreError


@pytest.fixture
def copy(env):
    def copy(url="s3://bucket/set"):
        copy_input(url, env, os.path.abspath("data"), "progress")
        return {str(path.relative_to("data")): path.read_bytes() for path in Path("data").rglob("*") if path.is_file()}

    return copy


@pytest.fixture
def broken_off(service, copy, monkeypatch):
    """A first try that got `a` and `b` whole, and half of `large`."""

    def fails_midway(request):
        if request.key == "set/large":
            return error(503, "SlowDown") if "range" in request.headers else service.cuts_at(4)(request)

    monkeypatch.setattr(S3Store, "parallel", 1)
    files = {"a": b"a", "b": b"b", "large": b"01234567", "z/last": b"z"}
    service.objects, service.rule = {f"set/{name}": Stored(content) for name, content in files.items()}, fails_midway
    with pytest.raises(StoreError) as raised:
        copy()
    assert not raised.value.permanent and sorted(os.listdir("data")) == ["a", "b"]
    service.rule, service.seen = None, []
    return files


def test_a_second_try_skips_whole_files_and_goes_on_in_a_large_one(service, copy, broken_off):
    assert copy() == broken_off
    gets = [(each.key, each.headers.get("range")) for each in service.seen if each.key]
    assert gets == [("set/large", "bytes=4-"), ("set/z/last", None)]


def test_what_changed_between_two_tries_is_copied_anew(service, copy, broken_off):
    service.objects.update({"set/a": Stored(b"A"), "set/large": Stored(b"abcdefgh")})
    del service.objects["set/b"]
    assert copy() == {"a": b"A", "large": b"abcdefgh", "z/last": b"z"}
    assert os.listdir("progress") == ["whole"]


def test_files_are_copied_several_at_once(service, copy, monkeypatch):
    service.objects = {f"set/{number}": Stored(b"") for number in range(8)}
    together, get = threading.Barrier(8, timeout=60), S3Store.get
    monkeypatch.setattr(S3Store, "get", lambda *arguments: (together.wait(), get(*arguments)))
    assert len(copy()) == 8


def test_another_jobs_links_come_back_as_links(service, copy):
    service.objects = {"set/step5/weights": Stored(b"5"), "set/latest.tfrun-link": Stored(b"step5")}
    copy()
    assert (os.readlink("data/latest"), Path("data/latest/weights").read_text()) == ("step5", "5")


@pytest.mark.parametrize("may_list", [True, False])
def test_one_object_becomes_one_file(service, copy, may_list):
    service.objects = {"set": Stored(b"rows"), "set-2": Stored(b"other")}
    service.rule = lambda request: not (may_list or request.key) and error(403, "AccessDenied")
    copy()
    assert Path("data").read_bytes() == b"rows"


@pytest.mark.parametrize(
    ("url", "keys", "words"),
    [
        ("s3://bucket/set", ["set-2"], "there is nothing at s3://bucket/set"),
        ("s3://bucket", [], "there is nothing at s3://bucket"),
        ("s3://bucket/set", ["set/../outside"], "a name that no file can have"),
        ("s3://bucket/set", ["set/a", "set/a/b"], "a file and a folder of one name"),
    ],
)
def test_an_input_that_cannot_be_copied_ends_the_start(service, copy, url, keys, words):
    service.objects = {key: Stored(b"x") for key in keys}
    with pytest.raises(StoreError, match=words) as raised:
        copy(url)
    assert raised.value.permanent and not os.path.exists("outside")
