"""TF-Spawner's files, read as that tool reads them, save for what made it crash or run nothing."""

from __future__ import annotations

import base64
import re
from typing import Any

from tfrun.backends.kubernetes.plain.bundle import MAX_DATA_BYTES
from tfrun.config.pod_file import read_pod_file, typed
from tfrun.config.text_files import read_bytes, read_text, shown
from tfrun.config.values import VARIABLE_NAME
from tfrun.config.yaml_text import read_documents
from tfrun.core.errors import BadInput
from tfrun.core.units import format_bytes
from tfrun.kube.client import Object

SCRIPT_KEY = "training-script.py"


def read_script(path: str) -> Object:
    """The fields of the ConfigMap that holds the script. The pod decides what runs it, so it is not compiled here."""
    content = read_bytes(path, MAX_DATA_BYTES)
    if len(content) > MAX_DATA_BYTES:
        raise BadInput(
            f"{shown(path)} is over the {format_bytes(MAX_DATA_BYTES)} that a ConfigMap holds. "
            "Run it with `tfrun -b k8s`, which sends a whole project."
        )
    try:
        return {"data": {SCRIPT_KEY: content.decode()}}
    except UnicodeDecodeError:
        return {"binaryData": {SCRIPT_KEY: base64.b64encode(content).decode()}}


def read_variables(path: str) -> dict[str, str]:
    """All after the first `=` is the value, with any quotes or `#` in it."""
    variables, problems = {}, []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if equals and re.fullmatch(VARIABLE_NAME, name):
            variables[name] = value
        else:
            # The line itself is not quoted, since it may hold a secret.
            problems.append(f"{shown(path)}:{number}: this is not NAME=value. Write it so, or start it with #.")
    if problems:
        raise BadInput(*problems)
    return variables


def read_command(path: str) -> list[str]:
    """The lines run in turn, up to the first that fails."""
    text = re.sub(r"(?m)^[ \t]*#.*\n?", "", read_text(path)).replace("\\\n", "")
    lines = [line for line in re.sub(r"(&&|\|)\s*\n", r"\1 ", text).split("\n") if line.strip()]
    if not lines:
        raise BadInput(f"{shown(path)} holds no command. It must start the script: python /script/{SCRIPT_KEY}")
    # On one line, a comment would take all the later commands with it, and `&&` cannot follow `;` or `&`.
    commands = (f"{{ {line}\n}}" if re.search(r"\s#|[;&]\s*$", line) else line for line in lines)
    return ["/bin/bash", "-c", "&& ".join(commands)]


def read_pod(path: str) -> Object:
    pod = read_pod_file(path)
    containers = pod["spec"].get("containers")
    if not containers or not containers[0].get("name"):
        raise BadInput(f"{shown(path)}: the pod needs a named container under `spec.containers`, to run the script in.")
    return pod


def read_service(path: str) -> Object:
    documents = [typed(document) for document in read_documents(path)]
    service = documents[0] if len(documents) == 1 else None
    ports = _field(_field(service, "spec"), "ports")
    mappings = (_field(service, "metadata"), _field(_field(service, "metadata"), "labels"))
    if (
        _field(service, "kind") != "Service"
        or not (isinstance(ports, list) and ports and isinstance(ports[0], dict))
        or not all(isinstance(each or {}, dict) for each in (*mappings, _field(_field(service, "spec"), "selector")))
    ):
        raise BadInput(
            f"{shown(path)}: expected one Service with a list under `spec.ports`. "
            "Fix it, or move it away to get the built-in one."
        )
    return {"metadata": _field(service, "metadata") or {}, "spec": _field(service, "spec")}


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None
