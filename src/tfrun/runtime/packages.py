"""Extra packages for the tasks, in a small environment laid over their Python's own.

pip sees what that Python already has, so it adds only what is missing and never changes the original.
"""

from __future__ import annotations

import glob
import json
import os
import subprocess
from pathlib import Path
from typing import Mapping

from tfrun.runtime import uv
from tfrun.runtime.agent.site import StartError

_DESCRIBE = "import json, sys; print(json.dumps([p for p in sys.path if p.endswith('-packages')]))"
_OWN_SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
DONE_MARK = "installed"


def overlay_python(folder: str) -> str:
    return os.path.join(folder, "bin", "python")


def is_installed(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, DONE_MARK))


def library_variables(folder: str, env: Mapping[str, str]) -> dict[str, str]:
    """What lets a framework find NVIDIA's wheels in `folder`. By itself it looks only beside its own package."""
    found = sorted(glob.glob(os.path.join(glob.escape(folder), "lib/python*/site-packages/nvidia/*/lib")))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*found, env.get("LD_LIBRARY_PATH")]))} if found else {}


def is_self_contained(folder: str) -> bool:
    """An editable package also has files in the project, which its build wrote there."""
    site = os.path.join(glob.escape(folder), "lib/python*/site-packages")
    editable = (json.loads(Path(path).read_bytes()) for path in glob.glob(f"{site}/*.dist-info/direct_url.json"))
    return not (any(each.get("dir_info", {}).get("editable") for each in editable) or glob.glob(f"{site}/*.egg-link"))


def install(
    python: str, folder: str, pip_arguments: list[str], cwd: str | None = None, may_use_uv: bool = False
) -> None:
    """Make the environment in `folder`. Blocks, and raises StartError with the end of pip's output."""
    base_sites = json.loads(_run([python, "-c", _DESCRIBE], "run Python").splitlines()[-1])
    _run([python, "-m", "venv", "--clear", "--without-pip", folder], "make an environment")
    overlay = overlay_python(folder)
    own_site = _run([overlay, "-c", _OWN_SITE], "make an environment").splitlines()[-1]
    with open(os.path.join(own_site, "tfrun-base.pth"), "w") as file:
        file.writelines(f"import site; site.addsitedir({path!r})\n" for path in base_sites)
    # Where uv fails, pip may not, and has the last word.
    if not (may_use_uv and uv.install(overlay, own_site, base_sites, pip_arguments, cwd)):
        if subprocess.run([overlay, "-c", "import pip"], capture_output=True).returncode:
            _run([overlay, "-m", "ensurepip"], "find pip")
        quietly = ["--disable-pip-version-check", "--no-input", "--progress-bar=off"]
        _run([overlay, "-m", "pip", "install", *quietly, *pip_arguments], "install the packages", cwd)
    with open(os.path.join(folder, DONE_MARK), "w"):
        pass


def _run(argv: list[str], purpose: str, cwd: str | None = None) -> str:
    try:
        result = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise StartError(f"could not {purpose}: {error}") from error
    output = result.stdout.decode(errors="replace")
    if result.returncode:
        lines = (output + result.stderr.decode(errors="replace")).strip().splitlines()
        errors = [line for line in lines if line.lower().startswith("error")] or lines or ["no output"]
        raise StartError(f"could not {purpose}: {errors[-1]}", "\n".join(lines[-15:]))
    return output
