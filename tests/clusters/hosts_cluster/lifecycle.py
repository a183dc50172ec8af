"""Installing, starting, entering and removing the cluster."""

import compileall
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.framework_environment import FOLDER as FRAMEWORKS
from tests.framework_environment import READY_VARIABLE, framework_python
from tests.python38 import python38

from ..k8s_cluster import tools
from ..k8s_cluster.commands import CLEAN_ENV, ClusterError, wait_for, write
from ..k8s_cluster.layout import REPO
from ..k8s_cluster.sandbox import start_time
from . import layout, settings
from .layout import STATE

_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "munge", "openssh-server", "openssh-client", "iproute2")
# It is on no PATH, so a job loads it with --setup, as it would a module.
APPTAINER, _APPTAINER = FRAMEWORKS.with_name("apptainer"), "apptainer=1.4.5"
_NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc"]


def init_pid() -> int | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        pid, started = layout.INIT_RECORD.read_text().split()
        return int(pid) if start_time(int(pid)) == started else None
    return None


def up() -> None:
    if init_pid() and layout.READY.exists():
        return
    down()
    if missing := [package for package in _PACKAGES if not tools.installed(package)]:
        print(f"Installing {', '.join(missing)}", flush=True)
        tools.apt("install", "--no-install-recommends", *missing)
    programs = {"python38": python38(), "weed": str(tools.seaweedfs())}
    tools.fill(APPTAINER, [_APPTAINER], lambda: tools.create_conda(APPTAINER, [_APPTAINER]))
    programs["apptainer"] = str(APPTAINER / "bin/apptainer")
    prefixes = [Path(each).parents[1] for each in (*programs.values(), framework_python())]
    readable = sorted({str(Path(each).resolve()) for each in (REPO, sys.prefix, sys.base_prefix, *prefixes)})
    STATE.mkdir()
    write(layout.INSTALLED, {**programs, "readable": readable})
    settings.write_all()
    log = layout.LOGS / "init.out"
    unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--propagation", "private"]
    with log.open("w") as out:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        command = [*unshare, sys.executable, "-m", f"{__package__}.init"]
        init = subprocess.Popen(command, env=CLEAN_ENV, cwd="/", start_new_session=True, **streams)
    wait_for("the cluster", lambda: layout.READY.exists() or init.poll() is not None, timeout_s=120)
    if not layout.READY.exists():
        raise ClusterError(f"The test cluster did not start. Its logs are in {layout.LOGS}.\n{log.read_text()}")


def down() -> None:
    if not os.path.lexists(STATE):
        return
    # The folder says which process to end, and anyone can write to its parent.
    if STATE.lstat().st_uid != os.geteuid():
        raise ClusterError(f"{STATE} belongs to another user. Remove it, and run this again.")
    if pid := init_pid():
        os.kill(pid, signal.SIGKILL)
        wait_for("the cluster's processes to end", lambda: not init_pid())
    shutil.rmtree(STATE)


@contextlib.contextmanager
def started() -> Iterator[None]:
    """A cluster that was already up is used and left up."""
    was_up = init_pid()
    try:
        up()
        yield
    finally:
        if not was_up:
            down()


def call(argv: list[str]) -> int:
    """Run a command, or a shell, as alice on the login node."""
    if not (pid := init_pid()):
        raise ClusterError(f"The test cluster is not running. Start it with: {layout.COMMAND} up")
    # She cannot write bytecode into the checkout.
    for folder in ("src", "tests"):
        compileall.compile_dir(REPO / folder, quiet=2)
    own = {"HOME": layout.HOME, "USER": layout.USER, "LOGNAME": layout.USER, "SLURM_CONF": layout.SLURM_CONF}
    own |= {READY_VARIABLE: FRAMEWORKS / "bin/python", "PYTEST_ADDOPTS": "-p no:cacheprovider", "TMPDIR": "/tmp"}
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "SSH_"))}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    enter = ["nsenter", f"--target={pid}", *_NAMESPACES, f"--setuid={layout.UID}", f"--setgid={layout.UID}"]
    command = [*enter, "env", f"--chdir={REPO}", *(f"{name}={value}" for name, value in own.items())]
    process = subprocess.Popen([*command, *(argv or ["bash"])], env=env)
    # Ctrl-C reaches the command too, which needs the cluster while it cleans up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    status = process.wait()
    return 128 - status if status < 0 else status


def require_inside() -> None:
    if socket.gethostname() != layout.LOGIN or os.getuid() != layout.UID:
        raise ClusterError(f"This runs on the test cluster's login node: {layout.COMMAND} with -- COMMAND")


def power(wanted: str, node: str) -> None:
    """From inside: "off" kills all that runs on a node, and "on" boots it afresh."""
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(str(layout.POWER_SOCKET))
        caller.sendall(f"{wanted} {node}".encode())
        caller.recv(1)
