"""Where a cluster keeps its files, which daemons it has, and which ports they use."""

import json
import os
import random
import socket
from dataclasses import dataclass
from pathlib import Path

from ..k8s_cluster import layout as k8s

COMMAND = f"python -m {__package__}"

CACHE = k8s.CACHE.with_name("yarn")
HADOOP_HOME = CACHE / "hadoop"
EMPTY_NAMESPACES = CACHE / "namespaces"
KERBEROS = CACHE / "kerberos"

HOST = "localhost"
REALM = "TFRUN.TEST"
SUPERUSER = "hadoop"
USERS = ("alice", "bob")
LABEL = "gpu"
LABELLED_NODE = "labelled"

# Below the range that the kernel hands out, so that no connection takes a port while its daemon is down.
_PORTS = range(20000, 32000)
_PORTS_NEEDED = 40


@dataclass(frozen=True)
class Site:
    """One cluster. All that is known about it is in its folder, so any process can take it over."""

    folder: Path
    secure: bool

    @classmethod
    def shared(cls, secure: bool) -> "Site":
        # Not under $TMPDIR: every shell and checkout must find the same cluster.
        return cls(Path(f"/tmp/tfrun-yarn{'-secure' if secure else ''}-{os.geteuid()}"), secure)

    @property
    def name_nodes(self) -> list[str]:
        return ["nn1", "nn2"] if self.secure else ["nn1"]

    @property
    def resource_managers(self) -> list[str]:
        return ["rm1", "rm2"] if self.secure else ["rm1"]

    @property
    def nodes(self) -> list[str]:
        """Those that run from the start."""
        return ["node-1"] if self.secure else ["node-1", "node-2"]

    @property
    def java_home(self) -> Path:
        return self.folder / "java"

    def conf(self, daemon: str) -> Path:
        return self.folder / daemon / "conf"

    def log(self, daemon: str) -> Path:
        return self.folder / "logs" / f"{daemon}.log"

    def keytab(self, user: str) -> Path:
        return self.folder / "kdc" / f"{user}.keytab"

    def choose_ports(self) -> None:
        free = []
        for port in random.sample(_PORTS, len(_PORTS)):
            with socket.socket() as probe:
                try:
                    probe.bind((HOST, port))
                except OSError:
                    continue
            free.append(port)
            if len(free) == _PORTS_NEEDED:
                break
        (self.folder / "ports.json").write_text(json.dumps({"free": free, "taken": {}}))

    def address(self, daemon: str, service: str) -> str:
        """Gives the service a port when it is first asked for, which is while the settings are written."""
        record = self.folder / "ports.json"
        ports = json.loads(record.read_text())
        key = f"{daemon} {service}"
        if key not in ports["taken"]:
            ports["taken"][key] = ports["free"].pop()
            record.write_text(json.dumps(ports))
        return f"{HOST}:{ports['taken'][key]}"


def principal(user: str) -> str:
    return f"{user}/{HOST}@{REALM}" if user == SUPERUSER else f"{user}@{REALM}"
