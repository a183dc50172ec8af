"""The operator's image, made by following the Dockerfile with no Docker.

The cluster's Python image stands in for FROM, with the operator's dependencies laid over it, as no index is in reach.
COPY and RUN are carried out in a pod, and what they add to it becomes the top layer.
"""

import fcntl
import hashlib
import json
import re
import shlex
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.clusters.k8s_cluster import Cluster, images, layers
from tests.clusters.k8s_cluster.layout import BUILD_WHEELS, REPO, STATE

_BASE = "tfrun.test/operator-base:1"
_BASE_LAYERS = ["shell", "python", "operator-dependencies"]
_FOLDER = STATE / "operator-image"


def operator_image() -> str:
    """Build it, unless the cluster has one of these sources, and return its name."""
    steps = _steps()
    tag = _digest(steps)
    name, built = f"tfrun.test/tfrun:{tag}", _FOLDER / tag
    _FOLDER.mkdir(exist_ok=True)
    with (_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            _add_base(steps)
            given = dict(steps)
            settings = {"User": given["USER"], "Entrypoint": json.loads(given["ENTRYPOINT"])}
            settings = {**images.SHELL, **settings, "Cmd": json.loads(given["CMD"])}
            images.add([name], [*_BASE_LAYERS, _top_layer(steps, tag)], settings)
            built.touch()
    return name


def _steps() -> list[tuple[str, str]]:
    steps = re.findall(r"^([A-Z]+) (.*)$", (REPO / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    known = {"ARG", "FROM", "COPY", "RUN", "USER", "EXPOSE", "ENTRYPOINT", "CMD"}
    assert {word for word, _ in steps} <= known, "the Dockerfile has a kind of step that is not followed here"
    return steps


def _digest(steps: list[tuple[str, str]]) -> str:
    digest = hashlib.sha256(repr(steps).encode())
    for source in (source for word, rest in steps if word == "COPY" for source in rest.split()[:-1]):
        for path in [REPO / source, *sorted((REPO / source).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _add_base(steps: list[tuple[str, str]]) -> None:
    folder = _FOLDER / "dependencies"
    if folder.exists():
        return
    (extra,) = re.findall(r"\[(\w+)\]", dict(steps)["RUN"])
    required = map(Requirement, metadata.requires("tfrun"))
    names = [each.name for each in required if not each.marker or each.marker.evaluate({"extra": extra})]
    layers.link_packages(folder, names)
    for path in (folder, *folder.rglob("*/")):
        if path.is_dir():
            path.chmod(0o755)
    images.add([_BASE], _BASE_LAYERS, images.SHELL)
    images.mount(_BASE_LAYERS[-1], folder)


def _top_layer(steps: list[tuple[str, str]], tag: str) -> bytes:
    script = ["set -e", "find /usr | sort > /tmp/before"]
    for word, rest in steps:
        if word == "COPY":
            *sources, target = rest.split()
            paths = [f"/context/{source}{'/.' if (REPO / source).is_dir() else ''}" for source in sources]
            script += [shlex.join(["mkdir", "-p", target]), shlex.join(["cp", "-r", *paths, target])]
        elif word == "RUN":
            script.append(rest)
    script.append("find /usr | sort | comm -13 /tmp/before - | tar -cf /out/layer.tar --no-recursion -T -")
    folders: dict[str, Path] = {"context": REPO, "wheels": BUILD_WHEELS, "out": _FOLDER}
    container = {
        "name": "build",
        "image": _BASE,
        "command": ["sh", "-c", "\n".join(script)],
        "env": [{"name": "PIP_NO_INDEX", "value": "1"}, {"name": "PIP_FIND_LINKS", "value": "/wheels"}],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}", "readOnly": name != "out"} for name in folders],
    }
    volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
    spec = {"restartPolicy": "Never", "containers": [container], "volumes": volumes}
    cluster = Cluster.current()
    try:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"build-{tag}"}, "spec": spec}
        cluster.run_pod("default", pod, timeout_s=240)
    finally:
        cluster.kubectl("delete", "pod", f"build-{tag}", "-n", "default", "--wait=false", "--ignore-not-found")
    return (_FOLDER / "layer.tar").read_bytes()
