"""Putting one entry of `files` under its name, as YARN would: an archive is unpacked."""

from __future__ import annotations

import os
import shutil
import tarfile

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")


def archive_suffix(path: str) -> str:
    return next((suffix for suffix in _ARCHIVES if path.endswith(suffix)), "")


def place(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target) or os.curdir, exist_ok=True)
    if os.path.isdir(source) or not archive_suffix(source):
        os.symlink(source, target)
    elif source.endswith(".zip"):
        shutil.unpack_archive(source, target)
    else:
        with tarfile.open(source) as archive:
            # Pythons from before mid-2023 have no filters.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(target)
