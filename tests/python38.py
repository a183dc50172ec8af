"""Finding a real Python 3.8, or fetching one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

OWN_COPY = Path(__file__).parents[1] / "build/python3.8"
_IF_38 = "import sys; sys.version_info[:2] == (3, 8) and print(sys.executable)"


def _candidates():
    yield shutil.which("python3.8")
    yield from Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.8*/bin/python")
    yield from OWN_COPY.glob("*/bin/python3.8")
    installers = (
        ["micromamba", "create", "-qy", "-p", OWN_COPY / "conda", "-c", "conda-forge", "python=3.8"],
        [Path(sys.executable).with_name("uv"), "python", "install", "--no-bin", "--install-dir", OWN_COPY, "3.8"],
    )
    for installer in installers:
        if shutil.which(installer[0]):
            subprocess.run(installer)
            yield from OWN_COPY.glob("*/bin/python3.8")


def python38():
    for candidate in filter(None, _candidates()):
        # A pyenv shim is on the PATH even when it would refuse to run.
        if found := subprocess.run([candidate, "-c", _IF_38], capture_output=True, text=True).stdout.strip():
            return found
    raise FileNotFoundError(
        "no Python 3.8 was found, and none could be fetched. Install one, and put python3.8 on the PATH."
    )
