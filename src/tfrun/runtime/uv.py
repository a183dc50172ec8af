"""Installing with uv what pip would install: from the same index, and only what the base Python lacks."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess

# pip's settings that uv has a flag for. With any other, such as a certificate or a constraint, pip is used.
_FLAGS = ("index-url", "extra-index-url", "find-links", "trusted-host")
_HARMLESS = (
    "disable-pip-version-check",
    "no-cache-dir",
    "cache-dir",
    "root-user-action",
    "break-system-packages",
    "config-file",
)
_SETTING = re.compile(r"(?::env:|global|install)\.([\w-]+)='(.*)'")


def install(python: str, site: str, base_sites: list[str], pip_arguments: list[str], cwd: str | None) -> bool:
    """Return False if there is no uv, it cannot stand in for pip, or it fails. `site` is that of `python`."""
    program = shutil.which("uv")
    flags = _pip_settings(python, pip_arguments) if program else None
    if program is None or flags is None:
        return False
    # As pip does, take the best version of all the indexes.
    command = [program, "pip", "install", "--python", python, "--no-config", "--index-strategy=unsafe-best-match"]
    stubs = _add_stubs(site, base_sites)
    try:
        argv = [*command, "--link-mode=copy", "--compile-bytecode", *flags, *pip_arguments]
        return subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    finally:
        for stub in stubs:
            if os.path.exists(os.path.join(stub, "STUB")):
                shutil.rmtree(stub)


def _pip_settings(python: str, pip_arguments: list[str]) -> list[str] | None:
    """uv reads neither pip.conf nor PIP_INDEX_URL, and would look for a private package on PyPI."""
    listed = subprocess.run([python, "-m", "pip", "config", "list"], capture_output=True, text=True)
    if listed.returncode:
        return None if any(name.startswith("PIP_") for name in os.environ) else []
    flags: dict[str, str] = {}
    for line in listed.stdout.splitlines():
        found = _SETTING.fullmatch(line)
        if not found or found[1] not in (*_FLAGS, *_HARMLESS):
            return None
        # It lists the variables first, which win.
        flags.setdefault(found[1], found[2].replace("\\n", " "))
    if "--index-url" in pip_arguments:
        flags.pop("index-url", None)
    return [f"--{name}={value}" for name in _FLAGS for value in flags.get(name, "").split()]


def _add_stubs(site: str, base_sites: list[str]) -> list[str]:
    """uv sees only an environment's own packages, so each of the base's gets metadata there, and no files."""
    stubs: dict[str, str] = {}
    for base in map(glob.escape, base_sites):
        for path in [*glob.glob(f"{base}/*.dist-info/METADATA"), *glob.glob(f"{base}/*-*.egg-info/PKG-INFO")]:
            name, version = os.path.splitext(os.path.basename(os.path.dirname(path)))[0].split("-")[:2]
            stub = os.path.join(site, f"{name}-{version}.dist-info")
            if stubs.setdefault(name.lower().replace(".", "_"), stub) == stub:
                os.makedirs(stub, exist_ok=True)
                shutil.copyfile(path, os.path.join(stub, "METADATA"))
                with open(os.path.join(stub, "STUB"), "w"), open(os.path.join(stub, "RECORD"), "w") as record:
                    record.writelines(f"{os.path.basename(stub)}/{each},,\n" for each in ("METADATA", "STUB", "RECORD"))
    return list(stubs.values())
