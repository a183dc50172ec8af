"""The S3 store against a real server: the test cluster's when run inside it, and else one of its own on loopback."""

import io
import os

import pytest

from tests.clusters.k8s_cluster import Cluster, sandbox, wait_for
from tests.clusters.k8s_cluster.s3 import on_loopback
from tests.storage.contract import BreaksOff, StoreContract, contents
from tfrun.backends.s3 import open_s3
from tfrun.runtime.storage.s3 import S3Store, writing
from tfrun.runtime.storage.s3.client import Client
from tfrun.runtime.storage.s3.inputs import copy_input
from tfrun.runtime.storage.store import ABSENT, Conflict, StoreError, for_each

# The least that S3 allows.
PART_BYTES = 5 * 2**20


@pytest.fixture(scope="module")
def server():
    if sandbox.CONTROL_PLANE.is_up() and sandbox.in_network():
        yield Cluster.s3
    else:
        with on_loopback() as own:
            yield own


@pytest.fixture(scope="module")
def bucket(server):
    return server.make_bucket(f"store-{os.urandom(4).hex()}")


@pytest.fixture
def store(server, bucket, monkeypatch):
    monkeypatch.setattr(writing, "PART_BYTES", PART_BYTES)
    monkeypatch.setattr(writing, "COPY_PART_BYTES", PART_BYTES)
    return S3Store(f"{bucket}/runs é+/{os.urandom(4).hex()}", server.env)


class TestS3(StoreContract):
    pass


def test_a_large_file_goes_in_parts_on_a_condition_and_moves_in_parts(server, store):
    content = os.urandom(2 * PART_BYTES + 1)
    first = store.put("job/large", io.BytesIO(content[1:]), ABSENT)
    version = store.put("job/large", io.BytesIO(content), first)
    assert store.list() == {"job/large": (len(content), version)} and version.endswith("-3")

    store.move("job", "aside")
    assert list(store.list()) == ["aside/large"]
    assert server.request("GET", f"{store.url.removeprefix('s3://')}/aside/large") == content


@pytest.mark.parametrize("size", [1, PART_BYTES + 1])
@pytest.mark.parametrize("exists", [False, True])
def test_the_server_itself_refuses_a_write_that_lost_a_race(server, store, monkeypatch, size, exists):
    def another_writes_first(*arguments):
        found = head(*arguments)
        server.request("PUT", f"{store.url.removeprefix('s3://')}/model", b"theirs")
        return found

    expect, head = store.write("model", b"old") if exists else ABSENT, writing.head
    monkeypatch.setattr(writing, "head", another_writes_first)
    with pytest.raises(Conflict):
        store.put("model", io.BytesIO(bytes(size)), expect)
    assert (contents(store), store.remove_unfinished(0)) == ({"model": b"theirs"}, 0)


@pytest.mark.parametrize("size", [1, PART_BYTES + 1])
def test_a_write_whose_reply_is_lost_is_known_as_our_own(store, monkeypatch, size):
    def loses_one_reply(client, request, *rest):
        reply = send(client, request, *rest)
        if "if-none-match" in request.headers and not lost:
            lost.append(request)
            raise ConnectionResetError
        return reply

    send, lost = Client._send_once, []
    monkeypatch.setattr(Client, "_send_once", loses_one_reply)
    assert store.put("model", io.BytesIO(bytes(size)), ABSENT) == store.list()["model"].version
    assert lost


def test_what_a_killed_upload_left_is_cleared_once_it_is_old_and_only_under_the_root(store, monkeypatch):
    monkeypatch.setattr(writing._Multipart, "abort", lambda upload: None)
    for name in ("job/large é+", "job-2/large"):
        with pytest.raises(ZeroDivisionError):
            store.put(name, BreaksOff(bytes(PART_BYTES + 1)))

    assert (store.list(), store.remove_unfinished(3600)) == ({}, 0)
    assert wait_for("the upload to be a second old", lambda: store.at("job").remove_unfinished(1)) == 1
    assert [store.remove_unfinished(0), store.remove_unfinished(0)] == [1, 0]


def test_many_files_are_listed_in_pages_copied_as_an_input_and_removed(server, store):
    names = {f"part {number % 7}/<{number}&>" for number in range(1001)}
    for_each(names, lambda name: store.write(name, name.encode()), store.parallel)
    assert set(store.list()) == names

    copy_input(store.url, server.env, os.path.abspath("data"), "progress")
    for name in names:
        with open(f"data/{name}") as file:
            assert file.read() == name
    store.remove(names)
    assert store.list() == {}


def test_a_caller_with_keys_for_another_service_reads_with_the_jobs(server, store, monkeypatch):
    store.write("model", b"weights")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIA-for-aws")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "other")
    assert open_s3(store.url, server.env).read("model") == b"weights"


def test_wrong_keys_and_a_wrong_bucket_name_their_fix(server, bucket):
    for url, more, fix in [
        (bucket, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "Check AWS_SECRET_ACCESS_KEY"),
        (bucket, {"AWS_ACCESS_KEY_ID": "wrong"}, "Check AWS_ACCESS_KEY_ID"),
        ("s3://no-such-bucket", {}, "Create the bucket"),
    ]:
        store = S3Store(url, {**server.env, **more})
        for call in (store.list, lambda store=store: store.read("model")):
            with pytest.raises(StoreError, match=fix) as raised:
                call()
            assert raised.value.permanent
