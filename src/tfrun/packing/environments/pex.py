"""A pex as plain installed packages. Left as it is, it would unpack itself again in every container."""

from __future__ import annotations

import json
import os
import re

from tfrun.core.errors import BadInput
from tfrun.packing.environments import unpack
from tfrun.packing.environments.interpreters import SHIP_ADVICE, Interpreter
from tfrun.packing.environments.tree import File, Tree, walk

_PEX_ITSELF = re.compile(r"\.bootstrap|\.deps|__pex__|__main__\.py|pex|PEX-INFO|PEX-LAYOUT")
_INSTALLED_DATA = re.compile(r"(?:\.prefix/|(?=bin/))(.*)")
_WHEEL_DATA = re.compile(r"[^/]+\.data/(\w+)/(.*)")


def contents(folder: str, shown: str, python: Interpreter, work: str) -> tuple[Tree, Tree]:
    """Of an unpacked pex: what belongs in site-packages, and what belongs at the environment's top."""
    site, top = walk(folder, _PEX_ITSELF.fullmatch), Tree()
    for wheel in _wheels(folder, shown, python):
        path = os.path.join(folder, ".deps", wheel)
        if os.path.isfile(path):
            zipped, path = path, os.path.join(work, "wheels", wheel)
            unpack.unpack(zipped, path, f"{wheel} in {shown}")
        for name, entry in walk(path, ".layout.json".__eq__).items():
            if found := _INSTALLED_DATA.fullmatch(name):
                top[found[1]] = entry
            elif not (found := _WHEEL_DATA.fullmatch(name)):
                site.setdefault(name, entry)
            elif found[1] in ("purelib", "platlib"):
                site.setdefault(found[2], entry)
            elif found[1] == "scripts" and isinstance(entry, File):
                top[f"bin/{found[2]}"] = entry._replace(executable=True)
    return site, {name: entry for name, entry in top.items() if name.startswith(("bin/", "share/", "etc/"))}


def _wheels(folder: str, shown: str, python: Interpreter) -> list[str]:
    """A pex for several platforms has several wheels of a package."""
    from packaging.utils import parse_wheel_filename

    chosen: dict[str, str | None] = {}
    try:
        with open(os.path.join(folder, "PEX-INFO"), "rb") as file:
            wheels = sorted(json.load(file)["distributions"])
        for wheel in wheels:
            if os.path.basename(wheel) != wheel or not os.path.exists(os.path.join(folder, ".deps", wheel)):
                raise ValueError(f"{wheel} is listed but not there")
            package, _, _, tags = parse_wheel_filename(wheel)
            fits = any(_fits(tag.interpreter, tag.abi, tag.platform, python) for tag in tags)
            chosen[package] = chosen.get(package) or (wheel if fits else None)
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"the PEX-INFO of {shown} cannot be used ({error}). Build the pex again.") from error
    if unfit := [wheel for wheel in wheels if not chosen[parse_wheel_filename(wheel)[0]]]:
        raise BadInput(
            f"{shown} holds {unfit[0]}, which is not for Python {python.version} on Linux {python.machine}. "
            f"Build the pex for that, or change the Python. {SHIP_ADVICE}"
        )
    return [wheel for wheel in chosen.values() if wheel]


def _fits(interpreter: str, abi: str, platform: str, python: Interpreter) -> bool:
    if platform != "any" and not (platform.startswith(("manylinux", "linux")) and platform.endswith(python.machine)):
        return False
    found = re.fullmatch(r"(py|cp)3(\d*)", interpreter)
    if not found:
        return False
    minor, wanted = int(python.version.partition(".")[2]), int(found[2] or 0)
    return wanted <= minor if found[1] == "py" or abi == "abi3" else wanted == minor
