"""Prints which Python and TensorFlow a task would get, and a checksum of its script. It imports none of them."""

from __future__ import annotations

import os
import re
import sys
import zlib

_DISTRIBUTION = re.compile(r"(?:tensorflow|tf_nightly)(?:_cpu|_gpu|_macos|_rocm|_intel|_aarch64)?-(.+)\.dist-info")


def tensorflow_version() -> str | None:
    """Empty if there is no TensorFlow, and None if there is one that does not say its version."""
    for folder in filter(os.path.isdir, sys.path):
        if os.path.isdir(os.path.join(folder, "tensorflow")):
            matches = filter(None, map(_DISTRIBUTION.fullmatch, sorted(os.listdir(folder))))
            return next((match.group(1).partition("+")[0] for match in matches), None)
    return ""


def checksum(kind: str, target: str) -> str | None:
    paths = [target]
    if kind == "module":
        stems = [os.path.join(folder, *target.split(".")) for folder in (os.curdir, *sys.path)]
        paths = [stem + ending for stem in stems for ending in ("/__main__.py", ".py")]
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            return f"{zlib.crc32(file.read()):08x}"
    return None


def main() -> None:
    found = {
        "Python": "{}.{}".format(*sys.version_info),
        "TensorFlow": tensorflow_version(),
        "script": checksum(*sys.argv[1:]),
    }
    for part, value in found.items():
        if value is not None:
            print(f"tfrun-build {part}={value}")


if __name__ == "__main__":
    main()
