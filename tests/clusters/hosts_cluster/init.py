"""The first process in the cluster's namespaces. It is the login node, starts the hosts, and cuts their power."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from ..k8s_cluster import s3
from ..k8s_cluster.commands import CLEAN_ENV, run, wait_for, write
from ..k8s_cluster.sandbox import start_time
from . import layout, settings
from .layout import LOGIN, LOGS, NODES, PUBLIC, STATE

_ENV = {**CLEAN_ENV, "SLURM_CONF": str(layout.SLURM_CONF)}
_BOOT = 'hostname "$1" && mount -n --bind "$2/hosts" /etc/hosts && mount -n --bind "$2/disk" "$3" && shift 3 && "$@"'


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This must be the first process of new namespaces: it would change the machine's mounts.")
    # /proc is still the machine's, so it gives the id by which this process is known outside.
    outer_pid = int(os.readlink("/proc/self"))
    write(layout.INIT_RECORD, f"{outer_pid} {start_time(outer_pid)}")
    installed = json.loads(layout.INSTALLED.read_text())
    socket.sethostname(LOGIN)
    _mount_all([Path(folder) for folder in installed["readable"]])
    _make_networks()

    munge = [f"--{name}-file={settings.MUNGE / name}" for name in ("key", "pid", "seed", "log")]
    run("munged", "--force", f"--socket={settings.MUNGE}/socket", *munge)
    _start("slurmctld", "slurmctld", "-D")
    _start("sshd", "/usr/sbin/sshd", "-De", "-f", settings.SSHD_CONF)
    _start("s3", *s3.command(installed["weed"], STATE / "s3", layout.LOGIN_ADDRESS, layout.S3_PORT))
    for name in (*NODES, layout.OUTSIDER):
        _power_on(name)
    wait_for("the nodes", lambda: run("sinfo", "-hN", "-p", "main", "-o", "%T", env=_ENV).split() == ["idle"] * 3)
    # Has the kernel reap the orphans that this process inherits.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    _serve_power()


def _mount(*args: object) -> None:
    run("mount", "--no-mtab", *args)


def _mount_all(readable: list[Path]) -> None:
    _mount("-t", "proc", "proc", "/proc")
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    Path("/run/sshd").mkdir()
    for source, target in (("passwd", "/etc/passwd"), ("group", "/etc/group"), (f"{LOGIN}/hosts", "/etc/hosts")):
        _mount("--bind", STATE / source, target)
    # The checkout and its Python may be in root's home. Such a folder is covered by one that has only those.
    kept = {folder: Path(f"/run/kept/{number}") for number, folder in enumerate(readable)}
    for folder, aside in kept.items():
        aside.mkdir(parents=True)
        _mount("--bind", folder, aside)
    closed = {each for folder in readable for each in folder.parents if not each.stat().st_mode & 0o001}
    for folder in sorted(closed - {each for each in closed if closed & set(each.parents)}):
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    _mount("--bind", STATE / "home", layout.HOME.parent)
    for folder, aside in kept.items():
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount("--bind", aside, folder)


def _make_networks() -> None:
    """Two bridges. There is no default route and no link to the machine, so nothing can leave."""
    networks = {layout.PRIVATE_INTERFACE: {LOGIN: layout.LOGIN_ADDRESS, **NODES}, layout.PUBLIC_INTERFACE: PUBLIC}
    run("ip", "link", "set", "lo", "up")
    for name in (*NODES, layout.OUTSIDER):
        run("ip", "netns", "add", name)
        run("ip", "-n", name, "link", "set", "lo", "up")
    for number, (interface, addresses) in enumerate(networks.items()):
        run("ip", "link", "add", interface, "address", f"02:00:00:00:00:0{number + 1}", "up", "type", "bridge")
        for name, address in addresses.items():
            inside = [] if name == LOGIN else ["-n", name]
            if inside:
                peer = ["type", "veth", "peer", "name", interface, "netns", name]
                run("ip", "link", "add", f"{name}-{interface}", "master", interface, "up", *peer)
                run("ip", *inside, "link", "set", interface, "up")
            run("ip", *inside, "address", "add", f"{address}/24", "dev", interface)


def _start(log: str, *argv: object) -> None:
    with (LOGS / f"{log}.out").open("a") as out:
        words = [str(word) for word in argv]
        subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=_ENV, start_new_session=True)


def _power_on(name: str) -> None:
    machine = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts", "--mount"]
    boot = [*machine, "sh", "-c", _BOOT, "sh", name, STATE / name, layout.OWN_DISK]
    _start(f"{name}-sshd", *boot, "/usr/sbin/sshd", "-De", "-f", settings.SSHD_CONF)
    if name in NODES:
        # -b tells the controller of a reboot, and -c drops the jobs from before it.
        _start(f"{name}-slurmd", *boot, "slurmd", "-D", "-b", "-c", "-N", name)


def _power_off(name: str) -> None:
    network = os.stat(f"/run/netns/{name}").st_ino

    def processes() -> list[int]:
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                found += [int(pid)] if os.stat(f"/proc/{pid}/ns/net").st_ino == network else []
        return found

    while doomed := processes():
        # All are stopped first, so that none gets to report the death of another.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


def _serve_power() -> None:
    """Takes "off NAME" and "on NAME". Without its record nothing could find the cluster, so it ends with that."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(layout.POWER_SOCKET))
        os.chown(layout.POWER_SOCKET, layout.UID, layout.UID)
        server.listen()
        server.settimeout(2)
        layout.READY.touch()
        while layout.INIT_RECORD.exists():
            with contextlib.suppress(TimeoutError), server.accept()[0] as caller:
                wanted, name = caller.recv(100).decode().split()
                if name in NODES:
                    _power_off(name)
                    if wanted == "on":
                        _power_on(name)


if __name__ == "__main__":
    main()
