"""Deleting objects in batches, and aborting uploads that were never completed."""

from __future__ import annotations

import time
from typing import Iterator, Sequence
from xml.etree import ElementTree

from tfrun.runtime.storage.s3.client import Client, Request
from tfrun.runtime.storage.s3.reading import decoded, is_truncated
from tfrun.runtime.storage.s3.replies import ServiceError, read_time
from tfrun.runtime.storage.store import for_each

_BATCH_KEYS = 1000


def delete(client: Client, keys: Sequence[str], threads: int) -> None:
    if len(keys) > 1 and not client.settings.is_google:
        # XML cannot hold every character that a key can.
        plain, keys = [key for key in keys if key.isprintable()], [key for key in keys if not key.isprintable()]
        for start in range(0, len(plain), _BATCH_KEYS):
            keys.extend(_delete_batch(client, plain[start : start + _BATCH_KEYS]))
    for_each(keys, lambda key: _delete(client, Request("DELETE", key)), min(threads, len(keys)))


def abort_uploads(client: Client, prefix: str, idle_s: float) -> int:
    """Abort the uploads under `prefix` that have got no part for `idle_s`. Return how many."""
    count = 0
    for key, upload_id, initiated in list(_uploads(client, prefix)):
        query = {"uploadId": upload_id}
        if idle_s <= 0 or _is_idle(client, key, query, initiated, time.time() - idle_s):
            count += _delete(client, Request("DELETE", key, query))
    return count


def _delete_batch(client: Client, keys: list[str]) -> list[str]:
    """Return the keys that are left, to be deleted one by one. That either works or gives the reason."""
    root = ElementTree.Element("Delete")
    ElementTree.SubElement(root, "Quiet").text = "true"
    for key in keys:
        ElementTree.SubElement(ElementTree.SubElement(root, "Object"), "Key").text = key
    body, headers = [ElementTree.tostring(root, "utf-8")], {"content-type": "application/xml"}
    try:
        result = client.send(Request("POST", "", {"delete": ""}, headers, body, "DeleteResult")).xml
    except ServiceError as error:
        if not error.permanent:
            raise
        return keys
    failed = {error.findtext("{*}Key", "") for error in result.iterfind("{*}Error")}
    return sorted(failed) if failed <= set(keys) else keys


def _delete(client: Client, request: Request) -> bool:
    """Return whether the service knew of it."""
    try:
        client.send(request)
    except ServiceError as error:
        if error.code not in ("NoSuchKey", "NoSuchUpload"):
            raise
        return False
    return True


def _uploads(client: Client, prefix: str) -> Iterator[tuple[str, str, str]]:
    query = {"uploads": "", "prefix": prefix}
    while True:
        page = client.send(Request("GET", "", query, reply_tag="ListMultipartUploadsResult")).xml
        is_encoded = page.findtext("{*}EncodingType") == "url"
        for upload in page.iterfind("{*}Upload"):
            key = decoded(upload.findtext("{*}Key", ""), is_encoded)
            if key.startswith(prefix):
                yield key, upload.findtext("{*}UploadId", ""), upload.findtext("{*}Initiated", "")
        markers = {
            "key-marker": decoded(page.findtext("{*}NextKeyMarker", ""), is_encoded),
            "upload-id-marker": page.findtext("{*}NextUploadIdMarker", ""),
        }
        if not is_truncated(page) or markers.items() <= query.items():
            return
        query.update(markers)


def _is_idle(client: Client, key: str, query: dict[str, str], initiated: str, since: float) -> bool:
    """Whether the upload has got no part after `since`. One whose age cannot be told may be under way."""
    times = [read_time(initiated)] if initiated else []
    while all(each <= since for each in times):
        try:
            page = client.send(Request("GET", key, query, reply_tag="ListPartsResult")).xml
        except ServiceError as error:
            if error.code != "NoSuchUpload":
                raise
            return False
        times.extend(read_time(each.text) for each in page.iterfind("{*}Part/{*}LastModified") if each.text)
        marker = page.findtext("{*}NextPartNumberMarker", "")
        if not is_truncated(page) or marker == query.get("part-number-marker"):
            return bool(times) and max(times) <= since
        query = {**query, "part-number-marker": marker}
    return False
