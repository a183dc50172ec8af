"""A script for the Python that bytecode is wanted for, 3.8 or later.

It reads a JSON list of sources. For each it prints, in JSON, the path of a valid .pyc, or null if it does not compile.
"""

from __future__ import annotations

import hashlib
import json
import marshal
import os
import struct
import sys
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash


def installed_bytecode(path: str) -> str | None:
    cached = cache_from_source(path)
    try:
        with open(cached, "rb") as file:
            header = file.read(16)
    except OSError:
        return None
    if header[4:8] == bytes(4):
        status = os.stat(path)
        expected = struct.pack("<II", int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
    else:
        with open(path, "rb") as file:
            expected = source_hash(file.read())
    return cached if header[:4] == MAGIC_NUMBER and header[8:] == expected else None


def compiled(path: str, store: str) -> str | None:
    with open(path, "rb") as file:
        source = file.read()
    cached = os.path.join(store, hashlib.sha256(MAGIC_NUMBER + source).hexdigest()[:32])
    if os.path.exists(cached):
        os.utime(cached)
        return cached
    try:
        # An import puts the real file name in.
        code = compile(source, "<packed>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    partial = f"{cached}.{os.getpid()}"
    with open(partial, "wb") as out:
        out.write(MAGIC_NUMBER + bytes(12) + marshal.dumps(code))
    os.replace(partial, cached)
    return cached


if __name__ == "__main__":
    for source_path in json.load(sys.stdin):
        print(json.dumps(installed_bytecode(source_path) or compiled(source_path, sys.argv[1])), flush=True)
