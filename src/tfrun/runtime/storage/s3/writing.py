"""Uploading or copying an object, whole or in parts, and on a condition."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from typing import Iterator, Mapping
from urllib.parse import quote
from xml.etree import ElementTree

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.s3.client import Client, Request
from tfrun.runtime.storage.s3.reading import WRITE_ID, head, is_listed, version_of
from tfrun.runtime.storage.s3.replies import ServiceError
from tfrun.runtime.storage.store import ABSENT, CHUNK_BYTES, Conflict, FileInfo, Readable, StoreError, for_each

PART_BYTES = 8 * 2**20
# An upload has at most 10,000 parts and its size is not known ahead, so parts double. That reaches past 5 TiB.
_PARTS_OF_EACH_SIZE = 1000
_PARTS_AT_ONCE = 4
# The most parts in memory, over all threads. Small files do not count.
_PARTS_IN_MEMORY = 6
_SMALL_BYTES = 2**18
# One request can copy at most 5 GiB.
COPY_PART_BYTES = 2**30


def part_bytes(number: int) -> int:
    return PART_BYTES << ((number - 1) // _PARTS_OF_EACH_SIZE)


class Writer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._memory = threading.Semaphore(_PARTS_IN_MEMORY)
        self._has_conditions = True

    def put(self, key: str, content: Readable, expect: str | None) -> str:
        chunks: list[bytes] = []
        if _fill(chunks, content, min(_SMALL_BYTES, PART_BYTES)):
            return self._put_whole(key, chunks, expect)
        with self._memory:
            if _fill(chunks, content, PART_BYTES):
                return self._put_whole(key, chunks, expect)
            upload = _Multipart(self._client, key)
            with upload.aborted_on_error():
                upload.send_part(1, chunks)
        with upload.aborted_on_error():
            for_each(self._later_parts(content), lambda part: self._send_part(upload, *part), _PARTS_AT_ONCE)
            return self._commit(upload.completion(), expect, upload.write_id)

    def copy(self, source: str, info: FileInfo, key: str) -> None:
        """Copy one version of an object, inside the service."""
        settings, header = self._client.settings, f"{self._client.dialect.header_prefix}copy-source"
        origin = {
            header: quote(f"/{settings.bucket}/{source}", errors="surrogateescape"),
            f"{header}-if-match": f'"{info.version}"',
        }
        # Google copies any size in one request, and cannot copy parts.
        if info.size <= COPY_PART_BYTES or settings.is_google:
            self._client.send(Request("PUT", key, {}, {**origin, **settings.encryption}, None, "CopyObjectResult"))
            return
        upload = _Multipart(self._client, key)
        with upload.aborted_on_error():
            for number, start in enumerate(range(0, info.size, COPY_PART_BYTES), 1):
                last = min(start + COPY_PART_BYTES, info.size) - 1
                upload.copy_part(number, {**origin, f"{header}-range": f"bytes={start}-{last}"})
            self._commit(upload.completion(), None, upload.write_id)

    def _put_whole(self, key: str, chunks: list[bytes], expect: str | None) -> str:
        write_id = "" if expect is None else os.urandom(12).hex()
        headers = _new_object_headers(self._client, write_id)
        return self._commit(Request("PUT", key, headers=headers, body=chunks), expect, write_id)

    def _later_parts(self, content: Readable) -> Iterator[tuple[int, list[bytes]]]:
        """Each part comes with a share of `_memory`, which `_send_part` gives back."""
        for number in itertools.count(2):
            chunks: list[bytes] = []
            with contextlib.ExitStack() as share:
                share.enter_context(self._memory)
                ended = _fill(chunks, content, part_bytes(number))
                if not chunks:
                    return
                share.pop_all()
            yield number, chunks
            if ended:
                return

    def _send_part(self, upload: _Multipart, number: int, chunks: list[bytes]) -> None:
        try:
            upload.send_part(number, chunks)
        finally:
            self._memory.release()

    def _commit(self, request: Request, expect: str | None, write_id: str) -> str:
        """Send the request that makes the object appear, and return its version."""
        condition = {} if expect is None else self._condition(request, expect)
        try:
            reply = self._client.send(request._replace(headers={**request.headers, **condition}))
        except ServiceError as error:
            if error.may_be_repeat and error.status in (404, 412) and write_id:
                found = head(self._client, request.key)
                if found and found.write_id == write_id:
                    return found.info.version
            if condition and error.is_unsupported:
                self._has_conditions = False
                return self._commit(request, expect, write_id)
            if condition and (error.status == 412 or error.code in ("NoSuchKey", "PreconditionFailed")):
                # SeaweedFS counts a folder too, for a while after its last file has gone. No other writer has won.
                if expect == ABSENT and not is_listed(self._client, request.key):
                    problem = "cannot be created. The service may keep a folder of that name."
                    raise StoreError(f"{self._client.url(request.key)} {problem}") from error
                raise self._conflict(request.key, expect) from None
            raise
        return version_of(reply.xml.findtext("{*}ETag") or reply.response.header("etag"))

    def _condition(self, request: Request, expect: str) -> dict[str, str]:
        """The headers that make a write conditional. Raises Conflict if it is already known to fail."""
        settings, found = self._client.settings, None
        # Services other than AWS may ignore a condition without a word, so the object is looked at first.
        if settings.endpoint or not self._has_conditions:
            found = head(self._client, request.key)
            if (found.info.version if found else ABSENT) != expect:
                raise self._conflict(request.key, expect)
        if not self._has_conditions:
            return {}
        if settings.is_google:
            # Google takes no condition on a multipart upload.
            is_whole = request.method == "PUT"
            return {"x-goog-if-generation-match": found.generation if found else "0"} if is_whole else {}
        return {"if-none-match": "*"} if expect == ABSENT else {"if-match": f'"{expect}"'}

    def _conflict(self, key: str, expect: str | None) -> Conflict:
        what = "already exists" if expect == ABSENT else "has been changed by another writer"
        return Conflict(f"{self._client.url(key)} {what}")


class _Multipart:
    def __init__(self, client: Client, key: str) -> None:
        """Begins the upload, with a request."""
        self._client, self._key = client, key
        self.write_id = os.urandom(12).hex()
        self._etags: dict[int, str] = {}
        headers = {**_new_object_headers(client, self.write_id), "content-type": "application/octet-stream"}
        request = Request("POST", key, {"uploads": ""}, headers, None, "InitiateMultipartUploadResult")
        self._query = {"uploadId": client.send(request).xml.findtext("{*}UploadId", "")}

    def send_part(self, number: int, chunks: list[bytes]) -> None:
        """Empties `chunks`, to free their memory."""
        request = Request("PUT", self._key, {**self._query, "partNumber": str(number)}, body=chunks)
        self._etags[number] = version_of(self._client.send(request).response.header("etag"))
        chunks.clear()

    def copy_part(self, number: int, headers: Mapping[str, str]) -> None:
        request = Request("PUT", self._key, {**self._query, "partNumber": str(number)}, headers, None, "CopyPartResult")
        self._etags[number] = version_of(self._client.send(request).xml.findtext("{*}ETag", ""))

    def completion(self) -> Request:
        root = ElementTree.Element("CompleteMultipartUpload")
        for number, etag in sorted(self._etags.items()):
            part = ElementTree.SubElement(root, "Part")
            ElementTree.SubElement(part, "PartNumber").text = str(number)
            ElementTree.SubElement(part, "ETag").text = f'"{etag}"'
        body, headers = [ElementTree.tostring(root)], {"content-type": "application/xml"}
        return Request("POST", self._key, self._query, headers, body, "CompleteMultipartUploadResult")

    @contextlib.contextmanager
    def aborted_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Delete the parts, which would otherwise be charged for."""
        with suppress(StoreError):
            self._client.send(Request("DELETE", self._key, self._query))


def _new_object_headers(client: Client, write_id: str) -> dict[str, str]:
    marked = {client.dialect.header_prefix + WRITE_ID: write_id} if write_id else {}
    return {**client.settings.encryption, **marked}


def _fill(chunks: list[bytes], content: Readable, size: int) -> bool:
    """Read until `chunks` hold `size` bytes. Return whether the content ended first."""
    wanted = size - sum(map(len, chunks))
    while wanted > 0:
        data = content.read(min(wanted, CHUNK_BYTES))
        if not data:
            return True
        chunks.append(data)
        wanted -= len(data)
    return False
