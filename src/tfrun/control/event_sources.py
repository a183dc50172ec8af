"""Where TensorBoard finds the events of a job or a store: in a folder here, or in a copy that is kept fresh."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from tfrun.backends.base import ReadsOutputs
from tfrun.control.handle import Handle
from tfrun.core.errors import BackendError, BadInput
from tfrun.formats.options import LOCAL
from tfrun.formats.values import URL
from tfrun.runtime import events, files
from tfrun.runtime.stores import Store, StoreError

_HADOOP_SCHEMES = ("hdfs://", "viewfs://", "webhdfs://")


@dataclass(frozen=True)
class Source:
    name: str
    # A folder of this machine that has the events, or else what copies them into a folder. That blocks, and
    # returns whether more may come.
    folder: str | None = None
    copy_into: Callable[[str], bool] | None = None


def source_of(target: Handle | str, cleanup: contextlib.ExitStack) -> Source:
    if isinstance(target, Handle):
        status = target.status()
        if status.backend != LOCAL:
            return Source(target.name, copy_into=lambda folder: _copy_job(target, folder))
        if not os.path.isdir(status.outputs or ""):
            raise BackendError(f"the outputs of {target.name} are no longer in {status.outputs}. Was it moved?")
        return Source(target.name, status.outputs)
    if re.match(URL, target):
        return Source(target.rstrip("/").rpartition("/")[2], copy_into=_store_copier(_open_store(target, cleanup)))
    if not os.path.isdir(target):
        raise BadInput(f"{target} is not a folder. Name a job, a folder or a store's URL.")
    return Source(os.path.basename(os.path.abspath(target)) or "root", os.path.abspath(target))


def _open_store(url: str, cleanup: contextlib.ExitStack) -> Store:
    if url.startswith("s3://"):
        from tfrun.runtime.s3 import S3Store

        return S3Store(url, os.environ)
    if url.startswith(_HADOOP_SCHEMES):
        from tfrun.backends.yarn.store import open_store

        return cleanup.enter_context(open_store(url))
    raise BadInput(f"{url} cannot be read from this machine. Name the job that wrote it, or an s3:// or hdfs:// URL.")


def _store_copier(store: Store) -> Callable[[str], bool]:
    copies: dict[str, events.EventCopy] = {}

    def copy_into(folder: str) -> bool:
        try:
            copies.setdefault(folder, events.EventCopy(store, folder)).refresh()
        except (StoreError, ValueError) as error:
            raise BackendError(str(error)) from error
        return True

    return copy_into


def _copy_job(job: Handle, folder: str) -> bool:
    # Asked first, so that the last copy is made after the end.
    ended, backend = job.status().ended, job.backend
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.dirname(folder))) as fresh:
        if isinstance(backend, ReadsOutputs):
            sizes = {name: size for name, size in job.outputs().items() if events.is_for_tensorboard(name)}
            offsets = {name: have for name, size in sizes.items() if (have := events.size_in(folder, name)) < size}
            if offsets:
                backend.read_outputs(job.name, offsets, fresh)
        else:
            backend.fetch(job.name, fresh)
        for name in filter(events.is_for_tensorboard, files.list_files(fresh)):
            with open(os.path.join(fresh, name), "rb") as file:
                file.seek(0 if isinstance(backend, ReadsOutputs) else events.size_in(folder, name))
                events.extend(folder, name, file)
    return not ended
