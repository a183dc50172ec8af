"""SeaweedFS's S3 gateway, and just enough of a client to make buckets and look into them."""

import hashlib
import hmac
import http.client
import time
from dataclasses import dataclass
from urllib.parse import quote

from .commands import ClusterError, write
from .layout import CONDA, HOST_ADDRESS, STATE
from .sandbox import start_daemon

_PORT = 18333


@dataclass(frozen=True)
class S3:
    """The endpoint is the same for pods and for tests. Buckets go in the path, not the host name."""

    endpoint: str = f"http://{HOST_ADDRESS}:{_PORT}"
    access_key: str = "tfrun-test-access"
    secret_key: str = "tfrun-test-secret"
    region: str = "us-east-1"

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
    s3, folder = S3(), STATE / "s3"
    keys = {"accessKey": s3.access_key, "secretKey": s3.secret_key}
    identity = {
        "name": "tests",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    write(folder / "identities.json", {"identities": [identity]})
    # It puts sockets in /tmp whatever it is told, so its folder is mounted there, for it alone.
    script = 'cd "$1" && mount --bind "$2" /tmp && shift 2 && exec ./weed "$@"'
    argv = [
        # Each bucket has volumes of its own, by default seven at a time.
        *["env", "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"],
        *["unshare", "--mount", "sh", "-c", script, "sh", CONDA / "bin", folder],
        "server",
        "-dir=/tmp",
        f"-ip={HOST_ADDRESS}",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=2000",
        "-volume.minFreeSpace=0",
        # The defaults, such as 8080 and 8888, are ports that tests may want.
        "-master.port=18330",
        "-volume.port=18331",
        "-filer.port=18332",
        "-s3",
        f"-s3.port={_PORT}",
        "-s3.port.iceberg=0",
        "-s3.config=/tmp/identities.json",
    ]
    start_daemon("seaweedfs", argv, ready=lambda: True)


def is_ready() -> bool:
    s3 = S3()
    if b"<Name>ready</Name>" not in s3.request("GET", ""):
        s3.make_bucket("ready")
    s3.request("PUT", "ready/probe", b"ready")
    return s3.request("GET", "ready/probe") == b"ready"
