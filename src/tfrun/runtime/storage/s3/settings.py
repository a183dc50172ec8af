"""Where a bucket is and how to address it, read from environment variables."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Mapping
from urllib.parse import urlsplit

from tfrun.runtime.storage.store import StoreError

SCHEMES = ("s3://", "gs://")
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT")
REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION", "S3_REGION")
STYLE_VARIABLE = "AWS_S3_ADDRESSING_STYLE"
_HOST = r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\da-f:]+\])"
_GOOGLE = "https://storage.googleapis.com"


@dataclass(frozen=True)
class Settings:
    bucket: str
    # Empty for AWS, whose address follows from the region.
    endpoint: str
    region: str
    # Whether the bucket is a part of the host's name, and not of the path.
    virtual_host: bool
    is_google: bool
    verify_tls: bool
    ca_file: str
    # Headers for each new object.
    encryption: Mapping[str, str]

    @classmethod
    def read(cls, url: str, env: Mapping[str, str]) -> Settings:
        """Raises StoreError for a value that cannot be right."""
        bucket = url.partition("://")[2].partition("/")[0]
        if not url.startswith(SCHEMES) or not re.fullmatch(r"[A-Za-z0-9][\w.:-]*", bucket, re.ASCII):
            raise StoreError(f"{url} names no bucket. Write s3://BUCKET/path or gs://BUCKET/path.", permanent=True)
        is_gs = url.startswith("gs://")
        endpoint = (read_url(env, "GS_ENDPOINT") or _GOOGLE) if is_gs else read_url(env, *ENDPOINT_VARIABLES)
        is_google = is_gs or endpoint == _GOOGLE
        style = first(env, STYLE_VARIABLE).lower() or "auto"
        if style not in ("auto", "virtual", "path"):
            raise StoreError(f"{STYLE_VARIABLE} is {style!r}. Write virtual, path or auto.", permanent=True)
        # AWS's certificate does not cover a bucket with a dot in its name.
        suits_aws_host = not endpoint and re.fullmatch(r"[a-z0-9-]+", bucket) is not None
        return cls(
            bucket=bucket,
            endpoint=endpoint,
            region="auto" if is_google else read_region(env),
            virtual_host=not is_gs and (style == "virtual" or (style == "auto" and suits_aws_host)),
            is_google=is_google,
            verify_tls=first(env, "S3_VERIFY_SSL") != "0",
            ca_file=first(env, "AWS_CA_BUNDLE"),
            encryption={} if is_google else _read_encryption(env),
        )

    def address(self, region: str, virtual_host: bool) -> tuple[str, str, str]:
        """The bucket's scheme, host and path."""
        scheme, host, path, _, _ = urlsplit(self.endpoint or aws_endpoint("s3", region))
        return (scheme, f"{self.bucket}.{host}", path) if virtual_host else (scheme, host, f"{path}/{self.bucket}")


def first(env: Mapping[str, str], *names: str) -> str:
    """The first value that is set. A Secret made with `echo` ends in a newline, which is dropped."""
    return next(filter(None, (env.get(name, "").strip() for name in names)), "")


def aws_endpoint(service: str, region: str) -> str:
    return f"https://{service}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def is_region(text: str) -> bool:
    return re.fullmatch(r"[\w.:-]+", text, re.ASCII) is not None


def read_region(env: Mapping[str, str]) -> str:
    region = first(env, *REGION_VARIABLES) or "us-east-1"
    if not is_region(region):
        raise StoreError(f"{region!r} is not a region. Set AWS_REGION to one such as eu-west-1.", permanent=True)
    return region


def read_url(env: Mapping[str, str], *names: str) -> str:
    name = next((name for name in names if first(env, name)), None)
    if name is None:
        return ""
    url = first(env, name).rstrip("/")
    # TensorFlow's own S3 code takes a bare host, with this switch beside it.
    if "://" not in url:
        url = f"{'http' if first(env, 'S3_USE_HTTPS') == '0' else 'https'}://{url}"
    match = re.fullmatch(rf"(?i)(https?)(://{_HOST}(?::(\d{{1,5}}))?(?:/[\w./~%-]*)?)", url, re.ASCII)
    if not match or int(match.group(3) or 0) > 65535:
        raise StoreError(f"{name} is not an endpoint. Write https://HOST or http://HOST:PORT.", permanent=True)
    return match.group(1).lower() + match.group(2)


def _read_encryption(env: Mapping[str, str]) -> dict[str, str]:
    key = first(env, "S3_SSE_KMS_KEY_ID")
    kind = first(env, "S3_SSE") or ("aws:kms" if key else "")
    if kind not in ("", "AES256", "aws:kms", "aws:kms:dsse"):
        raise StoreError(f"S3_SSE is {kind!r}. Write AES256, aws:kms or aws:kms:dsse.", permanent=True)
    headers = {"x-amz-server-side-encryption": kind, "x-amz-server-side-encryption-aws-kms-key-id": key}
    return {name: value for name, value in headers.items() if value}
