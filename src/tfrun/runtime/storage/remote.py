"""A Store in another process, over a pair of byte streams: `serve` on one side, and `RemoteStore` on the other.

A frame is a kind, a length, and either a JSON object or a piece of a file. A client sends this module's source to the
pods that it reads from, with `files`, `store` and `folder`, so it may import nothing else of tfrun.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import struct
import sys
from typing import Any, Callable, ContextManager, Dict, Iterable, Iterator, Mapping, Sequence, TypeVar

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import (
    CHUNK_BYTES,
    Conflict,
    FileInfo,
    Readable,
    Store,
    StoreError,
    Writable,
    check_name,
)

Message = Dict[str, Any]
T = TypeVar("T")

_HEADER = struct.Struct("!cI")
_JSON, _DATA = b"J", b"D"
_MOST_FRAME_BYTES = 16 * 2**20
_NAMES_A_FRAME = 1000


class Broken(StoreError):
    """The other side has gone, or has broken the protocol."""


class Channel:
    """`read` gives as many bytes as it is asked for unless the stream has ended. Both functions may raise OSError."""

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], object], peer: str) -> None:
        self._read, self._write, self._peer = read, write, peer

    def send(self, **message: object) -> None:
        self._send(_JSON, json.dumps(message).encode())

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            self._send(_DATA, data[start : start + CHUNK_BYTES])

    def receive(self) -> Message | bytes:
        kind, size = _HEADER.unpack(self._exactly(_HEADER.size))
        if kind not in (_JSON, _DATA) or size > _MOST_FRAME_BYTES:
            raise Broken(f"{self._peer} does not speak tfrun's protocol")
        return self._exactly(size) if kind == _DATA else dict(json.loads(self._exactly(size)))

    def message(self) -> Message:
        frame = self.receive()
        if isinstance(frame, bytes):
            raise Broken(f"{self._peer} sent data out of turn")
        return frame

    def _send(self, kind: bytes, payload: bytes) -> None:
        try:
            self._write(_HEADER.pack(kind, len(payload)) + payload)
        except OSError as error:
            raise Broken(f"the connection to {self._peer} broke ({error})") from error

    def _exactly(self, count: int) -> bytes:
        try:
            data = self._read(count)
        except OSError as error:
            raise Broken(f"the connection to {self._peer} broke ({error})") from error
        if len(data) < count:
            raise Broken(f"{self._peer} closed the connection")
        return data


class RemoteStore(Store):
    """`connect` lends a channel for one request, and must not lend it again if the request leaves by an error."""

    def __init__(self, url: str, connect: Callable[[], ContextManager[Channel]], folder: str = "") -> None:
        self.url, self._connect, self._folder = url, connect, folder

    def list(self) -> dict[str, FileInfo]:
        found: dict[str, FileInfo] = {}
        with self._request("list") as channel:
            while "files" in (reply := channel.message()):
                found.update((name, FileInfo(*info)) for name, info in reply["files"])
        _result(reply)
        return found

    def get(self, name: str, into: Writable, offset: int = 0) -> None:
        if self.get_many({name: offset}, lambda _: contextlib.nullcontext(into)):
            raise FileNotFoundError(name)

    def get_many(self, offsets: Mapping[str, int], target: Callable[[str], ContextManager[Writable]]) -> Sequence[str]:
        missing = []
        for batch in _batches(offsets.items()):
            with self._request("get", offsets=batch) as channel:
                for name, _ in batch:
                    frame = channel.receive()
                    if not isinstance(frame, bytes) and frame.get("missing"):
                        missing.append(name)
                        continue
                    with target(name) as into:
                        while isinstance(frame, bytes):
                            into.write(frame)
                            frame = channel.receive()
                        _result(frame)
        return missing

    def put(self, name: str, content: Readable, expect: str | None = None) -> str:
        failure = None
        with self._request("put", name=name, expect=expect) as channel:
            while True:
                try:
                    data = content.read(CHUNK_BYTES)
                except Exception as error:
                    data, failure = b"", error
                if not data:
                    break
                channel.write(data)
            channel.send(whole=failure is None)
            reply = channel.message()
        if failure:
            raise failure
        return str(_result(reply))

    def remove(self, names: Iterable[str]) -> None:
        for batch in _batches(names):
            self.call("remove", batch)

    def remove_folder(self, folder: str) -> None:
        self.call("remove_folder", folder)

    def move(self, folder: str, new_folder: str) -> None:
        self.call("move", folder, new_folder)

    def remove_unfinished(self, older_than_s: float) -> int:
        return int(self.call("remove_unfinished", older_than_s))

    def at(self, folder: str) -> RemoteStore:
        inner = RemoteStore(f"{self.url}/{folder}", self._connect, f"{self._folder}/{check_name(folder)}".lstrip("/"))
        inner.parallel = self.parallel
        return inner

    def call(self, action: str, *arguments: object) -> Any:
        with self._request(action, arguments=arguments) as channel:
            reply = channel.message()
        return _result(reply)

    @contextlib.contextmanager
    def _request(self, action: str, **request: object) -> Iterator[Channel]:
        with self._connect() as channel:
            channel.send(action=action, folder=self._folder, **request)
            yield channel


def serve(root: Store, channel: Channel, calls: Mapping[str, Callable[..., object]] = {}) -> None:
    """Answer requests until the client has gone. `calls` are further actions, for `RemoteStore.call`."""
    with suppress(Broken):
        while True:
            request = channel.message()
            store = root.at(request["folder"]) if request["folder"] else root
            if request["action"] == "get":
                for name, offset in request["offsets"]:
                    channel.send(**_outcome(store.get, name, channel, offset))
            elif request["action"] == "put":
                upload = _Upload(channel)
                outcome = _outcome(store.put, request["name"], upload, request["expect"])
                upload.skip_rest()
                channel.send(**outcome)
            elif request["action"] == "list":
                channel.send(**_outcome(_send_list, store, channel))
            elif request["action"] in ("remove", "remove_folder", "move", "remove_unfinished"):
                channel.send(**_outcome(getattr(store, request["action"]), *request["arguments"]))
            elif request["action"] in calls:
                channel.send(**_outcome(calls[request["action"]], *request["arguments"]))
            else:
                return


def serve_stdio(store: Store, calls: Mapping[str, Callable[..., object]] = {}) -> None:
    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    serve(store, Channel(sys.stdin.buffer.read, write, "the client"), calls)


def main(folder: str) -> None:
    serve_stdio(FolderStore(folder))


class _Upload:
    """The content of a `put`, as it arrives."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._piece = channel, b""
        self._end: Message = {}

    def read(self, count: int) -> bytes:
        if not self._piece and not self._end:
            self._take()
        if self._end and not self._end["whole"]:
            raise StoreError("the sender gave the upload up")
        data, self._piece = self._piece[:count], self._piece[count:]
        return data

    def skip_rest(self) -> None:
        while not self._end:
            self._take()

    def _take(self) -> None:
        frame = self._channel.receive()
        self._piece, self._end = (frame, {}) if isinstance(frame, bytes) else (b"", frame)


def _send_list(store: Store, channel: Channel) -> None:
    for batch in _batches(store.list().items()):
        channel.send(files=batch)


def _outcome(action: Callable[..., object], *arguments: object) -> Message:
    try:
        return {"result": action(*arguments)}
    except Broken:
        raise
    except FileNotFoundError as error:
        return {"error": str(error), "missing": True}
    except StoreError as error:
        return {"error": str(error), "lasting": error.permanent, "conflict": isinstance(error, Conflict)}
    except OSError as error:
        return {"error": str(error)}


def _result(reply: Message) -> Any:
    if "error" in reply:
        raise (Conflict if reply.get("conflict") else StoreError)(reply["error"], reply.get("lasting", False))
    return reply["result"]


def _batches(items: Iterable[T]) -> Iterator[Sequence[T]]:
    rest = iter(items)
    while batch := tuple(itertools.islice(rest, _NAMES_A_FRAME)):
        yield batch
