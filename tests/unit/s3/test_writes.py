"""Conditional and multipart writes, deletes and moves, with the differences between services."""

import io
import time

import pytest

from tests.storage.contract import BreaksOff, StoreContract
from tests.unit.s3.service import LOST, Answer, Stored, error, xml
from tfrun.runtime.storage.s3 import S3Store, writing
from tfrun.runtime.storage.store import ABSENT, Conflict, StoreError

whole_and_in_parts = pytest.mark.parametrize("content", [b"new", b"new, in parts"])


def commits(request):
    return request.method == ("POST" if "uploadId" in request.query else "PUT")


def at_first_commit(service, step):
    def rule(request):
        if commits(request):
            service.rule = None
            return step(request)

    service.rule = rule


class TestGoogle(StoreContract):
    @pytest.fixture
    def store(self, service, monkeypatch):
        def as_documented(request):
            names = " ".join(request.headers)
            has_etag_condition = request.method != "GET" and {"if-match", "if-none-match"} & set(request.headers)
            has_multipart_condition = "uploadId" in request.query and "generation-match" in names
            if "x-amz-" in names or has_etag_condition or has_multipart_condition or "delete" in request.query:
                refused.append(request)
                return error(400, "InvalidArgument")

        refused, service.rule = [], as_documented
        monkeypatch.setattr(writing, "PART_BYTES", 2**20)
        keys = {"GS_ACCESS_KEY_ID": "GOOG1", "GS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "t", "S3_SSE": "AES256"}
        yield S3Store("gs://bucket/job", {"GS_ENDPOINT": service.url, **keys})
        assert not refused

    def test_a_write_between_the_look_and_the_put_is_caught_by_its_generation(self, service, store):
        version = store.write("checkpoint", b"old")
        at_first_commit(service, lambda request: service.objects.update({"job/checkpoint": Stored(b"theirs")}))
        with pytest.raises(Conflict):
            store.put("checkpoint", io.BytesIO(b"ours"), expect=version)


@whole_and_in_parts
@pytest.mark.parametrize("exists", [False, True])
def test_a_write_whose_reply_is_lost_does_not_conflict_with_itself(service, store, small_parts, content, exists):
    expect = store.write("model", b"old") if exists else ABSENT
    at_first_commit(service, service.loses_reply)

    assert store.put("model", io.BytesIO(content), expect) == store.list()["model"].version
    assert store.read("model") == content


def test_an_upload_in_parts_with_no_condition_survives_a_lost_reply_too(service, store, small_parts):
    at_first_commit(service, service.loses_reply)
    assert store.write("model", b"in several parts") == store.list()["model"].version


@whole_and_in_parts
def test_anothers_write_of_the_same_bytes_is_not_taken_for_our_lost_one(service, store, small_parts, content):
    at_first_commit(service, lambda request: service.objects.update({"job/mark": Stored(content)}) or LOST)
    with pytest.raises(Conflict, match="already exists"):
        store.put("mark", io.BytesIO(content), ABSENT)
    assert not service.uploads


@whole_and_in_parts
def test_a_write_that_a_folder_of_its_name_blocks_is_not_taken_for_anothers(service, store, small_parts, content):
    at_first_commit(service, lambda request: error(412, "PreconditionFailed"))
    with pytest.raises(StoreError, match="may keep a folder of that name") as raised:
        store.put("model", io.BytesIO(content), ABSENT)
    assert not isinstance(raised.value, Conflict) and not raised.value.permanent


@whole_and_in_parts
@pytest.mark.parametrize("theirs", [{}, {"job/model": Stored(b"theirs")}], ids=["removed", "replaced"])
def test_a_change_at_the_last_moment_is_caught_by_the_service(service, store, small_parts, content, theirs):
    version = store.write("model", b"old")
    at_first_commit(service, lambda request: setattr(service, "objects", dict(theirs)))
    with pytest.raises(Conflict):
        store.put("model", io.BytesIO(content), version)
    assert (service.objects, service.uploads) == (theirs, {})


@whole_and_in_parts
@pytest.mark.parametrize("answer", [None, error(501, "NotImplemented"), error(400, "NotImplemented")])
def test_where_conditions_are_ignored_or_refused_the_file_is_checked_first(
    service, store, small_parts, content, answer
):
    def has_no_conditions(request):
        found = [request.headers.pop(name, None) for name in ("if-match", "if-none-match")]
        return answer if any(found) else None

    service.rule = has_no_conditions
    first = store.put("model", io.BytesIO(b"old"), ABSENT)
    store.put("model", io.BytesIO(content), first)
    for stale in (ABSENT, first):
        with pytest.raises(Conflict):
            store.put("model", io.BytesIO(content + b"!"), stale)
    assert store.read("model") == content


def test_an_upload_that_fails_after_its_200_is_aborted_and_keeps_its_own_error(service, store, small_parts):
    failed = Answer(200, b"\n  " + error(200, "InternalError").body)
    service.rule = lambda request: failed if commits(request) else request.method == "DELETE" and error(403, "Denied")
    with pytest.raises(StoreError, match="InternalError") as raised:
        store.write("model", b"weights")

    assert not raised.value.permanent and service.seen[-1].method == "DELETE"


def test_uploads_that_break_off_leave_no_parts_and_do_not_block_later_ones(service, store, small_parts):
    for size in range(4, 24):
        with pytest.raises(ZeroDivisionError):
            store.put("model", BreaksOff(bytes(size)))
    assert (service.objects, service.uploads) == ({}, {})

    store.write("model", bytes(range(99)))
    assert store.read("model") == bytes(range(99))


def test_parts_grow_so_that_the_largest_object_fits(service, store, small_parts, monkeypatch):
    monkeypatch.setattr(writing, "_PARTS_OF_EACH_SIZE", 2)
    store.write("model", bytes(range(56)))
    parts = {int(each.query["partNumber"]): len(each.body) for each in service.seen if each.method == "PUT"}
    assert [parts[number] for number in sorted(parts)] == [4, 4, 8, 8, 16, 16]
    assert store.read("model") == bytes(range(56))


def test_the_sizes_of_parts_keep_to_the_limits_of_s3():
    sizes = [writing.part_bytes(number) for number in range(1, 10_001)]
    assert min(sizes) >= 5 * 2**20 and max(sizes) <= 5 * 2**30 and sum(sizes) >= 5 * 2**40


def test_encryption_is_asked_for_wherever_an_object_is_made(service, env, small_parts):
    store = S3Store("s3://bucket", {**env, "S3_SSE_KMS_KEY_ID": "alias/models"})
    store.write("a/whole", b"1")
    store.write("a/large", b"in parts")
    store.move("a", "b")

    asked = [each for each in service.seen if each.headers.get("x-amz-server-side-encryption") == "aws:kms"]
    assert sorted(each.key for each in asked) == ["a/large", "a/whole", "b/large", "b/whole"]
    assert {each.headers["x-amz-server-side-encryption-aws-kms-key-id"] for each in asked} == {"alias/models"}


def test_files_are_removed_a_thousand_to_a_request(service, store):
    names = [*(f"<é&{number}>" for number in range(2500)), "line\r\nbreak"]
    service.objects = {f"job/{name}": Stored(b"") for name in [*names, "kept"]}
    store.remove(names)

    assert list(service.objects) == ["job/kept"]
    assert [each.method for each in service.seen] == ["POST"] * 3 + ["DELETE"]


def test_without_batches_files_are_removed_one_by_one(service, store):
    service.objects, service.script = {"job/a": Stored(b"")}, [error(501, "NotImplemented")]
    store.remove(["a", "missing"])
    assert service.objects == {}


def test_a_file_that_a_batch_could_not_remove_is_an_error(service, store):
    failed = "<Error><Key>job/b</Key><Code>AccessDenied</Code></Error>"
    service.script = [xml("DeleteResult", failed), error(403, "AccessDenied")]
    with pytest.raises(StoreError, match="job/b: S3 answered 403 AccessDenied"):
        store.remove(["a", "b"])


def test_only_uploads_that_have_been_idle_are_aborted(service, store):
    old, new = "2020-01-01T00:00:00.000Z", time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())

    def uploads(more, **begun):
        item = "<Upload><Key>job/model</Key><UploadId>{}</UploadId><Initiated>{}</Initiated></Upload>"
        return xml("ListMultipartUploadsResult", more + "".join(item.format(*each) for each in begun.items()))

    def parts(request):
        last = new if request.query["uploadId"] == "slow" else old
        return xml("ListPartsResult", f"<Part><LastModified>{last}</LastModified></Part>")

    more = "<IsTruncated>true</IsTruncated><NextKeyMarker>job/model</NextKeyMarker>"
    service.script = [uploads(more, young=new, slow=old), uploads("", dead=old)]
    service.rule = lambda request: parts(request) if request.method == "GET" else Answer(204)

    assert store.remove_unfinished(3600) == 1
    assert [each.query for each in service.seen if each.method == "DELETE"] == [{"uploadId": "dead"}]


def test_a_move_that_fails_removes_nothing_and_one_without_copies_goes_through_the_client(service, store):
    def refuses_copies(answer):
        service.rule = lambda request: answer if request.headers.get("x-amz-copy-source", "").endswith("b") else None

    service.objects = {"job/old/a": Stored(b"a"), "job/old/b": Stored(b"b")}
    refuses_copies(error(403, "AccessDenied"))
    with pytest.raises(StoreError):
        store.move("old", "new")
    assert sorted(store.at("old").list()) == ["a", "b"]

    refuses_copies(error(501, "NotImplemented"))
    store.move("old", "new")
    assert {name: store.read(name) for name in store.list()} == {"new/a": b"a", "new/b": b"b"}
