"""The keys that sign an agent's requests: static, a web identity's (IRSA), or a container's (ECS, Pod Identity)."""

from __future__ import annotations

import abc
import contextlib
import ipaddress
import json
import threading
import time
from typing import Mapping, Sequence
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.s3.connections import NETWORK_ERRORS, Connections
from tfrun.runtime.storage.s3.replies import ServiceError, parse, read_time
from tfrun.runtime.storage.s3.settings import aws_endpoint, first, read_region, read_url
from tfrun.runtime.storage.s3.signing import Keys
from tfrun.runtime.storage.store import StoreError

_RENEW_BEFORE_S = 600.0
_RETRY_RENEWAL_S = 30.0
_ECS_HOST = "169.254.170.2"
_CONTAINER_HOSTS = ("localhost", _ECS_HOST, "169.254.170.23", "fd00:ec2::23")


class Credentials(abc.ABC):
    # Whose they are, for an error that names several.
    owner = "the job's"

    @abc.abstractmethod
    def keys(self) -> Keys | None:
        """None for requests that are not signed. Raises StoreError, or NoCredentials to leave it to the next source."""

    def discard(self, keys: Keys) -> bool:
        """Forget keys that the service says have expired. Return whether new ones can be had."""
        return False


class NoCredentials(Exception):
    pass


class Static(Credentials):
    def __init__(self, keys: Keys | None) -> None:
        self._keys = keys
        if keys is None:
            self.owner = "no"

    def keys(self) -> Keys | None:
        return self._keys


def from_environment(url: str, env: Mapping[str, str]) -> Credentials:
    """The first source that is set up, in the order of AWS's own clients. Asks no server yet."""
    keys = static_keys(url, env)
    if keys is None and url.startswith("s3://"):
        if first(env, "AWS_WEB_IDENTITY_TOKEN_FILE"):
            return WebIdentity(env)
        if first(env, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"):
            return Container(env)
    return Static(keys)


def static_keys(url: str, env: Mapping[str, str]) -> Keys | None:
    access, secret = ["AWS_ACCESS_KEY_ID", "S3_ACCESS_KEY"], ["AWS_SECRET_ACCESS_KEY", "S3_SECRET_KEY"]
    is_gs = url.startswith("gs://")
    # A job may use both clouds. Google's HMAC keys begin with GOOG, so they are known under AWS's names too.
    if is_gs and (first(env, "GS_ACCESS_KEY_ID") or not first(env, *access).startswith("GOOG")):
        access, secret = ["GS_ACCESS_KEY_ID"], ["GS_SECRET_ACCESS_KEY"]
    keys = Keys(first(env, *access), first(env, *secret), "" if is_gs else first(env, "AWS_SESSION_TOKEN"))
    if not keys.access_key:
        return None
    if not keys.secret_key:
        raise StoreError(f"{access[0]} is set, but {secret[0]} is not. Give both.", permanent=True)
    return checked(keys, access[0], "AWS_SESSION_TOKEN")


def checked(keys: Keys, access_name: str, token_name: str) -> Keys:
    """Raises StoreError for keys that no header can hold. http.client's own error would show them."""
    for name, value in ((access_name, keys.access_key), (token_name, keys.token)):
        if not (value.isascii() and value.isprintable()):
            raise StoreError(f"{name} has a line break or another stray character. Copy it again.", permanent=True)
    return keys


class _Temporary(Credentials):
    """Keys that are renewed before they expire. While a renewal fails, the old ones serve for as long as they last."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._lock = threading.Lock()
        self._keys: Keys | None = None
        self._renew_at = self._expires_at = 0.0

    @abc.abstractmethod
    def _fetch(self) -> tuple[Keys, float]:
        """New keys, and when they expire."""

    def keys(self) -> Keys | None:
        with self._lock:
            now = time.time()
            if now >= self._renew_at:
                try:
                    self._keys, self._expires_at = self._fetch()
                    self._renew_at = self._expires_at - min(_RENEW_BEFORE_S, (self._expires_at - now) / 2)
                except StoreError:
                    if time.time() >= self._expires_at:
                        raise
                    self._renew_at = min(time.time() + _RETRY_RENEWAL_S, self._expires_at)
            return self._keys

    def discard(self, keys: Keys) -> bool:
        with self._lock:
            if keys == self._keys:
                self._renew_at = self._expires_at = 0.0
        return True

    def _ask(self, url: str, headers: Mapping[str, str], body: Sequence[bytes] | None = None) -> tuple[int, bytes]:
        scheme, host, path, query, _ = urlsplit(url)
        method, target = "GET" if body is None else "POST", (path or "/") + (query and f"?{query}")
        try:
            response = self._connections.request(scheme, method, target, {"host": host, **headers}, body)
            with contextlib.closing(response):
                return response.status, response.read()
        except NETWORK_ERRORS as error:
            raise StoreError(f"cannot reach {scheme}://{host} for credentials ({error}).") from error


class WebIdentity(_Temporary):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(Connections(ca_file=first(env, "AWS_CA_BUNDLE")))
        self._env = env
        self._role = first(env, "AWS_ROLE_ARN")
        if not self._role:
            raise StoreError("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not. Give both.", permanent=True)
        self.url = read_url(env, "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL") or aws_endpoint("sts", read_region(env))

    def _fetch(self) -> tuple[Keys, float]:
        form = {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": self._role,
            "RoleSessionName": first(self._env, "AWS_ROLE_SESSION_NAME") or "tfrun",
            "WebIdentityToken": _read_token(self._env, "AWS_WEB_IDENTITY_TOKEN_FILE"),
        }
        headers = {"content-type": "application/x-www-form-urlencoded"}
        status, body = self._ask(self.url, headers, [urlencode(form).encode()])
        if status != 200:
            error = ServiceError("STS", status, body)
            raise StoreError(
                f"the role {self._role} cannot be assumed: {error.answer}. "
                "Check that its trust policy names the pod's service account.",
                # STS says InvalidIdentityToken also when it could not fetch the cluster's signing keys.
                error.permanent and error.code != "InvalidIdentityToken",
            )
        try:
            fields = {item.tag.rpartition("}")[2]: item.text or "" for item in parse(body).iter()}
            keys = Keys(fields["AccessKeyId"], fields["SecretAccessKey"], fields["SessionToken"])
            return keys, read_time(fields["Expiration"])
        except (ElementTree.ParseError, KeyError, ValueError):
            raise StoreError(f"{self.url} gave no credentials. Check AWS_ENDPOINT_URL_STS.") from None


class Container(_Temporary):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(Connections(ca_file=first(env, "AWS_CA_BUNDLE"), use_proxies=False))
        self._env, self._url = env, container_url(env)

    def _fetch(self) -> tuple[Keys, float]:
        token = first(self._env, "AWS_CONTAINER_AUTHORIZATION_TOKEN")
        if first(self._env, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"):
            token = _read_token(self._env, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
        if not (token.isascii() and token.isprintable()):
            raise StoreError(
                "the container's authorization token has a line break or a stray character.", permanent=True
            )
        status, body = self._ask(self._url, {"authorization": token} if token else {})
        try:
            fields = json.loads(body)
            keys = Keys(fields["AccessKeyId"], fields["SecretAccessKey"], fields.get("Token") or "")
            return keys, read_time(fields["Expiration"])
        except (KeyError, TypeError, ValueError):
            said = "" if status == 200 else f" ({' '.join(body.decode(errors='replace').split())[:200]})"
            raise StoreError(
                f"the container's credentials endpoint answered {status}{said} with no credentials. "
                "Check the role that is associated with the pod's service account.",
                permanent=status in (400, 401, 403, 404),
            ) from None


def container_url(env: Mapping[str, str]) -> str:
    """As in AWS's own clients, the token goes without TLS only to this machine, or to ECS's or EKS's agent."""
    relative = first(env, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    url = f"http://{_ECS_HOST}/{relative.lstrip('/')}" if relative else first(env, "AWS_CONTAINER_CREDENTIALS_FULL_URI")
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme == "https" and host:
            return url
        if parts.scheme == "http" and (host in _CONTAINER_HOSTS or ipaddress.ip_address(host).is_loopback):
            return url
    problem = "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https://, or an address of this machine, ECS or EKS."
    raise StoreError(problem, permanent=True)


def _read_token(env: Mapping[str, str], variable: str) -> str:
    """Read at each renewal, because the kubelet replaces it."""
    path = first(env, variable)
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError as error:
        problem = f"{variable}: {path} cannot be read ({error.strerror}). Check the pod's service account."
        raise StoreError(problem, permanent=True) from error
