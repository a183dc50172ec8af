"""What needs a network, and so is done on the login node: pulling the image and installing packages."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from typing import Any, Iterator

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.agent import base_python, linked
from tfrun.backends.slurm.host.layout import CONTAINER_FILE, IMAGE_LINK
from tfrun.runtime import packages
from tfrun.runtime.agent.site import StartError
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import write_document

# The link to what pip reads: the files that `--pip` and `-r` name.
PIP_FILES_LINK = "pip-files"
ORDER_FILE = "preparation.json"


def main(step: str = "all") -> int:
    with open(ORDER_FILE) as file:
        order = json.load(file)
    try:
        if step == "all" and order["image"]:
            container = _container(order)
            modified_ns = os.stat(order["image"]).st_mtime_ns if os.path.isabs(order["image"]) else None
            write_document(CONTAINER_FILE, {**container, "modified_ns": modified_ns})
            if order["pip"] and not container["prefix"]:
                raise StartError("--pip and -r need Apptainer to reach into --image. Put the packages in the image.")
            if order["pip"]:
                env = {**os.environ, "TFRUN_OWN_PYTHON": ""}
                return subprocess.call([*container["prefix"], "sh", layout.START_SCRIPT, sys.argv[1], "pip"], env=env)
        elif order["pip"]:
            _install(order)
    except StartError as error:
        print(f"{error.last_lines}\ntfrun: {error}", file=sys.stderr)
        return 1
    return 0


def _container(order: dict[str, Any]) -> dict[str, list[str]]:
    image, mounts = order["image"], [path for path in order["mounts"] if os.path.exists(path)]
    if odd := [path for path in mounts if "," in path or ":" in path]:
        raise StartError(f"--image: {odd[0]} cannot be mounted, because of its comma or colon. Rename it.")
    is_file = os.path.isabs(image)
    if is_file and not os.path.exists(image):
        raise StartError(f"--image: there is no {image} on the cluster. Check the path.")
    address = image if "://" in image else f"docker://{image}"
    apptainer = None if image.endswith(".sqsh") else shutil.which("apptainer") or shutil.which("singularity")
    if apptainer:
        path = image if is_file else _pulled("image.sif", [apptainer, "pull", "{}", address])
        options = ["--bind", ",".join(mounts), "--pwd", os.getcwd(), *["--nv"] * order["gpus"]]
        return {"options": [], "prefix": [apptainer, "exec", *options, path]}
    if "--container-image" not in subprocess.getoutput("srun --help"):
        raise StartError("--image: this cluster has neither Apptainer nor Pyxis. Load one with --setup, or use --pip.")
    if not is_file:
        # Enroot puts a # after the name of a registry.
        registry, _, rest = address.partition("://")[2].partition("/")
        image = f"{registry}#{rest}" if rest and ("." in registry or ":" in registry) else address.partition("://")[2]
        if shutil.which("enroot"):
            image = _pulled("image.sqsh", ["enroot", "import", "-o", "{}", f"docker://{image}"])
    own = {"image": image, "mounts": ",".join(f"{path}:{path}" for path in mounts), "workdir": os.getcwd()}
    return {"options": [f"--container-{name}={value}" for name, value in own.items()], "prefix": []}


def _pulled(name: str, command: list[str]) -> str:
    folder = linked(IMAGE_LINK)
    path, partial = os.path.join(folder, name), os.path.abspath(name)
    with _locked(folder):
        if not os.path.exists(path):
            argv = [partial if word == "{}" else word for word in command]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                raise StartError(f"--image could not be pulled on the login node ({said}). Check its name.")
            os.rename(partial, path)
    return path


def _install(order: dict[str, Any]) -> None:
    files, python = linked(PIP_FILES_LINK), base_python(order["python"])
    # An environment is laid over one Python, which `--setup` or the PATH may change between jobs.
    identity = f"{python} {os.path.realpath(python)} {os.path.getmtime(python)}"
    folder = os.path.join(files, f"environment-{hashlib.sha256(identity.encode()).hexdigest()[:12]}")
    with _locked(files):
        if not packages.is_installed(folder):
            os.environ.update(order["pip_variables"])
            cwd = os.path.join(files, order["workdir"])
            os.makedirs(cwd, exist_ok=True)
            packages.install(python, folder, order["pip"], cwd)
    os.symlink(folder, os.path.join(layout.LINKS_DIR, layout.PACKAGES_LINK))


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    with open(os.path.join(folder, "lock"), "w") as lock:
        # Some shared file systems have no locks.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
