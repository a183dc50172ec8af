"""Tiny environments and wheels, and running an archive as a node would."""

import os
import subprocess
import sys
import tempfile
import textwrap
import venv
import zipfile
from pathlib import Path
from unittest import mock

from tests.unit.files import write
from tfrun.packing.environments import PYTHON, Target, tarball, task_environment

VERSION = "{}.{}".format(*sys.version_info)
BASE_PYTHON = os.path.realpath(sys.executable)
SITE = f"lib/python{VERSION}/site-packages"


def make_venv(folder="venv"):
    """Returns a target that ships no interpreter, which is the quick kind to pack."""
    venv.create(folder, symlinks=True)
    return Target(os.path.abspath(f"{folder}/bin/python"), node_python=BASE_PYTHON)


def watch_packing():
    """A context manager whose mock counts the archives that are written."""
    return mock.patch.object(tarball, "write", wraps=tarball.write)


def is_reused(*args, **options):
    with watch_packing() as packing:
        task_environment(*args, **options)
    return not packing.called


def package_files(name, version, code="", tag="py3-none-any", requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
    return {
        f"{name}/__init__.py": f"{code}\ndef main():\n    print('{name} {version}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": f"../../../bin/{name},,\n",
    }


def install(name, version="1.0", code="", prefix="venv"):
    for path, content in package_files(name, version, code).items():
        write(f"{prefix}/{SITE}/{path}", content)
    os.chmod(write(f"{prefix}/bin/{name}", f"#!/nowhere/bin/python\nimport {name}\n{name}.main()\n"), 0o755)


def wheel(name, version="1.0", code="", tag="py3-none-any", requires=()):
    path = Path(f"wheels/{name}-{version}-{tag}.whl").absolute()
    path.parent.mkdir(exist_ok=True)
    files = package_files(name, version, code, tag, requires)
    files[f"{name}-{version}.dist-info/RECORD"] = "".join(f"{member},,\n" for member in files)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return str(path)


def unpacked(packed):
    """With the system's tar, as a NodeManager does it, and with new times on every file."""
    folder = tempfile.mkdtemp(prefix="a node's $folder ", dir=Path.cwd().parent)
    subprocess.run(["tar", "-xzmf", packed.path, "-C", folder], check=True)
    return Path(folder)


def run(*argv, **env):
    result = subprocess.run(argv, env={"PATH": "", **env}, cwd="/", capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def python(folder, code, **env):
    return run(folder / PYTHON, "-c", textwrap.dedent(code), **env)
