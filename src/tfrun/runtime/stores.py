"""Places that hold a job's files: the interface, and the one that the supervisor itself serves."""

from __future__ import annotations

import base64
import contextlib
import os
from typing import IO, Callable, Protocol

from tfrun.core.units import format_bytes
from tfrun.runtime.files import PARTIAL_SUFFIX, list_files, path_in, stamp
from tfrun.runtime.wire import Call, Message, WireError

CHUNK_BYTES = 2**20
NAMES_A_PAGE = 5000
_CALL_TIMEOUT_S = 60.0


class StoreError(Exception):
    """`lasting` means that trying again will not help."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class Store(Protocol):
    """Methods block and raise StoreError. A version is any text that changes when the file does."""

    def versions(self) -> dict[str, str]: ...

    def put(self, name: str, content: IO[bytes]) -> str:
        """Replace the file in one step, and return its version."""

    def get(self, name: str, into: IO[bytes]) -> None:
        """Raises FileNotFoundError if there is none."""

    def remove(self, name: str) -> None: ...


class ServedFolder:
    """The supervisor's side of a SupervisorStore. Each request is short, so the loop is never held up."""

    def __init__(
        self, folder: str, limit_bytes: int | None = None, on_full: Callable[[str], None] | None = None
    ) -> None:
        self._folder, self._limit_bytes, self._on_full = folder, limit_bytes, on_full
        self._sizes: dict[str, int] | None = None
        self._used_bytes = 0
        os.makedirs(folder, exist_ok=True)

    def answer(self, request: Message) -> Message:
        actions = {"list": self._list, "get": self._get, "put": self._put, "remove": self._remove}
        try:
            return {"type": "done", **actions[request["action"]](request)}
        except FileNotFoundError:
            return {"type": "missing"}
        except (OSError, StoreError) as error:
            return {"type": "refused", "reason": str(error)}

    def _list(self, request: Message) -> Message:
        files = list_files(self._folder)
        names = sorted(name for name in files if name > request["after"])[:NAMES_A_PAGE]
        return {"versions": {name: stamp(files[name]) for name in names}, "more": len(names) == NAMES_A_PAGE}

    def _get(self, request: Message) -> Message:
        with open(path_in(self._folder, request["name"]), "rb") as file:
            file.seek(request["offset"])
            data = file.read(CHUNK_BYTES)
            return {"data": base64.b64encode(data).decode(), "version": stamp(os.fstat(file.fileno()))}

    def _put(self, request: Message) -> Message:
        name = request["name"]
        path = path_in(self._folder, name)
        partial = path_in(self._folder, request["upload"] + PARTIAL_SUFFIX)
        if request["offset"] == 0:
            self._check_room(name, request["size"])
        with open(partial, "r+b" if request["offset"] else "wb") as file:
            file.seek(request["offset"])
            file.write(base64.b64decode(request["data"]))
        if not request["last"]:
            return {}
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(partial, path)
        self._resize(name, os.path.getsize(path))
        return {"version": stamp(os.stat(path))}

    def _remove(self, request: Message) -> Message:
        os.unlink(path_in(self._folder, request["name"]))
        self._resize(request["name"], 0)
        return {}

    def _check_room(self, name: str, size: int) -> None:
        if self._sizes is None:
            self._sizes = {name: stat.st_size for name, stat in list_files(self._folder).items()}
            self._used_bytes = sum(self._sizes.values())
        if self._limit_bytes is not None and self._used_bytes - self._sizes.get(name, 0) + size > self._limit_bytes:
            reason = (
                f"with {name} the outputs pass the {format_bytes(self._limit_bytes)} that the supervisor holds. "
                "Use --store, or raise --max-output-size"
            )
            if self._on_full:
                self._on_full(reason)
                self._on_full = None
            raise StoreError(reason)

    def _resize(self, name: str, size: int) -> None:
        if self._sizes is not None:
            self._used_bytes += size - self._sizes.get(name, 0)
            self._sizes[name] = size


class SupervisorStore:
    """A ServedFolder, over the wire. `request` is the name under which the supervisor serves it."""

    def __init__(self, address: tuple[str, int], secret: str, request: str) -> None:
        self.address, self._secret, self._request = address, secret, request
        self._call: Call | None = None

    def versions(self) -> dict[str, str]:
        found: dict[str, str] = {}
        while True:
            page = self._ask(action="list", after=max(found, default=""))
            found.update(page["versions"])
            if not page["more"]:
                return found

    def put(self, name: str, content: IO[bytes]) -> str:
        size, offset = content.seek(0, os.SEEK_END), content.seek(0)
        upload = os.urandom(8).hex()
        while True:
            data = content.read(min(CHUNK_BYTES, size - offset))
            last = not data or offset + len(data) == size
            encoded = base64.b64encode(data).decode()
            try:
                reply = self._ask(
                    action="put", name=name, upload=upload, size=size, offset=offset, data=encoded, last=last
                )
            except FileNotFoundError as error:
                raise StoreError(f"the supervisor was replaced while {name} was sent") from error
            if last:
                return str(reply["version"])
            offset += len(data)

    def get(self, name: str, into: IO[bytes]) -> None:
        offset, versions = 0, set()
        while True:
            reply = self._ask(action="get", name=name, offset=offset)
            versions.add(reply["version"])
            if len(versions) > 1:
                raise StoreError(f"{name} changed while it was copied")
            count = into.write(base64.b64decode(reply["data"]))
            offset += count
            if count < CHUNK_BYTES:
                return

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask(action="remove", name=name)

    def _ask(self, **request: object) -> Message:
        is_fresh = self._call is None
        try:
            self._call = self._call or Call(self.address, self._secret, _CALL_TIMEOUT_S)
            reply = self._call.ask({"type": self._request, **request})
        except (OSError, WireError) as error:
            if self._call:
                self._call.close()
            self._call = None
            if is_fresh:
                raise StoreError(f"the supervisor cannot be reached ({error})") from error
            return self._ask(**request)
        if reply["type"] == "missing":
            raise FileNotFoundError(request.get("name"))
        if reply["type"] == "refused":
            raise StoreError(reply["reason"], lasting=reply.get("lasting", True))
        return reply
