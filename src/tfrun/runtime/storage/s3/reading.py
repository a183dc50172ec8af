"""Listing objects, looking one up, and downloading one."""

from __future__ import annotations

import contextlib
import errno
from typing import Iterator, NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from tfrun.runtime.storage.s3.client import TRIES, Client, Request, back_off
from tfrun.runtime.storage.s3.connections import NETWORK_ERRORS, Response
from tfrun.runtime.storage.s3.replies import ServiceError
from tfrun.runtime.storage.store import CHUNK_BYTES, Conflict, FileInfo, StoreError, Writable

# Metadata by which a writer knows its own object, when the reply to its write was lost.
WRITE_ID = "meta-tfrun-write"


class Head(NamedTuple):
    info: FileInfo
    write_id: str
    # Google's own version of an object.
    generation: str


def list_objects(client: Client, prefix: str, page_size: int = 1000) -> Iterator[tuple[str, FileInfo]]:
    query = {"list-type": "2", "prefix": prefix, "encoding-type": "url", "max-keys": str(page_size)}
    while True:
        page = client.send(Request("GET", "", query, reply_tag="ListBucketResult")).xml
        is_encoded = page.findtext("{*}EncodingType") == "url"
        for item in page.iterfind("{*}Contents"):
            fields = {child.tag.rpartition("}")[2]: child.text or "" for child in item}
            key = decoded(fields.get("Key", ""), is_encoded)
            yield key, FileInfo(int(fields.get("Size") or 0), version_of(fields.get("ETag", "")))
        if not is_truncated(page):
            return
        token = page.findtext("{*}NextContinuationToken")
        if not token or token == query.get("continuation-token"):
            problem = f"{client.url(prefix)} can be listed only in part. The service must support ListObjectsV2."
            raise StoreError(problem, permanent=True)
        query["continuation-token"] = token


def head(client: Client, key: str) -> Head | None:
    try:
        response = client.send(Request("HEAD", key)).response
    except ServiceError as error:
        if error.status == 404:
            return None
        if not error.permanent:
            raise
        # The reply to a HEAD has no body to say what is wrong. A listing's has, and the client adapts to it.
        if not is_listed(client, key):
            return None
        response = client.send(Request("HEAD", key)).response
    info = FileInfo(int(response.header("content-length") or 0), version_of(response.header("etag")))
    return Head(info, response.header(client.dialect.header_prefix + WRITE_ID), response.header("x-goog-generation"))


def is_listed(client: Client, key: str) -> bool:
    # An object comes before all others whose keys begin with its own.
    return next(list_objects(client, key, page_size=1), ("",))[0] == key


def download(client: Client, key: str, into: Writable, offset: int, version: str = "") -> None:
    """Go on after a break from where it was. Raises Conflict if the object is no longer `version`, or the one begun."""
    failures = 0
    while True:
        response = _open(client, key, offset, version)
        if response is None:
            return
        with contextlib.closing(response):
            found = version_of(response.header("etag"))
            if version and found != version:
                raise _changed(client, key)
            # A server that ignores the range sends the whole object.
            version, unwanted = found, 0 if response.status == 206 else offset
            while True:
                try:
                    data = response.read(min(unwanted, CHUNK_BYTES) or CHUNK_BYTES)
                except NETWORK_ERRORS as error:
                    failures += 1
                    if failures == TRIES or not version:
                        raise StoreError(f"{client.url(key)} broke off ({error})") from error
                    break
                if not data:
                    return
                if unwanted:
                    unwanted -= len(data)
                else:
                    into.write(data)
                    offset, failures = offset + len(data), 0
        back_off(failures - 1)


def version_of(etag: str) -> str:
    # A proxy that compresses replies marks their ETags as weak.
    return (etag[2:] if etag.startswith("W/") else etag).strip('"')


def decoded(key: str, is_encoded: bool) -> str:
    return unquote_plus(key, errors="surrogateescape") if is_encoded else key


def is_truncated(page: ElementTree.Element) -> bool:
    return page.findtext("{*}IsTruncated") == "true"


def _open(client: Client, key: str, offset: int, version: str) -> Response | None:
    """None if the object ends at or before `offset`."""
    headers = {"range": f"bytes={offset}-"} if offset else {}
    if version:
        headers["if-match"] = f'"{version}"'
    try:
        return client.send(Request("GET", key, headers=headers, streams=True)).response
    except ServiceError as error:
        if error.status == 416:
            # Some services look at the range before the condition.
            if version and ((found := head(client, key)) is None or found.info.version != version):
                raise _changed(client, key) from None
            return None
        is_missing = error.code == "NoSuchKey" or (error.is_about_keys and _is_known_absent(client, key))
        if version and (is_missing or error.status == 412):
            raise _changed(client, key) from None
        if is_missing:
            raise FileNotFoundError(errno.ENOENT, "No such object", client.url(key)) from None
        raise


def _is_known_absent(client: Client, key: str) -> bool:
    """Whether a listing lacks the object. Some services answer 403 for a missing one if listing is restricted."""
    try:
        return not is_listed(client, key)
    except StoreError as error:
        if not error.permanent:
            raise
        return False


def _changed(client: Client, key: str) -> Conflict:
    return Conflict(f"{client.url(key)} was replaced or removed while it was being read. Try again.")
