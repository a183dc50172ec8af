"""An S3 prefix as a Store. Agents run in the user's image with no packages of ours, so this signs its own requests."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import http.client
import shutil
import socket
import ssl
import time
import urllib.error
import urllib.request
from typing import IO, Any, Mapping
from urllib.parse import quote, unquote_plus, urlsplit
from xml.etree import ElementTree

from tfrun.runtime.stores import StoreError

# A part is held in memory, and an upload has at most 10,000 of them.
PART_BYTES = 16 * 2**20
_TRIES = 4
_TIMEOUT_S = 60.0
# S3 gives these a status of 400 or 409, though they pass.
_PASSING = ("RequestTimeout", "PriorRequestNotComplete", "OperationAborted", "ConditionalRequestConflict")
_FIXES = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "Give keys that may use it, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in an --env-file.",
    "InvalidAccessKeyId": "Check AWS_ACCESS_KEY_ID (or S3_ACCESS_KEY), and the endpoint.",
    "SignatureDoesNotMatch": "Check AWS_SECRET_ACCESS_KEY (or S3_SECRET_KEY).",
    "ExpiredToken": "The session's keys have run out. Use keys that outlive the job.",
}


class S3Store:
    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        def first(*names: str) -> str:
            return next((env[name] for name in names if env.get(name)), "")

        self.url = url.rstrip("/")
        self._bucket, _, self._prefix = self.url[len("s3://") :].partition("/")
        self._access_key = first("AWS_ACCESS_KEY_ID", "S3_ACCESS_KEY")
        self._secret_key = first("AWS_SECRET_ACCESS_KEY", "S3_SECRET_KEY")
        self._token = first("AWS_SESSION_TOKEN")
        self._region = first("AWS_REGION", "AWS_DEFAULT_REGION", "S3_REGION") or "us-east-1"
        self._endpoint = first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT").rstrip("/")
        # TensorFlow's own S3 code takes a bare host, with these two switches beside it.
        if self._endpoint and "://" not in self._endpoint:
            self._endpoint = f"{'http' if env.get('S3_USE_HTTPS') == '0' else 'https'}://{self._endpoint}"
        self._verify, self._ca_file = env.get("S3_VERIFY_SSL") != "0", first("AWS_CA_BUNDLE") or None
        self._tls: ssl.SSLContext | None = None

    def versions(self) -> dict[str, str]:
        return {name: etag.strip('"') for name, etag in self._listed("ETag").items()}

    def sizes(self) -> dict[str, int]:
        return {name: int(size or 0) for name, size in self._listed("Size").items()}

    def _listed(self, field: str) -> dict[str, str]:
        prefix = self._key("")
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        found = {}
        while True:
            page = self._xml(self._send("GET", "", query))
            is_encoded = page.findtext("{*}EncodingType") == "url"
            for item in page.iterfind("{*}Contents"):
                key = item.findtext("{*}Key", "")
                name = (unquote_plus(key) if is_encoded else key)[len(prefix) :]
                # Consoles make an empty object to stand for a folder.
                if name and not name.endswith("/"):
                    found[name] = item.findtext("{*}" + field, "")
            token = page.findtext("{*}NextContinuationToken")
            if page.findtext("{*}IsTruncated") != "true" or not token:
                return found
            query["continuation-token"] = token

    def put(self, name: str, content: IO[bytes]) -> str:
        key, data = self._key(name), content.read(PART_BYTES)
        if len(data) < PART_BYTES:
            return _etag(self._send("PUT", key, {}, data))
        upload = {"uploadId": self._xml(self._send("POST", key, {"uploads": ""}, b"")).findtext("{*}UploadId", "")}
        try:
            parts = ElementTree.Element("CompleteMultipartUpload")
            while data:
                part, number = ElementTree.SubElement(parts, "Part"), str(len(parts))
                ElementTree.SubElement(part, "PartNumber").text = number
                etag = _etag(self._send("PUT", key, {**upload, "partNumber": number}, data))
                ElementTree.SubElement(part, "ETag").text = f'"{etag}"'
                data = content.read(PART_BYTES)
            result = self._xml(self._send("POST", key, upload, ElementTree.tostring(parts)))
        except StoreError:
            # Parts that are left behind are charged for.
            with contextlib.suppress(StoreError):
                self._send("DELETE", key, upload).close()
            raise
        return result.findtext("{*}ETag", "").strip('"')

    def get(self, name: str, into: IO[bytes], offset: int = 0) -> None:
        with self._send("GET", self._key(name), {}) as response:
            try:
                while offset > 0 and (skipped := response.read(min(offset, PART_BYTES))):
                    offset -= len(skipped)
                shutil.copyfileobj(response, into)
            except (http.client.HTTPException, ConnectionError, socket.timeout, ssl.SSLError) as error:
                raise StoreError(f"{self.url}/{name} broke off ({error})") from error
            if response.length:
                raise StoreError(f"{self.url}/{name} broke off before its end")

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._send("DELETE", self._key(name), {}).close()

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}" if self._prefix else name

    def _xml(self, response: Any) -> ElementTree.Element:
        try:
            with response:
                root = ElementTree.fromstring(response.read())
        except (ElementTree.ParseError, http.client.HTTPException, OSError) as error:
            raise StoreError(f"{self.url}: the reply is not S3's ({error}). Check the endpoint.") from error
        # Completing an upload can fail after its 200 has been sent.
        if root.tag.endswith("Error"):
            raise StoreError(f"{self.url}: {root.findtext('{*}Code')}: {root.findtext('{*}Message')}")
        return root

    def _send(self, method: str, key: str, query: Mapping[str, str], body: bytes | None = None) -> Any:
        failure = ""
        for attempt in range(_TRIES):
            time.sleep(0.25 * (2**attempt - 1))
            try:
                request = self._signed(method, key, query, body)
                context = self._context() if request.type == "https" else None
                return urllib.request.urlopen(request, timeout=_TIMEOUT_S, context=context)
            except urllib.error.HTTPError as error:
                code = error.read().decode(errors="replace").partition("<Code>")[2].partition("<")[0]
                if code == "NoSuchKey":
                    raise FileNotFoundError(key) from error
                failure = f"{self.url}: S3 answered {error.code} {code}. {_FIXES.get(code, '')}".strip()
                region = error.headers.get("x-amz-bucket-region") or self._region
                if region == self._region and error.code < 500 and error.code != 429 and code not in _PASSING:
                    raise StoreError(failure, lasting=True) from error
                self._region = region
            except (OSError, ValueError, http.client.HTTPException) as error:
                where = self._endpoint or "AWS"
                failure = f"{self.url}: cannot reach {where} ({getattr(error, 'reason', error)}). Check S3_ENDPOINT."
        raise StoreError(failure)

    def _context(self) -> ssl.SSLContext:
        if self._tls is None:
            self._tls = ssl.create_default_context(cafile=self._ca_file)
            if not self._verify:
                self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        return self._tls

    def _signed(self, method: str, key: str, query: Mapping[str, str], body: bytes | None) -> urllib.request.Request:
        """AWS Signature Version 4."""
        if self._endpoint or "." in self._bucket:
            base = f"{self._endpoint or f'https://s3.{self._region}.amazonaws.com'}/{self._bucket}"
        else:
            base = f"https://{self._bucket}.s3.{self._region}.amazonaws.com"
        url = f"{base}/{quote(key, errors='surrogateescape')}"
        parameters = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        now, content_hash = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body or b"").hexdigest()
        headers = {"host": urlsplit(url).netloc, "x-amz-content-sha256": content_hash, "x-amz-date": now}
        if self._token:
            headers["x-amz-security-token"] = self._token
        if self._access_key:
            names, scope = ";".join(headers), f"{now[:8]}/{self._region}/s3/aws4_request"
            lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
            canonical = "\n".join([method, urlsplit(url).path, parameters, lines, names, content_hash])
            text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
            signature = f"AWS4{self._secret_key}".encode()
            for part in (*scope.split("/"), text):
                signature = hmac.digest(signature, part.encode(), "sha256")
            credential = f"Credential={self._access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
            headers["authorization"] = f"AWS4-HMAC-SHA256 {credential}"
        # urllib would otherwise call the body a form.
        headers["content-type"] = "application/octet-stream"
        return urllib.request.Request(f"{url}?{parameters}".rstrip("?"), body, headers, method=method)


def _etag(response: Any) -> str:
    with response:
        return str(response.headers.get("etag", "")).strip('"')
