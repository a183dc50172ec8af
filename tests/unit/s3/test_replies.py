"""Replies that services document, and faults of the network, which a real test server cannot be made to give."""

import io
import socket
import threading

import pytest

from tests.unit.s3.service import LOST, Answer, Stored, error, xml
from tfrun.runtime.storage.s3 import S3Store, client, connections
from tfrun.runtime.storage.store import Conflict, StoreError


@pytest.mark.parametrize(
    "reply",
    [error(400, "RequestTimeout"), error(409, "OperationAborted"), error(503, "SlowDown"), Answer(502, b"<p>"), LOST],
)
def test_a_fault_that_passes_is_tried_again(service, store, reply):
    service.script = [reply, reply]
    assert f'"{store.write("model", b"weights")}"' == service.objects["job/model"].etag


@pytest.mark.parametrize(
    ("reply", "words", "permanent"),
    [
        (error(404, "NoSuchBucket"), "s3://bucket/job/model: S3 answered 404 NoSuchBucket (words). Create the", True),
        (error(403, "SignatureDoesNotMatch"), "Check AWS_SECRET_ACCESS_KEY", True),
        (error(403, "AccessDenied", "not authorized to perform: s3:GetObject"), "perform: s3:GetObject", True),
        (error(400, "ExpiredToken"), "keys have expired", True),
        (error(400, "IllegalLocationConstraintException"), "Set AWS_REGION", True),
        (Answer(404, b"<html>nginx</html>"), "Check the endpoint", True),
        (error(503, "SlowDown"), "503 SlowDown", False),
        (LOST, "cannot reach http://127.0.0.1", False),
    ],
)
def test_an_error_names_the_fix_and_whether_it_lasts(service, store, reply, words, permanent):
    service.rule = reply
    with pytest.raises(StoreError) as raised:
        store.read("model")

    assert words in str(raised.value) and raised.value.permanent == permanent
    assert len([each for each in service.seen if each.key]) == (1 if permanent else client.TRIES)


@pytest.mark.parametrize("page", [b"<html><body>Log in</body></html>", b"{}", b""])
def test_a_page_that_is_not_a_listing_is_not_taken_for_an_empty_one(service, store, page):
    service.rule = Answer(200, page)
    with pytest.raises(StoreError, match="is not S3's"):
        store.list()


def test_an_empty_page_is_not_the_end_of_a_list_and_folder_markers_are_left_out(service, store):
    service.objects = {"job/a b+c": Stored(b"weights"), "job/": Stored(b""), "job/folder/": Stored(b"")}
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>next=</NextContinuationToken>"
    service.script = [xml("ListBucketResult", more)]

    assert {name: info.size for name, info in store.list().items()} == {"a b+c": 7}
    assert service.seen[1].query["continuation-token"] == "next="


def test_a_list_that_cannot_be_continued_is_an_error(service, store):
    service.rule = xml("ListBucketResult", "<IsTruncated>true</IsTruncated>")
    with pytest.raises(StoreError, match="listed only in part"):
        store.list()


def test_a_missing_file_is_told_apart_where_listing_is_limited_to_a_prefix(service, store):
    service.objects["job/mark-2"] = service.objects["job/secret"] = Stored(b"")
    service.rule = lambda request: request.method != "PUT" and request.key and error(403, "AccessDenied")

    assert store.read("mark") is None
    assert store.claim("mark", b"mine") == b"mine"
    with pytest.raises(StoreError, match="AccessDenied"):
        store.read("secret")


def test_a_download_that_keeps_breaking_off_goes_on_from_where_it_was(service, store):
    service.objects["job/model"] = stored = Stored(bytes(range(30)))
    service.rule = service.cuts_at(3)
    store.get("model", into := io.BytesIO(), 2)

    assert into.getvalue() == stored.content[2:]
    assert [each.headers["range"] for each in service.seen] == [f"bytes={start}-" for start in range(2, 30, 3)]
    assert {each.headers["if-match"] for each in service.seen[1:]} == {stored.etag}


@pytest.mark.parametrize("then", ["replaced", "replaced, and the condition ignored", "shortened", "removed"])
def test_a_download_never_mixes_two_versions(service, store, then):
    def changes(request):
        service.objects = {} if then == "removed" else {"job/model": Stored(b"n" if then == "shortened" else b"newnew")}
        if then != "replaced":
            del request.headers["if-match"]

    service.objects["job/model"] = Stored(b"oldold")
    service.script = [service.cuts_at(3), changes]
    with pytest.raises(Conflict, match="while it was being read") as raised:
        store.get("model", into := io.BytesIO())

    assert into.getvalue() == b"old" and not raised.value.permanent


def test_a_server_that_ignores_ranges_still_gives_the_rest(service, store):
    service.rule = Answer(200, b"0123456789", {"etag": '"tag"'})
    store.get("model", into := io.BytesIO(), 7)
    assert into.getvalue() == b"789"


def test_a_download_that_stalls_is_the_stores_error_and_worth_another_try(service, store, monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_S", 0.2)
    monkeypatch.setattr("tfrun.runtime.storage.s3.reading.TRIES", 2)
    service.rule = Answer(200, b"", {"content-length": 4, "etag": '"tag"'})
    with pytest.raises(StoreError, match=r"broke off|cannot reach") as raised:
        store.read("model")

    assert not raised.value.permanent


def test_a_full_disk_is_not_taken_for_a_fault_of_the_store(service, store):
    service.objects["job/model"] = Stored(b"weights")
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(OSError, match="No space"):
        store.get("model", full)
    assert len(service.seen) == 1


def test_a_refusal_that_comes_before_the_upload_has_ended_is_read(env):
    def refuse():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            body = error(403, "AccessDenied").body
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, daemon=True).start()
        store = S3Store("s3://bucket", {**env, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"})
        with pytest.raises(StoreError, match="AccessDenied"):
            store.write("model", bytes(7 * 2**20))
