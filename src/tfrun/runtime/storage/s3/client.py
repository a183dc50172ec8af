"""Requests to one bucket: signing, retries, and finding its region, its style of address and keys that it accepts."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import random
import ssl
import time
from typing import Mapping, NamedTuple, Sequence
from urllib.parse import quote
from xml.etree import ElementTree

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.s3 import signing
from tfrun.runtime.storage.s3.connections import NETWORK_ERRORS, Connections, Response, StaleConnection
from tfrun.runtime.storage.s3.credentials import Credentials, NoCredentials
from tfrun.runtime.storage.s3.replies import ServiceError, parse
from tfrun.runtime.storage.s3.settings import Settings, is_region
from tfrun.runtime.storage.store import StoreError

TRIES = 5
FIRST_BACKOFF_S = 0.25
_LONGEST_ERROR_BYTES = 2**16


class Request(NamedTuple):
    method: str
    # Empty for the bucket itself.
    key: str
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    body: Sequence[bytes] | None = None
    # The root element that the reply must have, if it is XML.
    reply_tag: str = ""
    # Whether the caller reads the reply's body, and then closes it.
    streams: bool = False


class Reply(NamedTuple):
    response: Response
    xml: ElementTree.Element


_NO_XML = ElementTree.Element("")


class Client:
    """Of several `credentials`, the first that the service accepts is used, until it is refused."""

    def __init__(self, url: str, settings: Settings, credentials: Sequence[Credentials]) -> None:
        self.settings = settings
        self.dialect = signing.GOOGLE if settings.is_google else signing.AWS
        self._scheme, self._credentials, self._accepted = url.partition("://")[0], credentials, credentials[0]
        self._connections = Connections(settings.verify_tls, settings.ca_file)
        self._region, self._virtual_host = settings.region, settings.virtual_host

    def url(self, key: str) -> str:
        return f"{self._scheme}://{self.settings.bucket}/{key}".rstrip("/")

    def send(self, request: Request) -> Reply:
        """Raises ServiceError for the service's own refusal, and StoreError if it cannot be had."""
        request = request._replace(headers={**request.headers, **self._body_headers(request)})
        failures: dict[Credentials, StoreError] = {}
        for credentials in dict.fromkeys([self._accepted, *self._credentials]):
            try:
                reply = self._send_with_retries(request, credentials)
            except NoCredentials:
                continue
            except _CredentialsFailed as failed:
                failures[credentials] = failed.error
            except ServiceError:
                self._accepted = credentials
                raise
            else:
                self._accepted = credentials
                return reply
        (leader, error), *others = [(each, failures[each]) for each in self._credentials if each in failures]
        if others:
            more = "".join(f"\nWith {each.owner} credentials: {other}" for each, other in others)
            error.args = (f"With {leader.owner} credentials: {error}{more}",)
        raise error

    def _send_with_retries(self, request: Request, credentials: Credentials) -> Reply:
        may_be_repeat = False
        for attempt in range(TRIES):
            region, virtual_host, keys = self._region, self._virtual_host, None
            try:
                keys = credentials.keys()
            except StoreError as error:
                if error.permanent or attempt == TRIES - 1:
                    raise _CredentialsFailed(error) from error
                back_off(attempt)
                continue
            try:
                return self._send_once(request, keys, region, virtual_host)
            except ServiceError as error:
                error.may_be_repeat = may_be_repeat
                failure: StoreError = error
                if attempt < TRIES - 1 and self._adapt(error, region, virtual_host):
                    continue
                if attempt < TRIES - 1 and error.is_expired and keys and credentials.discard(keys):
                    continue
                if error.is_about_keys:
                    raise _CredentialsFailed(error) from None
                if not error.is_transient:
                    raise
            except NETWORK_ERRORS as error:
                failure = self._unreachable(request, error)
                if failure.permanent:
                    raise failure from error
                if isinstance(error, StaleConnection):
                    may_be_repeat = True
                    continue
            may_be_repeat = True
            if attempt < TRIES - 1:
                back_off(attempt)
        raise failure

    def _adapt(self, error: ServiceError, region: str, virtual_host: bool) -> bool:
        """Follow what an error says about the bucket's address. Return whether that changes the request."""
        if error.needs_virtual_host and not virtual_host:
            self._virtual_host = True
            return True
        if error.status in (301, 307, 400, 403) and error.region != region and is_region(error.region):
            self._region = error.region
            return True
        return False

    def _send_once(self, request: Request, keys: signing.Keys | None, region: str, virtual_host: bool) -> Reply:
        scheme, host, path = self.settings.address(region, virtual_host)
        target = f"{path}/{quote(request.key, errors='surrogateescape')}"
        if request.query:
            pairs = sorted(request.query.items())
            target += "?" + "&".join(f"{name}={quote(value, '', errors='surrogateescape')}" for name, value in pairs)
        headers = {"host": host, **request.headers}
        headers[self.dialect.header_prefix + "date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        if keys:
            if keys.token:
                headers["x-amz-security-token"] = keys.token
            headers["authorization"] = signing.authorization(
                self.dialect, keys, region, request.method, target, headers
            )
        response = self._connections.request(scheme, request.method, target, headers, request.body)
        if response.status < 300 and request.streams:
            return Reply(response, _NO_XML)
        with contextlib.closing(response):
            body = response.read(None if response.status < 300 else _LONGEST_ERROR_BYTES)
        if response.status >= 300:
            raise self._refusal(request, response, body)
        return Reply(response, self._parse(request, response, body) if request.reply_tag else _NO_XML)

    def _parse(self, request: Request, response: Response, body: bytes) -> ElementTree.Element:
        with suppress(ElementTree.ParseError):
            root = parse(body)
            tag = root.tag.rpartition("}")[2]
            if tag == request.reply_tag:
                return root
            # Completing an upload can fail after its 200 has been sent.
            if tag == "Error":
                raise self._refusal(request, response, body)
        raise StoreError(f"{self._subject(request)}: the reply of {self._where()} is not S3's. Check the endpoint.")

    def _body_headers(self, request: Request) -> dict[str, str]:
        sha256, headers = hashlib.sha256(), {}
        if request.body is not None:
            # Buckets with Object Lock, and batched deletes, need this checksum.
            md5 = hashlib.new("md5", usedforsecurity=False)
            for chunk in request.body:
                sha256.update(chunk)
                md5.update(chunk)
            headers["content-md5"] = base64.b64encode(md5.digest()).decode()
            headers["content-type"] = request.headers.get("content-type", "application/octet-stream")
        headers[self.dialect.header_prefix + "content-sha256"] = sha256.hexdigest()
        return headers

    def _refusal(self, request: Request, response: Response, body: bytes) -> ServiceError:
        is_google = self.settings.is_google
        where = f"{self._subject(request)}: {'Cloud Storage' if is_google else 'S3'}"
        return ServiceError(where, response.status, body, response.header("x-amz-bucket-region"), is_google)

    def _unreachable(self, request: Request, error: Exception) -> StoreError:
        problem = f"{self._subject(request)}: cannot reach {self._where()}"
        if isinstance(error, ssl.SSLCertVerificationError):
            fix = "Name its certificate authority's file in AWS_CA_BUNDLE."
            return StoreError(f"{problem} ({error.verify_message}). {fix}", permanent=True)
        variable = "GS_ENDPOINT" if self._scheme == "gs" else "AWS_ENDPOINT_URL (or S3_ENDPOINT)"
        return StoreError(f"{problem} ({error}). Check {variable}, and any proxy.")

    def _subject(self, request: Request) -> str:
        return self.url(request.key or request.query.get("prefix", ""))

    def _where(self) -> str:
        return "{}://{}".format(*self.settings.address(self._region, self._virtual_host))


class _CredentialsFailed(Exception):
    """Keys could not be had or were refused, so other credentials may do better."""

    def __init__(self, error: StoreError) -> None:
        self.error = error


def back_off(attempt: int) -> None:
    time.sleep(FIRST_BACKOFF_S * 2**attempt * random.uniform(0.5, 1.0))
