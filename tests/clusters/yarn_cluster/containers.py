"""Which of a node's processes belong to which container, and where they listen."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import psutil

from . import daemons
from .layout import Site

# An address, a port and a program.
Listener = tuple[str, int, str]


@dataclass
class Container:
    id: str
    node: str
    is_master: bool
    # Parents come before their children.
    pids: list[int] = field(default_factory=list)

    @property
    def application(self) -> str:
        # container_[eEPOCH_]CLUSTER_APPLICATION_ATTEMPT_NUMBER
        return "_".join(["application", *self.id.split("_")[-4:-2]])


def on_node(site: Site, node: str) -> list[Container]:
    containers: dict[str, Container] = {}
    by_pid: dict[int, Container] = {}
    for process in daemons.processes(site, node):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            env = process.environ()
            container = by_pid.get(process.ppid())
            if not container and (name := env.get("CONTAINER_ID")):
                is_master = "APPLICATION_WEB_PROXY_BASE" in env
                container = containers.setdefault(name, Container(name, node, is_master))
            if container and process.status() != psutil.STATUS_ZOMBIE:
                container.pids.append(process.pid)
                by_pid[process.pid] = container
    return [container for container in containers.values() if container.pids]


def listeners(pids: Iterable[int]) -> list[Listener]:
    """On TCP and UDP."""
    found = set()
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            for socket in process.net_connections():
                if not socket.raddr and socket.status in (psutil.CONN_LISTEN, psutil.CONN_NONE):
                    found.add((socket.laddr.ip, socket.laddr.port, process.name()))
    return sorted(found)
