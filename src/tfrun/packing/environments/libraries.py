"""The shared libraries of this machine that an environment needs, and that a node may lack."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from tfrun.core.errors import BadInput
from tfrun.packing.environments.tree import File, Tree, file_at, read

CARRIED = "lib/carried"
# These must match the node's loader, compiler runtime or driver.
_NODES_OWN = re.compile(
    r"(ld-|lib(c|m|dl|rt|util|anl|mvec|pthread|resolv|stdc\+\+|gcc_s|cuda)\.so|libnsl\.so\.1|libnss_|libnvidia-)"
)
_RESOLVED = re.compile(r"^\s+([^\s/]+) => (/.*) \(0x", re.MULTILINE)
_BINARY = re.compile(r"\.so(\.\d+)*$|^bin/python[\d.]+$")
_FILES_PER_CALL = 200


def needed_by(tree: Tree) -> Tree:
    whole = _self_contained(tree)
    binaries = [
        entry.path
        for name, entry in tree.items()
        if isinstance(entry, File) and _BINARY.search(name) and name not in whole
    ]
    if not binaries:
        return {}
    ldd = shutil.which("ldd") or shutil.which("ldd", path=os.defpath)
    if ldd is None:
        raise BadInput("ldd is not installed, so the libraries that Python needs cannot be found. Use --ship-python.")
    packed = {entry.inode for name, entry in tree.items() if isinstance(entry, File) and _BINARY.search(name)}
    libraries: Tree = {}
    for first in range(0, len(binaries), _FILES_PER_CALL):
        listing = subprocess.run([ldd, *binaries[first : first + _FILES_PER_CALL]], capture_output=True).stdout
        for soname, path in _RESOLVED.findall(os.fsdecode(listing)):
            if not _NODES_OWN.match(soname) and (library := file_at(path)).inode not in packed:
                libraries.setdefault(f"{CARRIED}/{soname}", library)
    return libraries


def _self_contained(tree: Tree) -> set[str]:
    """The files of manylinux wheels, which bring all that they need."""
    names: set[str] = set()
    for name, entry in tree.items():
        if name.endswith(".dist-info/WHEEL") and b"manylinux" in read(entry):
            site = name.rsplit("/", 2)[0]
            if record := tree.get(name.removesuffix("WHEEL") + "RECORD"):
                names.update(f"{site}/{line.partition(',')[0]}" for line in os.fsdecode(read(record)).splitlines())
    return names
