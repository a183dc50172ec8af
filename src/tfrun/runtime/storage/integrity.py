"""Telling a file that is half written, or still being written, from one that is finished."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import struct
from typing import IO

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.file_groups import KERAS_EPOCH, MODEL_SUFFIXES

_ZIP_START, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_ZIP_END_BYTES, _LONGEST_ZIP_COMMENT_BYTES = 22, 2**16
# Other names under which torch.save writes its archives. These may also hold anything else, or nothing.
_MAYBE_MODELS = (".bin", ".tar", ".distcp", ".pkl", "checkpoint")
_TENSOR_END, _LONGEST_HEADER_BYTES = re.compile(rb'"data_offsets": ?\[\d+, ?(\d+)\]'), 10**8
_HDF5_START = b"\x89HDF\r\n\x1a\n"
# The length that a new HDF5 file claims until it is first flushed.
_UNFLUSHED_HDF5_BYTES = 2048


def is_torn(name: str, file: IO[bytes]) -> bool:
    """Whether the file is surely unfinished: it begins as a model's format does, and does not end as that must."""
    base = posixpath.basename(name)
    if base.endswith(".bkp"):
        base = base[: -len(".bkp")]
    is_model = base.endswith((*MODEL_SUFFIXES, ".zip", ".safetensors"))
    if base != KERAS_EPOCH and not is_model and not base.endswith(_MAYBE_MODELS):
        return False
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(64)
    if base == KERAS_EPOCH:
        return not head or (size == len(head) and b"}" not in head)
    if head.startswith(_ZIP_START):
        file.seek(max(0, size - _ZIP_END_BYTES - _LONGEST_ZIP_COMMENT_BYTES))
        tail = file.read()
        return not 0 <= tail.rfind(_ZIP_END) <= len(tail) - _ZIP_END_BYTES
    if is_model and head.startswith(_HDF5_START):
        return _is_torn_hdf5(head, size, may_stay_open=not base.endswith(".weights.h5"))
    if base.endswith(".safetensors") and head[8:9] == b"{":
        return size < _safetensors_bytes(head, file)
    return is_model and not head


def _safetensors_bytes(head: bytes, file: IO[bytes]) -> int:
    """The size that its header gives it."""
    (header_bytes,) = struct.unpack_from("<Q", head)
    file.seek(8)
    ends = _TENSOR_END.findall(file.read(min(header_bytes, _LONGEST_HEADER_BYTES)))
    return int(8 + header_bytes + max(map(int, ends), default=0))


def _is_torn_hdf5(superblock: bytes, size: int, may_stay_open: bool) -> bool:
    """A file of results may be flushed and never closed, and can be read. Keras closes its weights when all are in."""
    try:
        version = superblock[8]
        address_bytes_at, flags_at, end_at = (13, 20, 40 + 4 * version) if version < 2 else (9, 11, 28)
        if superblock[address_bytes_at] != 8:
            return False
        is_open, (end,) = superblock[flags_at] & 1, struct.unpack_from("<Q", superblock, end_at)
    except (IndexError, struct.error):
        return True
    return size < end or bool(is_open and (end <= _UNFLUSHED_HDF5_BYTES or not may_stay_open))


def open_for_writing() -> set[tuple[int, int]]:
    """The device and inode of each file that a process has open for writing, as far as /proc shows."""
    import glob

    found = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            # The link's own mode is the one that the file was opened with.
            if os.lstat(link).st_mode & stat.S_IWUSR:
                file = os.stat(link)
                found.add((file.st_dev, file.st_ino))
    return found
