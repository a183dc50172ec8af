"""Opening a folder or a URL as a Store."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfrun.backends.copying import store_errors
from tfrun.config.values import URL
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import Store


@contextlib.contextmanager
def open_location(url: str, access: Mapping[str, Any]) -> Iterator[Store]:
    """`access` is as in StoreFolder. Errors of the store leave the block as BackendError."""
    with store_errors():
        if not re.match(URL, url):
            yield FolderStore(url)
        elif url.startswith(("s3://", "gs://")):
            from tfrun.backends.s3 import open_s3

            yield open_s3(url, access.get("env", {}), access.get("is_callers", False))
        elif url.startswith("ssh://"):
            from tfrun.backends.remote.link import open_ssh

            yield open_ssh(url, access)
        elif url.startswith("pvc://"):
            from tfrun.backends.kubernetes.pod_stores import open_claim

            with open_claim(url, access) as store:
                yield store
        else:
            from tfrun.backends.yarn.backend import open_hadoop

            yield open_hadoop(url, access)
