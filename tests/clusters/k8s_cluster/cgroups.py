"""The cluster's own cgroup subtree, which it sees as the root of all cgroups."""

import json
import os
from pathlib import Path

from .commands import wait_for, write
from .layout import STATE

ROOT = Path("/sys/fs/cgroup")
DAEMONS = "daemons"
PODS = "pods"
MAX_PROCESSES = 8192
MAX_MEMORY_BYTES = min(12 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4)

_NAME = STATE.name
_RECORD = STATE / "cgroups.json"


def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def v1_hierarchies() -> dict[str, str]:
    """Map each hierarchy's controllers, such as "cpu,cpuacct", to this process's cgroup in it."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {names: path for _, names, path in rows if names and v1_mount(names).is_dir()}


def v1_mount(controllers: str) -> Path:
    return ROOT / controllers.removeprefix("name=")


def tops() -> list[Path]:
    """The top of the subtree in each hierarchy."""
    return [Path(top) for top in json.loads(_RECORD.read_text())] if _RECORD.exists() else []


def create() -> None:
    if is_v2():
        # Only the root may hold both processes and limited children, so the caller's cgroup will not do.
        folders = [ROOT / _NAME]
    else:
        # Below the caller's own cgroup, whose limits thus still hold.
        folders = [v1_mount(names) / own.lstrip("/") / _NAME for names, own in v1_hierarchies().items()]
    write(_RECORD, [str(folder) for folder in folders])
    for top in folders:
        for folder in (top, top / DAEMONS, top / PODS):
            folder.mkdir(exist_ok=True)
            # A new v1 cpuset is empty, and takes no process until it is filled.
            for name in ("cpuset.cpus", "cpuset.mems"):
                if not is_v2() and (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())
        _set(top, {"memory.limit_in_bytes": MAX_MEMORY_BYTES, "memory.max": MAX_MEMORY_BYTES})
        _set(top, {"pids.max": MAX_PROCESSES})


def settle() -> None:
    """Move the first processes down from the top, where they had to be to make it their root."""
    for top in tops():
        for pid in (top / "cgroup.procs").read_text().split():
            (top / DAEMONS / "cgroup.procs").write_text(pid)
        if is_v2():
            for folder in (top, top / PODS):
                controllers = (folder / "cgroup.controllers").read_text().split()
                (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def joining(child: str = "") -> list[str]:
    """A prefix for a command line, which runs it in the subtree's `child`, or at its top."""
    script = 'until [ "$1" = -- ]; do echo $$ > "$1" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *(str(top / child / "cgroup.procs") for top in tops()), "--"]


def remove() -> None:
    for top in tops():
        # A cgroup stays busy for a moment after its last process has died.
        wait_for(f"the cgroup {top} to empty", lambda top=top: _remove_tree(top), timeout_s=30)


def _remove_tree(top: Path) -> bool:
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)
    return not top.exists()


def _set(folder: Path, values: dict[str, int]) -> None:
    # Each hierarchy has only its own controllers' files.
    for name, value in values.items():
        if (folder / name).exists():
            (folder / name).write_text(str(value))
