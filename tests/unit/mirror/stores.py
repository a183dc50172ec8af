"""A folder store that can be watched, delayed and made to fail, and tasks that mirror to it."""

import os
import threading
from pathlib import Path

from tfrun.runtime.storage.fence import Fence
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.mirror import Mirror
from tfrun.runtime.storage.store import StoreError


class WatchedStore(FolderStore):
    """Its hooks are called with a file's name: as a put begins, once all its bytes are read, and after any change."""

    def __init__(self, root, parallel=1):
        super().__init__(root)
        self.parallel, self.calls = parallel, []
        self.before_put = self.before_commit = self.before_remove = self.before_get = self.changed = lambda name: None
        # Held while the store changes, so that whoever holds it sees one moment.
        self.lock = threading.RLock()

    def list(self):
        self.calls.append("list")
        return super().list()

    def get(self, name, into, offset=0):
        self.calls.append(f"get {name}")
        self.before_get(name)
        super().get(name, into, offset)

    def put(self, name, content, expect=None):
        self.calls.append(f"put {name}")
        self.before_put(name)
        body = b"".join(iter(lambda: content.read(2**16), b""))
        self.before_commit(name)
        with self.lock:
            version = super().put(name, _Once(body), expect)
            self.changed(name)
        return version

    def remove(self, names):
        for name in names:
            self.calls.append(f"remove {name}")
            self.before_remove(name)
            with self.lock:
                super().remove([name])
                self.changed(name)

    def files(self):
        return contents(self.root)

    def writes(self):
        return [call for call in self.calls if call.startswith(("put", "remove"))]


class _Once:
    def __init__(self, body):
        self._body = body

    def read(self, count):
        body, self._body = self._body, b""
        return body


class Task:
    """One agent's folder and mirror. Each has a connection of its own to the store, which can fail alone."""

    def __init__(self, name, attempt=None, task=None, parallel=1, store="store"):
        self.folder = Path(name, "outputs").absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store, self.fences = WatchedStore(f"{store}/outputs", parallel), WatchedStore(f"{store}/fences")
        self.fence = Fence(self.fences, task or name, name)
        self.mirror = Mirror(str(self.folder), self.store, f"{name}/mirror.json", self.fence)
        self.push, self.pull = self.mirror.push, self.mirror.pull
        if attempt:
            self.fence.take(attempt)
            self.pull()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def files(self):
        return contents(self.folder)


def contents(root):
    folder = FolderStore(os.fspath(root))
    return {name: folder.read(name) for name in folder.list()}


def failing(*names, permanent=False):
    """A hook that fails for names that end so, or else for all."""

    def hook(name):
        if name.endswith(names or ""):
            raise StoreError(f"no room for {name}", permanent)

    return hook


class Gate:
    """A hook that holds up the first call for a name that ends so."""

    def __init__(self, ending):
        self._ending, self.reached, self.open = ending, threading.Event(), threading.Event()

    def __call__(self, name):
        if name.endswith(self._ending) and not self.reached.is_set():
            self.reached.set()
            assert self.open.wait(240)
