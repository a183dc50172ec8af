"""SeaweedFS's S3 gateway, and just enough of a client to make buckets and look into them."""

import contextlib
import hashlib
import hmac
import http.client
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from . import tools
from .commands import CLEAN_ENV, ClusterError, wait_for, write
from .layout import CONDA, HOST_ADDRESS, STATE
from .sandbox import CONTROL_PLANE

_PORT = 18333
_PARTS = ("master", "volume", "filer", "s3")
# Each bucket has volumes of its own, by default seven at a time.
_ONE_VOLUME_AT_A_TIME = "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"


@dataclass(frozen=True)
class S3:
    """The endpoint is the same for pods and for tests. Buckets go in the path, not the host name."""

    endpoint: str = f"http://{HOST_ADDRESS}:{_PORT}"
    access_key: str = "tfrun-test-access"
    secret_key: str = "tfrun-test-secret"
    region: str = "us-east-1"

    @property
    def env(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": self.region,
        }

    def make_bucket(self, name: str) -> str:
        """Create a bucket and return its s3:// address."""
        self.request("PUT", name)
        return f"s3://{name}"

    def request(self, method: str, path: str, body: bytes = b"") -> bytes:
        """Send a signed request for "bucket" or "bucket/key". Raises ClusterError unless it succeeds."""
        target = quote(f"/{path}")
        headers = {
            "host": self.endpoint.removeprefix("http://"),
            "x-amz-content-sha256": hashlib.sha256(body).hexdigest(),
            "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
        }
        headers["authorization"] = self._authorization(method, target, headers)
        connection = http.client.HTTPConnection(headers["host"], timeout=60)
        try:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise ClusterError(f"S3 answered {method} {target} with {response.status}: {content.decode()}")
        return content

    def _authorization(self, method: str, target: str, headers: dict[str, str]) -> str:
        """AWS Signature Version 4. The headers must be in alphabetical order."""
        now, names = headers["x-amz-date"], ";".join(headers)
        lines = [f"{name}:{value}" for name, value in headers.items()]
        request = "\n".join([method, target, "", *lines, "", names, headers["x-amz-content-sha256"]])
        scope = f"{now[:8]}/{self.region}/s3/aws4_request"
        message = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
        key = f"AWS4{self.secret_key}".encode()
        for part in [*scope.split("/"), message]:
            key = hmac.digest(key, part.encode(), "sha256")
        credential = f"{self.access_key}/{scope}"
        return f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}"


def start() -> None:
    """Returns at once: it takes some seconds, which the other parts can use. See `is_ready`."""
    argv = command(CONDA / "bin/weed", STATE / "s3", HOST_ADDRESS, _PORT)
    CONTROL_PLANE.start_daemon("seaweedfs", argv, ready=lambda: True)


def command(weed: Path | str, folder: Path, address: str, port: int) -> list[object]:
    """Prepare `folder`, and return what runs a gateway on it. That needs root."""
    _write_identities(folder)
    # It puts sockets in /tmp whatever it is told, so its folder is mounted there, for it alone.
    script = 'cd "$1" && mount --bind "$2" /tmp && shift 2 && exec ./weed "$@"'
    # The defaults, such as 8080 and 8888, are ports that tests may want.
    ports = {f"{part}.port": port - 3 + index for index, part in enumerate(_PARTS)}
    return [
        *["env", _ONE_VOLUME_AT_A_TIME],
        *["unshare", "--mount", "sh", "-c", script, "sh", Path(weed).parent, folder],
        *_server_arguments(Path("/tmp"), address, ports),
    ]


@contextlib.contextmanager
def on_loopback() -> Iterator[S3]:
    """A gateway of the caller's own, which needs neither the cluster nor root."""
    names = [f"{part}.{kind}" for part in _PARTS for kind in ("port", "port.grpc")]
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    s3, weed = S3(f"http://127.0.0.1:{ports['s3.port']}"), tools.seaweedfs()
    with tempfile.TemporaryDirectory(prefix="tfrun-s3-") as name, open(f"{name}/log", "w") as log:
        _write_identities(Path(name))
        argv = ["env", _ONE_VOLUME_AT_A_TIME, weed, *_server_arguments(Path(name), "127.0.0.1", ports)]
        server = subprocess.Popen(argv, cwd=name, env=CLEAN_ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            try:
                wait_for("the S3 gateway", lambda: is_ready(s3), timeout_s=180)
            except ClusterError as error:
                raise ClusterError(f"{error}\n{Path(log.name).read_text()[-2000:]}") from None
            yield s3
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


def is_ready(s3: S3 | None = None) -> bool:
    s3 = s3 or S3()
    if b"<Name>ready</Name>" not in s3.request("GET", ""):
        s3.make_bucket("ready")
    s3.request("PUT", "ready/probe", b"ready")
    return s3.request("GET", "ready/probe") == b"ready"


def _write_identities(folder: Path) -> None:
    keys = {"accessKey": S3.access_key, "secretKey": S3.secret_key}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    write(folder / "identities.json", {"identities": [identity]})


def _server_arguments(folder: Path, address: str, ports: dict[str, int]) -> list[str]:
    return [
        "server",
        f"-dir={folder}",
        f"-ip={address}",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=2000",
        "-volume.minFreeSpace=0",
        *(f"-{name}={port}" for name, port in ports.items()),
        "-s3",
        "-s3.port.iceberg=0",
        f"-s3.config={folder}/identities.json",
    ]
