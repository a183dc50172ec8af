"""Reading the XML that a service answers with, and saying what its errors mean."""

from __future__ import annotations

import re
from datetime import datetime
from xml.etree import ElementTree

from tfrun.runtime.storage.store import StoreError

# S3 gives these a status under 500, though they pass.
_TRANSIENT = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IDPCommunicationError",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired"}
_BAD_KEYS = {"InvalidAccessKeyId", "InvalidSecurity", "InvalidToken", "InvalidTokenId", *_EXPIRED}
# Alibaba OSS, Tencent COS and Huawei OBS.
_NEEDS_VIRTUAL_HOST = {"SecondLevelDomainForbidden", "PathStyleDomainForbidden", "VirtualHostDomainRequired"}

_SET_REGION = "Set AWS_REGION to the bucket's region."
_FIXES = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "Give keys that may use it, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in an --env-file.",
    "InvalidAccessKeyId": "Check AWS_ACCESS_KEY_ID (or S3_ACCESS_KEY), and the endpoint.",
    "SignatureDoesNotMatch": "Check AWS_SECRET_ACCESS_KEY (or S3_SECRET_KEY).",
    "InvalidToken": "Check AWS_SESSION_TOKEN, and that AWS_REGION is the bucket's region.",
    "ExpiredToken": "The session's keys have expired. Renew them; a job needs a role, or keys that outlive it.",
    "RequestTimeTooSkewed": "Set this machine's clock right.",
    "AuthorizationHeaderMalformed": _SET_REGION,
    "IllegalLocationConstraintException": _SET_REGION,
    "PermanentRedirect": _SET_REGION,
}
_GOOGLE_FIXES = {
    **_FIXES,
    **dict.fromkeys(
        ("AccessDenied", "InvalidAccessKeyId", "InvalidSecurity", "SignatureDoesNotMatch"),
        "Give an HMAC key that may use it, as GS_ACCESS_KEY_ID and GS_SECRET_ACCESS_KEY in an --env-file.",
    ),
}


class ServiceError(StoreError):
    """An error that the service itself answered with."""

    def __init__(self, where: str, status: int, body: bytes, region: str = "", is_google: bool = False) -> None:
        try:
            root = parse(body)
        except ElementTree.ParseError:
            root = ElementTree.Element("Error")
        self.status, self.code = status, root.findtext(".//{*}Code") or ""
        self.region = region or root.findtext("{*}Region") or ""
        # Set when an earlier try of the same request got no clear answer, and so may have been carried out.
        self.may_be_repeat = False
        detail = " ".join(root.findtext(".//{*}Message", "").split())[:400].rstrip(".")
        self.needs_virtual_host = self.code in _NEEDS_VIRTUAL_HOST or (
            status in (400, 403) and re.search(r"(?i)virtual[- ]host", detail) is not None
        )
        self.is_unsupported = status in (405, 501) or self.code == "NotImplemented"
        self.is_expired = self.code in _EXPIRED
        self.is_about_keys = status in (401, 403) or self.code in _BAD_KEYS
        fix = (_GOOGLE_FIXES if is_google else _FIXES).get(self.code, "")
        if not self.code and status < 500 and not self.is_about_keys:
            fix = "Check the endpoint, and that AWS_REGION is the bucket's region."
        self.answer = " ".join(filter(None, [str(status), self.code, detail and f"({detail})"]))
        self.is_transient = self.code in _TRANSIENT or status in (200, 408, 429) or 500 <= status != 501
        # After these the same request would fail again, but the whole operation can succeed if it is begun anew.
        permanent = not (self.is_transient or status == 412 or self.code == "NoSuchUpload")
        super().__init__(f"{where} answered {self.answer}. {fix}".strip(), permanent)


def parse(body: bytes) -> ElementTree.Element:
    # S3 sends spaces while it completes an upload, to keep the connection open.
    return ElementTree.fromstring(body.lstrip())


def read_time(text: str) -> float:
    """Seconds since 1970, from a time such as 2026-01-31T12:00:00.000Z. Raises ValueError."""
    return datetime.strptime(re.sub(r"\.\d+", "", text).replace("UTC", "Z"), "%Y-%m-%dT%H:%M:%S%z").timestamp()
