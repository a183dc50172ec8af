"""The packages in folders like site-packages, laid out as one."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable

from tfrun.packing.environments.tree import Content, File, Tree, file_at, read, under, walk

_LEFT_OUT = re.compile(r"\.lock|__editable__[^/]*\.py|[^/]*\.egg-link|_virtualenv\.(py|pth)|[^/]*-info/uv_cache\.json")
_METADATA = re.compile(r"([^/-]+)-([^/-]+?)(-py[^/]*)?\.(dist|egg)-info")
_KNOWN_HOOKS = ("__editable__", "_editable_impl_")
_OUTSIDE_SITE = re.compile(r"(?:\.\./)+(bin/(?!python[\d.]*$)[^/]+|(?:share|etc)/(?!man/).+)")


def merge(sites: Iterable[str]) -> Tree:
    """As on sys.path, an earlier package hides a later one, and namespace packages add up."""
    merged: Tree = {}
    for site in sites:
        tree = walk(site, _LEFT_OUT.fullmatch)
        if merged:
            taken = {name.removesuffix("__init__.py") for name in merged if name.endswith("/__init__.py")}
            taken.update(name.removesuffix(".py") + "/" for name in merged if name.endswith(".py") and "/" not in name)
            known = versions(merged)
            tree = {name: entry for name, entry in tree.items() if not _is_hidden(name, taken, known)}
        merged = tree | merged
    return merged


def _is_hidden(name: str, taken: set[str], known: dict[str, str]) -> bool:
    if found := _METADATA.fullmatch(name.partition("/")[0]):
        return _normal(found[1]) in known
    return any(name[: slash.end()] in taken for slash in re.finditer("/", name))


def versions(site: Tree) -> dict[str, str]:
    tops = sorted({name.partition("/")[0] for name in site})
    return {_normal(found[1]): found[2] for found in map(_METADATA.fullmatch, tops) if found}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def lay_out(site: Tree, folder: str, notes: list[str]) -> Tree:
    """Put the packages in `folder`, with their scripts and data beside it and nothing that points at this machine."""
    tree = under(folder, site)
    for name, entry in site.items():
        if name.endswith(".dist-info/RECORD") and name.count("/") == 1 and isinstance(entry, File):
            origin = os.path.dirname(os.path.dirname(entry.path))
            for row in csv.reader(line for line in os.fsdecode(read(entry)).splitlines() if "../" in line[:4]):
                path = os.path.join(origin, row[0])
                if (found := _OUTSIDE_SITE.fullmatch(row[0])) and os.path.isfile(path):
                    tree[found[1]] = file_at(path)
        elif name.endswith(".pth") and "/" not in name:
            lines = read(entry).splitlines(keepends=True)
            if "editable" in name:
                del tree[f"{folder}/{name}"]
                if not name.startswith(_KNOWN_HOOKS) and any(line.startswith(b"import") for line in lines):
                    notes.append(f"the editable install behind {name} is not shipped. Install it without -e.")
            else:
                tree[f"{folder}/{name}"] = Content(b"".join(x for x in lines if not x.startswith((b"/", b"../"))))
    return tree
