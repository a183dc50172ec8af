"""What stand-in scripts are written with. It is copied into the project, and runs in the tasks, on Python 3.8 too."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

TASK = os.environ["TFRUN_TASK"]
ATTEMPT = int(os.environ["TFRUN_ATTEMPT"])
OUTPUTS = Path(os.environ["TFRUN_OUTPUT_DIR"])
CONFIG = json.loads(os.environ["TF_CONFIG"])

_gos = []
signal.signal(signal.SIGUSR1, lambda *_: _gos.append(True))


def told_to_go():
    return bool(_gos and _gos.pop())


def hold():
    """Say "holding", and wait for the test's `go`."""
    print("holding")
    while not told_to_go():
        time.sleep(0.02)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def ignore_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"ignoring SIGTERM\n"))


def save_on_sigterm(seconds):
    """On SIGTERM, take this long to write `saved-TASK` among the outputs, and exit 0."""

    def save(*_):
        time.sleep(seconds)
        (OUTPUTS / f"saved-{TASK}").write_text(str(ATTEMPT))
        os.write(1, b"saved\n")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)


def meet():
    """Connect to every other task in TF_CONFIG, and wait until each has connected here. Return sockets to them."""
    addresses = {
        f"{role}-{index}": (address.rpartition(":")[0], int(address.rpartition(":")[2]))
        for role, listed in CONFIG["cluster"].items()
        for index, address in enumerate(listed)
    }
    host, port = addresses.pop(TASK)
    with socket.create_server((host if host in ("127.0.0.1", "localhost") else "", port)) as server:
        peers = {task: _connect(address) for task, address in addresses.items()}
        while len(_callers) < len(peers):
            caller = server.accept()[0]
            # An agent that checks whether this task can be reached says nothing.
            if caller.recv(1):
                _callers.append(caller)
    return peers


# Kept open, so that a peer's `recv` ends only when this process does.
_callers = []


def _connect(address):
    while True:
        try:
            peer = socket.create_connection(address, 5)
            peer.sendall(b"!")
        except OSError:
            time.sleep(0.05)
        else:
            peer.settimeout(None)
            return peer


class UnavailableError(Exception):
    """Named as TensorFlow's is."""


def depend_on(peer):
    """Wait on a peer, and die as TensorFlow does when it goes."""
    try:
        peer.recv(1)
    finally:
        raise UnavailableError("failed to connect to all addresses")
