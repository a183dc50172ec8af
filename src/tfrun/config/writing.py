"""Settings as a job file, and plain data as YAML that every reader takes the same way."""

from __future__ import annotations

import io
import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from tfrun.config.job_file import FILE_VERSION
from tfrun.config.layers import Layer
from tfrun.config.options import JOB_OPTIONS
from tfrun.config.text_files import shown
from tfrun.core.job import COMMAND, SCRIPT

# kubectl reads YAML 1.1, in which more words are numbers and truths than in the 1.2 that ruamel writes.
_NOT_TEXT = re.compile(r"[yn=]|yes|no|on|off|[-+.0-9][-+.:_0-9a-fxo]*", re.IGNORECASE)
_OF_ROLES = ("cpus", "memory", "gpus", "env_file", "node_label", "environment", "pip", "requirements")


def job_document(settings: Layer) -> dict[str, Any]:
    """Paths are relative to the current folder."""
    document: dict[str, Any] = {"version": FILE_VERSION, **_program(settings)}
    for name, option in JOB_OPTIONS.items():
        is_default = name == "project" and settings.get(name) == os.getcwd()
        if name in settings and option.in_files and name != "args" and not is_default and settings[name] != {}:
            document[name] = _WRITERS.get(name, _plain)(settings[name])
    document["roles"] = {}
    for role, own in settings["roles"].items():
        amounts = {name: _WRITERS.get(name, _plain)(own[name]) for name in _OF_ROLES if name in own}
        env = {"env": own["env"]} if own.get("env") else {}
        document["roles"][role] = {"count": own["count"], **amounts, **_program(own), **env}
    return document


def as_yaml(documents: list[Any]) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    def prepared(value: Any) -> Any:
        if isinstance(value, dict):
            return {prepared(key): prepared(item) for key, item in value.items()}
        if isinstance(value, list):
            return [prepared(item) for item in value]
        if isinstance(value, str):
            return DoubleQuotedScalarString(value) if _NOT_TEXT.fullmatch(value) else str(value)
        return value

    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = 2**20
    yaml.dump_all(map(prepared, documents), text)
    return text.getvalue()


def _program(holder: Layer) -> dict[str, Any]:
    program, args = holder.get("program"), list(holder.get("args", ()))
    if program is None:
        return {"args": args} if "args" in holder else {}
    if program["kind"] == COMMAND:
        named: Any = [program["target"], *program["args"]]
    else:
        named = shown(program["target"]) if program["kind"] == SCRIPT else program["target"]
    return {program["kind"]: named, **({"args": args} if args else {})}


def _plain(value: Any) -> Any:
    if value is None:
        return "none"  # a time limit that was lifted
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _size(count: int) -> str:
    units = (("Gi", 2**30), ("Mi", 2**20), ("G", 10**9), ("M", 10**6), ("Ki", 2**10))
    exact = (f"{count // factor}{unit}" for unit, factor in units if count % factor == 0)
    return next(exact, f"{count // 1000}.{count % 1000:03}k")


def _toleration(each: dict[str, str]) -> str:
    return each["key"] + "".join(mark + each[key] for mark, key in (("=", "value"), (":", "effect")) if key in each)


_WRITERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("memory", "disk", "max_project_size", "max_output_size", "master_memory"), _size),
    **dict.fromkeys(("project", "pod_file"), shown),
    **dict.fromkeys(("requirements", "include", "env_file"), lambda paths: list(map(shown, paths))),
    "mount": lambda mounts: [f"pvc:{each['claim']}:{each['path']}{':ro' * each['read_only']}" for each in mounts],
    "secret": lambda secrets: [":".join(filter(None, [each["name"], each["path"]])) for each in secrets],
    "sbatch": lambda options: list(map(shlex.join, options)),
    "toleration": lambda tolerations: list(map(_toleration, tolerations)),
}
