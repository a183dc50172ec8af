"""Packages are installed once a job: the first pod to claim that does it, and equal pods copy the result from it."""

from __future__ import annotations

import json
import os
import socket
import tarfile
import threading
from typing import IO, Callable, cast

from tfrun.runtime import files, packages
from tfrun.runtime.debug import suppress
from tfrun.runtime.net import threaded_server, wire
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.storage.store import Store

_WAIT_S, _CALL_TIMEOUT_S = 5.0, 60.0
_BUFFER_BYTES = 2**18


def install_once(
    folder: str, install: Callable[[], bool], claims: Store, key: str, ip: str, credentials: Credentials
) -> bool:
    """Fill `folder`. `install` does that here, and returns whether the result can be copied, as this does."""
    listener = socket.create_server((ip, 0), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
    own = json.dumps(listener.getsockname()[:2]).encode()
    claimed = claims.claim(key, own)
    if claimed and claimed != own:
        if _copy_from(tuple(json.loads(claimed)), credentials, folder):
            listener.close()
            return True
        # That pod has gone, or has nothing to give. Later ones may have better luck here.
        claims.write(key, own)
    source = _Source(folder)
    threaded_server.serve(listener, credentials, source.attend)
    try:
        source.can_be_copied = install()
    finally:
        source.is_settled.set()
    return source.can_be_copied


class _Source:
    def __init__(self, folder: str) -> None:
        self._folder, self.is_settled, self.can_be_copied = folder, threading.Event(), False

    def attend(self, caller: wire.Call) -> None:
        while not self.is_settled.wait(_WAIT_S):
            caller.send({"type": "installing"})
        stream = caller.detach()
        with stream.socket:
            stream.write(wire.encode({"type": "ready" if self.can_be_copied else "refused"}))
            if not stream.read(1):
                return
            with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="w|", bufsize=_BUFFER_BYTES) as tar:
                # The mark goes last, so that a copy that has it is whole.
                for name in sorted(os.listdir(self._folder), key=packages.DONE_MARK.__eq__):
                    tar.add(os.path.join(self._folder, name), name)


def _copy_from(address: tuple[str, int], credentials: Credentials, folder: str) -> bool:
    files.remove_tree(folder)
    with suppress(OSError, wire.WireError, tarfile.TarError), wire.dial(address, credentials, _CALL_TIMEOUT_S) as call:
        while (answer := call.receive()["type"]) == "installing":
            pass
        if answer == "ready":
            stream = call.detach()
            with stream.socket:
                stream.write(b"!")
                with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r|", bufsize=_BUFFER_BYTES) as tar:
                    # It has proved that it is of this job, and an environment has links that lead out of it.
                    tar.extraction_filter = getattr(tarfile, "fully_trusted_filter", None)
                    tar.extractall(folder)
    return packages.is_installed(folder)
