"""Installing --pip and -r into a folder, with uv."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from tfrun.core.errors import BadInput
from tfrun.packing.environments.interpreters import Interpreter
from tfrun.packing.environments.tree import Tree, file_at, walk
from tfrun.packing.pip_paths import lines_of
from tfrun.packing.progress import activity
from tfrun.packing.project import check_size, list_project

_NESTED = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S.*)")
_PATH = re.compile(r"(?:(?:-e|--editable|-f|--find-links)[ =]*|[\w.\[\],-]+ *@ *)?(?:file:(?://)?)?([^\[;]+)")
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")
_PIP_SETTINGS = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
_INDEX_SETTINGS = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER")
# The oldest that today's TensorFlow has wheels for.
_GLIBC = "manylinux_2_28"
_MAX_PROJECT_BYTES = 2**30
_LINES_QUOTED = 15


def sources(pip: Sequence[str], files: Sequence[str]) -> list[object]:
    """All that decides what gets installed, but for the index's own state. Raises BadInput."""
    from packaging.requirements import InvalidRequirement, Requirement

    environ = _environ()
    found: list[object] = [[environ.get(name) for name in (*_INDEX_SETTINGS, *_PIP_SETTINGS.values())]]
    for spec in pip:
        if not spec.strip() or spec.lstrip().startswith("-") or "\n" in spec:
            raise BadInput(f"--pip takes one package, not {_masked(spec)!r}. Put pip's options in a file for -r.")
        local = _local_files(spec, os.curdir)
        if not local and "://" not in spec:
            try:
                Requirement(spec)
            except InvalidRequirement as error:
                raise BadInput(
                    f"--pip {spec!r} is neither a requirement, like 'keras>=3', nor a path that exists."
                ) from error
        found += [spec, local]
    for path in files:
        found += _file_sources(path, "-r", ())
    return found


def _file_sources(path: str, origin: str, above: tuple[str, ...]) -> list[object]:
    if os.path.realpath(path) in above:
        raise BadInput(f"{origin}: {path} includes itself. Remove that line.")
    try:
        lines = lines_of(path)
    except BadInput as error:
        raise BadInput(f"{origin}: {error}") from error
    found: list[object] = [os.path.expandvars("\n".join(lines))]
    for number, line in enumerate(lines, 1):
        line = os.path.expandvars(re.sub(r"(^|\s)#.*", "", line).strip())
        if (nested := _NESTED.fullmatch(line)) and "://" not in line:
            inner = os.path.join(os.path.dirname(path), nested[1])
            found += _file_sources(inner, f"{path}:{number}", (*above, os.path.realpath(path)))
        elif line:
            found += [_local_files(line, os.curdir), _local_files(line, os.path.dirname(path))]
    return found


def _local_files(requirement: str, base: str) -> Tree:
    """The wheel, project or folder of wheels that a line names, if it names one."""
    found = _PATH.match(requirement)
    written = unquote(found[1].strip()) if found else ""
    path = os.path.abspath(os.path.join(base, os.path.expanduser(written)))
    if not written or "\0" in path:
        return {}
    if os.path.isfile(path) and ("/" in written or written.endswith((".whl", ".zip", ".tar.gz"))):
        return {path: file_at(path)}
    if not os.path.isdir(path) or not ("/" in written or written.startswith(".") or requirement.startswith("-")):
        return {}
    if requirement.startswith(("-f", "--find-links")):
        return walk(path, lambda name: "/" in name)
    files = list_project(path, ("/build/", "*.egg-info/"))
    check_size(files, path, _MAX_PROJECT_BYTES)
    return {source: file_at(source) for source in files.values()}


def install(python: Interpreter, folder: str, pip: Sequence[str], files: Sequence[str], dependencies: bool) -> None:
    """Blocks. Scripts land in `folder`/bin. Raises BadInput with uv's own explanation."""
    argv = [_uv(), "pip", "install", "--quiet", "--color=never", "--no-python-downloads", "--target", folder]
    argv += ["--python", python.runnable or sys.executable]
    if not python.is_local:
        argv += ["--python-version", python.version, "--python-platform", f"{python.machine}-{_GLIBC}"]
    if not dependencies:
        argv.append("--no-deps")
    if _has_local_project(pip, files):
        # uv would reuse its last build, unless pyproject.toml had changed.
        argv.append("--refresh")
    argv += [f"--requirement={os.path.abspath(path)}" for path in files]
    if pip:
        # On stdin, because a URL may hold a password.
        argv.append("--requirement=-")
    os.makedirs(folder, exist_ok=True)
    with activity("Installing packages"):
        result = subprocess.run(argv, input=os.fsencode("\n".join(pip)), capture_output=True, env=_environ())
    if result.returncode:
        said = _masked(os.fsdecode(result.stderr)).strip().splitlines()[-_LINES_QUOTED:]
        raise BadInput(
            f"the packages could not be installed for Python {python.version} on Linux {python.machine}. "
            "Nothing was submitted. uv said:\n" + "\n".join(f"  {line}" for line in said)
        )
    # An older uv does not know UV_NO_EDITABLE.
    for origin in Path(folder).glob("*.dist-info/direct_url.json"):
        if json.loads(origin.read_bytes()).get("dir_info", {}).get("editable"):
            raise BadInput(f"{origin.parent.stem} is asked for with -e, so its code would stay here. Remove the -e.")


def _has_local_project(pip: Sequence[str], files: Sequence[str]) -> bool:
    trees = (source for source in sources(pip, files) if isinstance(source, dict))
    return any(os.path.basename(path) in ("pyproject.toml", "setup.py") for tree in trees for path in tree)


def _environ() -> dict[str, str]:
    """uv does not read pip's settings, and a site's own index is often given only there."""
    from_pip = {uv: os.environ[pip] for pip, uv in _PIP_SETTINGS.items() if pip in os.environ}
    if "PIP_CERT" in os.environ:
        from_pip["SSL_CERT_FILE"] = os.environ["PIP_CERT"]
    return {**from_pip, **os.environ, "UV_NO_EDITABLE": "1"}


def _uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        if found := shutil.which("uv"):
            return found
        raise BadInput("building an environment needs uv. Install tfrun with its `yarn` extra.") from error


def _masked(text: str) -> str:
    return _CREDENTIALS.sub("****@", text)
