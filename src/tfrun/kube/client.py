"""The Kubernetes API on plain dicts, in one namespace, with retries and with errors that say what to do."""

from __future__ import annotations

import contextlib
import copy
import json
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from tfrun.core.errors import BackendError
from tfrun.kube.login import Login, Token, kubeconfig_paths, log_in
from tfrun.runtime import debug

Object = dict[str, Any]

_RETRIED = (429, 500, 502, 503, 504)
_CONNECT_TIMEOUT_S, _READ_TIMEOUT_S = 5.0, 30.0
# A log stream that says nothing for this long may be a dead connection, so it is opened again.
_STREAM_QUIET_S = 120.0
_PAGE = 500
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class ApiError(BackendError):
    """The API server refused, with this HTTP status and in these words."""

    def __init__(self, problem: str, status: int, words: str, fix: str = "") -> None:
        super().__init__(problem, fix)
        self.status, self.words = status, words


class Unreachable(BackendError):
    """The API server did not answer, or a stream from it broke."""


def api_path(api_version: str, resource: str, namespace: str = "", name: str = "") -> str:
    """With no namespace, the path of a resource in all of them."""
    parts = ["/apis" if "/" in api_version else "/api", api_version]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    return "/".join([*parts, resource, *([quote(name, safe="")] if name else [])])


class Kube:
    """Resources are named by their plural, such as "pods". Safe to share between threads."""

    def __init__(self, login: Login, namespace: str | None = None) -> None:
        from kubernetes.client.rest import RESTClientObject

        self.login = login
        self.namespace = namespace or login.namespace
        # How long a call is tried again for. Once the server has answered, it is worth waiting out a restart.
        self.retry_for_s = 2.0
        self._has_answered = False
        # The method and path of recent requests that the server allowed.
        self._allowed: deque[tuple[str, str]] = deque(maxlen=64)
        self._quiet_s = _STREAM_QUIET_S
        self._pool = RESTClientObject(login.configuration).pool_manager
        self._token = Token(login.configuration)
        if login.configuration.verify_ssl and login.configuration.ssl_ca_cert:
            _accept_older_authorities(self._pool)

    @classmethod
    def connect(cls, where: Mapping[str, Any]) -> Kube:
        # A kubeconfig that was noted with a job may since have been merged into the usual one.
        noted = where.get("kubeconfig")
        kubeconfig = noted if noted and kubeconfig_paths(noted) else None
        return cls(log_in(where.get("context"), kubeconfig), where.get("namespace"))

    @property
    def where(self) -> dict[str, Any]:
        """What `connect` needs to find this namespace again."""
        return {"kubeconfig": self.login.kubeconfig, "context": self.login.context, "namespace": self.namespace}

    def within(self, namespace: str, retry_for_s: float | None = None) -> Kube:
        """The same connections, for another namespace and perhaps with a retry time that stays as given."""
        other = copy.copy(self)
        other.namespace = namespace
        if retry_for_s is not None:
            other.retry_for_s, other._has_answered = retry_for_s, True
        return other

    def hurried(self) -> Kube:
        """A copy with no retries and a short timeout, for an optional log whose node may be dead."""
        other = self.within(self.namespace, retry_for_s=0)
        other._quiet_s = _CONNECT_TIMEOUT_S
        return other

    def get(self, resource: str, name: str) -> Object | None:
        with unless_status(404):
            return self.call("GET", self.path(resource, name))
        return None

    def items(self, resource: str, labels: str = "", fields: str = "", most: int | None = None) -> list[Object]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": most or _PAGE}
        found: list[Object] = []
        has_begun = False
        try:
            for page in pages(self, self.path(resource), query):
                found += page.get("items") or ()
                has_begun = True
                if most and len(found) >= most:
                    break
        except ApiError as error:
            # The token for the next page expires after some minutes.
            if error.status == 410 and has_begun:
                return self.items(resource, labels, fields, most)
            raise
        return found[:most]

    def create(self, body: Object, dry_run: bool = False) -> Object:
        """A create whose reply was lost is sent again, so a conflict with an equally labelled object is success."""
        resource, metadata = body["kind"].lower() + "s", body["metadata"]
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        try:
            return self.call("POST", self.path(resource), query, body)
        except ApiError as error:
            existing = self.get(resource, metadata["name"]) if error.status == 409 else None
            labels = metadata.get("labels")
            if existing and labels and labels.items() <= existing["metadata"].get("labels", {}).items():
                return existing
            raise

    def patch(self, resource: str, name: str, changes: Object) -> None:
        """A JSON merge patch. An object that has gone is left so."""
        with unless_status(404):
            self.call("PATCH", self.path(resource, name), body=changes)

    def delete(self, resource: str, name: str = "", labels: str = "", grace_s: int | None = None) -> None:
        """Delete one object, or all with these labels, and what they own. Does not wait."""
        assert name or labels, "this would empty the namespace"
        options = {"kind": "DeleteOptions", "apiVersion": "v1", "propagationPolicy": "Background"}
        with unless_status(404):
            self.call(
                "DELETE",
                self.path(resource, name),
                {"labelSelector": labels},
                {**options, "gracePeriodSeconds": grace_s},
            )

    def log_lines(self, pod: str, container: str, **options: Any) -> Iterator[bytes]:
        """A container's log. Options are the API's own, such as `follow`. Raises Unreachable if it breaks off."""
        return self.lines(self.path("pods", pod) + "/log", {"container": container, **options}, f"the log of {pod}")

    def lines(self, path: str, query: Mapping[str, Any], what: str) -> Iterator[bytes]:
        import urllib3

        response = self._request("GET", path, query, None, streamed=True)
        rest = b""
        try:
            for chunk in response.stream(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
            if rest:
                yield rest
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(f"{what} broke off: {error}") from error
        finally:
            response.close()

    def is_openshift(self) -> bool:
        with unless_status(404):
            return bool(self.call("GET", "/apis/security.openshift.io"))
        return False

    def path(self, resource: str, name: str = "") -> str:
        return api_path("batch/v1" if resource == "jobs" else "v1", resource, self.namespace, name)

    def url(self, path: str, query: Mapping[str, Any]) -> str:
        given = {key: str(value).lower() if isinstance(value, bool) else value for key, value in query.items()}
        encoded = urlencode({key: value for key, value in given.items() if value not in ("", None)}, doseq=True)
        return f"{self.login.configuration.host}{path}?{encoded}".rstrip("?")

    def credentials(self) -> dict[str, str]:
        token = self._token.get()
        return {"authorization": token} if token else {}

    def renew(self, refused: Mapping[str, str]) -> bool:
        """After a 401 for these credentials. Return whether there are others to try."""
        token = refused.get("authorization", "")
        return self._token.get(refused=token) != token

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Object | None = None,
        brief: bool = False,
    ) -> Object:
        """With `brief`, the reply may hold only the object's metadata."""
        data = self._request(method, path, query or {}, body, streamed=False, brief=brief).data
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError) as error:
            host = self.login.configuration.host
            raise BackendError(
                f"{host} does not answer like Kubernetes", "Check `server` in the kubeconfig."
            ) from error

    def _request(
        self, method: str, path: str, query: Mapping[str, Any], body: Object | None, streamed: bool, brief: bool = False
    ) -> Any:
        import urllib3

        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"content-type": content_type, "user-agent": "tfrun", **({"accept": _ONLY_METADATA} if brief else {})}
        timeout = urllib3.Timeout(connect=_CONNECT_TIMEOUT_S, read=self._quiet_s if streamed else _READ_TIMEOUT_S)
        deadline, pause_s, has_renewed = time.monotonic() + self.retry_for_s, 0.1, False
        while True:
            failure: BackendError
            credentials = self.credentials()
            try:
                response = self._pool.request(
                    method,
                    self.url(path, query),
                    body=None if body is None else json.dumps(body).encode(),
                    headers={**headers, **credentials},
                    timeout=timeout,
                    retries=False,
                    preload_content=not streamed,
                )
                debug.log(f"Kubernetes: {method} {path}: {response.status}")
                if response.status < 300:
                    self._allowed.append((method, path))
                    if not self._has_answered:
                        self._has_answered, self.retry_for_s = True, max(self.retry_for_s, 30.0)
                    return response
                failure = self.refusal(response.status, response.data)
                if response.status == 401 and not has_renewed and self.renew(credentials):
                    has_renewed = True
                    continue
                if not _may_heal(failure, is_retry=pause_s > 0.1, was_allowed=(method, path) in list(self._allowed)):
                    raise failure
                asked = response.headers.get("retry-after", "")
                pause_s = max(pause_s, min(float(asked), 10)) if asked.isdigit() else pause_s
            except (urllib3.exceptions.HTTPError, OSError) as error:
                failure = self._unreachable(error)
            if time.monotonic() + pause_s > deadline:
                raise failure
            time.sleep(pause_s)
            pause_s = min(pause_s * 2, 2.0)

    def refusal(self, status: int, data: bytes) -> ApiError:
        try:
            words = str(json.loads(data)["message"])
        except (ValueError, KeyError, TypeError):
            words = data.decode(errors="replace").strip()[:300]
        who = f"context {self.login.context}" if self.login.context else "this pod's service account"
        if status == 401 or "system:anonymous" in words:
            fix = "It may have expired: log in again."
            return ApiError(f"the cluster did not accept the login of {who}", status, words, fix)
        if status == 403 and " cannot " in words:
            fix = (
                f"Choose your own namespace with -n, or ask an admin for the `edit` role in {self.namespace}. "
                "`tfrun doctor -b k8s` lists what is missing."
            )
            return ApiError(f"the cluster refused: {words}", status, words, fix)
        return ApiError(f"the cluster refused ({status}): {words}", status, words)

    def _unreachable(self, error: Exception) -> Unreachable:
        reason = str(error).rpartition("): ")[2]
        fix = "Check the network or VPN, and that the cluster is up: `kubectl cluster-info`."
        if "certificate" in reason.lower():
            fix = "The kubeconfig's certificates are wrong or have expired: get a new kubeconfig."
        return Unreachable(f"cannot reach Kubernetes at {self.login.configuration.host} ({reason})", fix)


def pages(kube: Kube, path: str, query: Mapping[str, Any]) -> Iterator[Object]:
    """The pages of a list. One may be short, or even empty, with more to come."""
    page = kube.call("GET", path, query)
    yield page
    while token := page["metadata"].get("continue"):
        page = kube.call("GET", path, {**query, "continue": token})
        yield page


def _accept_older_authorities(manager: Any) -> None:
    """Verify the chain and the host name as kubectl does, without the strict X.509 profile of Python 3.13.

    That refuses the certificates of older EKS and GKE clusters, which lack key identifiers.
    """
    import ssl

    from urllib3.util.ssl_ import create_urllib3_context

    usual: Any = manager.pool_classes_by_scheme["https"]

    def connect(connection: Any) -> None:
        # One for each connection: urllib3 loads the certificates into it each time, which is not thread-safe.
        connection.ssl_context = create_urllib3_context()
        connection.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        usual.ConnectionCls.connect(connection)

    lenient = type(usual.ConnectionCls.__name__, (usual.ConnectionCls,), {"connect": connect})
    pool = type(usual.__name__, (usual,), {"ConnectionCls": lenient})
    manager.pool_classes_by_scheme = {**manager.pool_classes_by_scheme, "https": pool}


def _may_heal(refusal: ApiError, is_retry: bool, was_allowed: bool) -> bool:
    if refusal.status == 409:
        # Writers race to update a quota's use, and the loser's own object is not at fault.
        return "resourcequotas" in refusal.words and "has been modified" in refusal.words
    if refusal.status == 403:
        # A server that has just restarted refuses everyone until it has read the RBAC rules.
        return is_retry or (was_allowed and " cannot " in refusal.words)
    return refusal.status in _RETRIED


@contextlib.contextmanager
def unless_status(*statuses: int) -> Iterator[None]:
    """Swallow a refusal with one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
