"""The daemons' REST interfaces, which answer at once where a command would first start a JVM."""

import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from ..k8s_cluster.commands import ClusterError
from .layout import SUPERUSER

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, method: str = "GET", body: bytes | dict | None = None, **query: object) -> bytes:
    """As the superuser. Raises FileNotFoundError for a 404, and ClusterError for any other refusal."""
    if "user.name=" not in url and "delegation=" not in url:
        url += "?" + urllib.parse.urlencode({"user.name": SUPERUSER, **query})
    kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    request = urllib.request.Request(url, data, {"Content-Type": kind}, method=method)
    try:
        with _DIRECT.open(request, timeout=60) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        problem = f"{method} {url} gave {error.code}: {error.read().decode(errors='replace')[:500]}"
        raise (FileNotFoundError if error.code == 404 else ClusterError)(problem) from error


class Hdfs:
    """One name node's files, by absolute path."""

    def __init__(self, web_address: str) -> None:
        self._root = f"http://{web_address}/webhdfs/v1"

    def list(self, path: str) -> list[str]:
        """The names in a folder."""
        return [entry["pathSuffix"] for entry in self._ask(path, "LISTSTATUS")["FileStatuses"]["FileStatus"]]

    def status(self, path: str) -> dict:
        """Has `type`, `owner`, `permission`, `length` and `modificationTime`."""
        return self._ask(path, "GETFILESTATUS")["FileStatus"]

    def exists(self, path: str) -> bool:
        try:
            return bool(self.status(path))
        except FileNotFoundError:
            return False

    def read(self, path: str) -> bytes:
        return call(self._root + urllib.parse.quote(path), op="OPEN")

    def write(self, path: str, content: bytes) -> None:
        """The file, and the folders made for it, belong to the superuser and can be read by all."""
        call(self._ask(path, "CREATE", "PUT", overwrite="true", noredirect="true")["Location"], "PUT", content)

    def make_folder(self, path: str, owner: str = SUPERUSER, permission: str = "755") -> None:
        self._ask(path, "MKDIRS", "PUT")
        self.set_permission(path, permission)
        self._ask(path, "SETOWNER", "PUT", owner=owner)

    def set_permission(self, path: str, permission: str) -> None:
        self._ask(path, "SETPERMISSION", "PUT", permission=permission)

    def delete(self, path: str) -> None:
        self._ask(path, "DELETE", "DELETE", recursive="true")

    def _ask(self, path: str, operation: str, method: str = "GET", **query: object) -> Any:
        return json.loads(call(self._root + urllib.parse.quote(path), method, op=operation, **query) or "null")
