"""A copy of some objects in memory, kept current by a watch."""

from __future__ import annotations

import json
import logging
import random
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tfrun.core.errors import BackendError
from tfrun.kube.client import ApiError, Kube, Object, pages

Key = TypeVar("Key", bound=Hashable)

# Small, because a pod of a large job carries 100 KiB of TF_CONFIG.
_PAGE = 200
# It ends sooner than the client gives up on a quiet stream.
_WATCH = {"watch": True, "allowWatchBookmarks": True, "timeoutSeconds": 100}
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 15.0
_log = logging.getLogger(__name__)


class Cache(Generic[Key]):
    """Objects by name, in groups. They are shared between threads, so nobody may change one."""

    def __init__(
        self,
        kube: Kube,
        path: str,
        labels: str,
        group_of: Callable[[Object], Key | None],
        trim: Callable[[Object], Object],
        on_change: Callable[[Key, Object, bool], None],
    ) -> None:
        """`on_change` is told the group, the object and whether it has gone, before a reader can see the change."""
        self._kube, self._path, self._labels = kube, path, labels
        self._group_of, self._trim, self._on_change = group_of, trim, on_change
        self._groups: dict[Key, dict[str, Object]] = {}
        self._placed: dict[str, Key] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self.filled = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def group(self, key: Key) -> dict[str, Object]:
        with self._lock:
            return dict(self._groups.get(key, ()))

    def keys(self) -> list[Key]:
        with self._lock:
            return list(self._groups)

    def refresh(self, old: Object, new: Object) -> Object:
        """Take in what a call returned for `old`, without waiting for the watch to bring it."""
        key, new = self._group_of(old), self._trim(new)
        with self._lock:
            group = self._groups.get(key, {}) if key is not None else {}
            kept = group.get(_name(old))
            if kept and _uid(kept) == _uid(new) and (kept is old or _version(new) > _version(kept)):
                group[_name(old)] = new
        return new

    def _follow(self) -> None:
        version, pause_s = "", _FIRST_PAUSE_S
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                version = version or self._list()
                query = {**_WATCH, "resourceVersion": version, "labelSelector": self._labels}
                for line in self._kube.lines(self._path, query, f"the watch of {self._path}"):
                    if self._stopped.is_set():
                        return
                    version = self._take(json.loads(line))
            except (BackendError, ValueError) as error:
                # Any refusal may mean that the server no longer has our version. A broken stream can be resumed.
                version = "" if isinstance(error, ApiError) else version
                if getattr(error, "status", None) != 410:
                    _log.warning("cannot watch %s: %s", self._path, getattr(error, "words", error))
            except Exception:
                version = ""
                _log.exception("cannot watch %s", self._path)
            if time.monotonic() - began > _LONGEST_PAUSE_S:
                pause_s = _FIRST_PAUSE_S
            else:
                self._stopped.wait(pause_s * random.uniform(0.5, 1))
                pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)

    def _list(self) -> str:
        seen = set()
        for page in pages(self._kube, self._path, {"labelSelector": self._labels, "limit": _PAGE}):
            for each in page.get("items") or ():
                seen.add(_uid(each))
                self._store(each)
        with self._lock:
            gone = [each for group in self._groups.values() for each in group.values() if _uid(each) not in seen]
            for each in gone:
                self._remove(each)
        self.filled.set()
        return str(page["metadata"]["resourceVersion"])

    def _take(self, event: Object) -> str:
        subject = event["object"]
        if event["type"] == "ERROR":
            raise self._kube.refusal(subject.get("code", 500), json.dumps(subject).encode())
        version = str(subject["metadata"]["resourceVersion"])
        if event["type"] == "DELETED":
            with self._lock:
                self._remove(self._trim(subject))
        elif event["type"] != "BOOKMARK":
            self._store(subject)
        return version

    def _store(self, whole: Object) -> None:
        key, new = self._group_of(whole), self._trim(whole)
        with self._lock:
            if self._placed.get(_uid(new), key) != key:
                self._remove(new)
            if key is None:
                return
            kept = self._groups.get(key, {}).get(_name(new))
            if kept and _uid(kept) != _uid(new):
                self._remove(kept)
            elif kept and _version(kept) >= _version(new):
                return
            self._groups.setdefault(key, {})[_name(new)] = new
            self._placed[_uid(new)] = key
            self._on_change(key, new, False)

    def _remove(self, last: Object) -> None:
        key = self._placed.pop(_uid(last), None)
        if key is not None:
            del self._groups[key][_name(last)]
            if not self._groups[key]:
                del self._groups[key]
            self._on_change(key, last, True)


def _name(subject: Object) -> str:
    return str(subject["metadata"]["name"])


def _uid(subject: Object) -> str:
    return str(subject["metadata"]["uid"])


def _version(subject: Object) -> tuple[int, str]:
    # The versions of one resource are whole numbers that only grow.
    version = subject["metadata"]["resourceVersion"]
    return len(version), version
