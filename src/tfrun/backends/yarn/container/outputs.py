"""The ApplicationMaster's side of a task's SupervisorStore. Files pass straight through to Hadoop.

So a task needs no JVM of its own, nor the memory for one.
"""

from __future__ import annotations

import base64
import contextlib
from typing import Generator, cast

from tfrun.backends.yarn.container.hadoop_files import HadoopFiles, OpenFile
from tfrun.backends.yarn.container.jvm import HadoopError
from tfrun.runtime.files import path_in
from tfrun.runtime.stores import CHUNK_BYTES, NAMES_A_PAGE
from tfrun.runtime.wire import Message

_LASTING = {"AccessControlException", "InvalidPathException", "IllegalArgumentException", "DSQuotaExceededException"}


class ServedOutputs:
    """For one caller, who moves one file at a time."""

    def __init__(self, files: HadoopFiles, folder: str) -> None:
        self._files, self._folder = files, folder
        self._transfer = contextlib.ExitStack()
        self._upload: OpenFile | None = None
        self._download: Generator[bytes, None, None] | None = None
        self._version = ""

    def answer(self, request: Message) -> Message:
        actions = {"list": self._list, "get": self._get, "put": self._put, "remove": self._remove}
        try:
            return {"type": "done", **actions[request["action"]](request)}
        except FileNotFoundError:
            return {"type": "missing"}
        except (HadoopError, OSError, ValueError) as error:
            lasting = bool(error.kinds & _LASTING) if isinstance(error, HadoopError) else isinstance(error, ValueError)
            return {"type": "refused", "reason": str(error), "lasting": lasting}

    def abandon(self) -> None:
        """Drop a transfer that was not completed."""
        self._upload = self._download = None
        with contextlib.suppress(ConnectionError, HadoopError), self._transfer:
            raise ConnectionError

    def _list(self, request: Message) -> Message:
        found = self._files.walk(self._folder)
        names = sorted(name for name in found if name > request["after"])[:NAMES_A_PAGE]
        return {"versions": {name: found[name].version for name in names}, "more": len(names) == NAMES_A_PAGE}

    def _get(self, request: Message) -> Message:
        if request["offset"] == 0 or self._download is None:
            self.abandon()
            url = self._url(request["name"])
            info = self._files.info(url)
            chunks = self._files.chunks(url, request["offset"], info.size, CHUNK_BYTES)
            self._download, self._version = cast("Generator[bytes, None, None]", chunks), info.version
            self._transfer.callback(self._download.close)
        return {"data": base64.b64encode(next(self._download, b"")).decode(), "version": self._version}

    def _put(self, request: Message) -> Message:
        url = self._url(request["name"])
        if request["offset"] == 0:
            self.abandon()
            self._upload = self._transfer.enter_context(self._files.replacing(url))
        if self._upload is None:
            raise FileNotFoundError(url)
        self._upload.write(base64.b64decode(request["data"]))
        if not request["last"]:
            return {}
        self._upload = None
        self._transfer.close()
        return {"version": self._files.info(url).version}

    def _remove(self, request: Message) -> Message:
        self._files.remove(self._url(request["name"]))
        return {}

    def _url(self, name: str) -> str:
        path_in("/outputs", name)
        return f"{self._folder}/{name}"
