"""The kernel settings that a kubelet or kube-proxy would change, and that no namespace covers."""

import json
from pathlib import Path

from .commands import write
from .layout import STATE

# With the value that the kubelet insists on. Its own would make any kernel oops reboot the machine.
KUBELET_WANTS = {
    "kernel/keys/root_maxbytes": 25000000,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
_WATCHED = [*KUBELET_WANTS, "net/netfilter/nf_conntrack_max"]
_BEFORE = STATE / "sysctls-before.json"


def record() -> None:
    write(_BEFORE, {name: _read(name) for name in _WATCHED if Path("/proc/sys", name).exists()})


def changes() -> list[str]:
    """Describe each setting that differs from what `record` saw."""
    before = json.loads(_BEFORE.read_text()) if _BEFORE.exists() else {}
    return [f"{name} was {was} and is {_read(name)}" for name, was in before.items() if _read(name) != was]


def _read(name: str) -> str:
    return Path("/proc/sys", name).read_text().strip()
