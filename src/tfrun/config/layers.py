"""Settings come in layers (tfrun.yaml, a profile, a job file, flags), each read alike and laid over the last.

A layer is plain data. Counts and resources are filed under `roles`, and what to run under `program`, so
that a flag overrides a file whichever way the file said it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrun.config.env_file import read_env_file
from tfrun.config.options import JOB_OPTIONS, ROLE_OPTIONS, Option, Role, flag_of, given
from tfrun.config.text_files import shown
from tfrun.config.values import BadValue, did_you_mean, role_name
from tfrun.config.yaml_text import is_null
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND, MODULE, SCRIPT
from tfrun.frameworks.tensorflow.cluster import CHIEF, EVALUATOR, MASTER, PS, SINGLE_ROLES

Layer = dict[str, Any]
# Not a mapping, because `-e` and `--env-file` take effect in the order in which they were typed.
Pairs = list[tuple[str, Any]]

_COUNTS = {"workers": WORKER, "ps": PS, "chief": CHIEF, "evaluator": EVALUATOR}
_PER_ROLE = ("cpus", "memory", "gpus", "node_label", "environment")
_PROGRAMS = (SCRIPT, MODULE, COMMAND)
SET_BY_TFRUN = (
    "TF_CONFIG",
    "TFRUN_JOB",
    "TFRUN_TASK",
    "TFRUN_ATTEMPT",
    "TFRUN_OUTPUT_DIR",
    "TFRUN_INPUT_DIR",
)


@dataclass
class Source:
    """Where a layer comes from, for relative paths and for messages. Problems gather here."""

    base: str
    file: str | None = None
    as_flags: bool = False
    problems: list[str] = field(default_factory=list)

    def complain(self, key: object, message: str, line: int | None = None) -> None:
        if self.file:
            line = line or getattr(key, "line", None)
            self.problems.append(f"{self.file}:{line}: {key}: {message}" if line else f"{self.file}: {key}: {message}")
        else:
            is_flag = self.as_flags and key not in (SCRIPT, COMMAND)
            self.problems.append(f"{flag_of(str(key)) if is_flag else key}: {message}")

    def raise_problems(self) -> None:
        if self.problems:
            raise BadInput(*self.problems)


def read_layer(pairs: Pairs, source: Source) -> Layer:
    """Read one layer. What is wrong in it is added to the source's problems."""
    keys = {_spelled(key): key for key, _ in pairs}
    layer = _read_options([pair for pair in pairs if _spelled(pair[0]) != "roles"], JOB_OPTIONS, source)
    roles: dict[str, Layer] = {}
    for name, role in _COUNTS.items():
        if name in layer:
            roles[role] = {"count": int(layer.pop(name))}
    for name in _PER_ROLE:
        for role, value in layer.pop(name, {}).items():
            roles.setdefault(role, {})[name] = value
    for key, value in pairs:
        if _spelled(key) == "roles" and not is_null(value):
            for role, own in _read_roles(key, value, source).items():
                short = next((name for name, named in _COUNTS.items() if named == role), "")
                if own.get("count", -1) not in (-1, roles.get(role, {}).get("count", own.get("count"))):
                    source.complain(keys[short], f"roles.{role}.count gives another number. Keep one of them.")
                roles[role] = {"listed": True, **roles.get(role, {}), **own}
    return {**layer, "roles": roles}


def job_and_roles(settings: Layer) -> list[Layer]:
    """The job's own settings, and then each role's."""
    return [settings, *settings["roles"].values()]


def lay_over(below: Layer, above: Layer) -> Layer:
    """Mappings are merged key by key. Anything else, lists too, is replaced."""
    below = _with_master_as_chief(below, above)
    merged = _merge(below, above)
    roles = {}
    for role in {**below.get("roles", {}), **above.get("roles", {})}:
        own = dict(below.get("roles", {}).get(role, {}))
        own["env"] = {name: value for name, value in own.get("env", {}).items() if name not in above.get("env", {})}
        roles[role] = _merge(own, above.get("roles", {}).get(role, {}))
    return {**merged, "roles": roles}


def _with_master_as_chief(below: Layer, above: Layer) -> Layer:
    """A job has a chief or a master, so a layer that asks for a chief renames the master of those below it."""
    roles, asked = below.get("roles", {}), above.get("roles", {})
    if not (_has(asked, CHIEF) and _has(roles, MASTER)) or _has(roles, CHIEF) or _has(asked, MASTER):
        return below
    return {**below, "roles": {**roles, CHIEF: roles[MASTER], MASTER: {"count": 0}}}


def _has(roles: Mapping[str, Layer], role: str) -> bool:
    own = roles.get(role, {})
    return bool(own.get("count", own.get("listed")))


def _merge(below: Layer, above: Layer) -> Layer:
    merged = dict(below)
    if "program" in above:
        merged.pop("args", None)
    for name, value in above.items():
        both = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = {**merged[name], **value} if both else value
    return merged


def _read_roles(key: str, roles: Any, source: Source) -> dict[str, Layer]:
    if not isinstance(roles, Mapping):
        source.complain(key, "expected a mapping of roles, such as `worker: {count: 4}`.")
        return {}
    layers = {}
    for role, settings in roles.items():
        if isinstance(settings, Role):
            settings = given(settings)
        elif settings is None or is_null(settings):
            settings = {}
        elif not isinstance(settings, Mapping):
            settings = {"count": settings}
        try:
            name = role_name(role)
            if name in layers:
                raise BadValue(f"{role} is given twice, in different letter cases. Keep one.", role)
            own = layers[name] = _read_options(list(settings.items()), ROLE_OPTIONS, source)
            if source.file and name in SINGLE_ROLES and own.get("count", 1) > 1:
                said = f"TensorFlow allows one {name}, and the job has {own['count']}. Set its count to 1."
                source.complain(role, said, getattr(settings["count"], "line", None))
        except BadValue as error:
            source.complain(key, str(error), error.line)
    return layers


def _read_options(pairs: Pairs, options: Mapping[str, Option], source: Source) -> Layer:
    layer: Layer = {}
    keys: dict[str, Any] = {}
    known = [name for name, option in options.items() if option.in_files or not source.file]
    if not source.as_flags:
        pairs = sorted(pairs, key=lambda pair: _spelled(pair[0]) == "env")
    for key, value in pairs:
        name = _spelled(key)
        if name not in known:
            nested = ["roles"] if options is JOB_OPTIONS else []
            hint = did_you_mean(name, known + nested, f"The keys here are {', '.join(known + nested)}.")
            source.complain(key, f"no such key. {hint}")
        elif name in keys and not source.as_flags:
            source.complain(key, f"it is also given as {keys[name]}{_on_line(keys[name])}. Keep one.")
        elif not is_null(value):
            keys[name] = key
            try:
                _store(layer, name, options[name].kind.read(value, source.base))
            except BadValue as error:
                source.complain(key, str(error), error.line)
            except BadInput as error:
                source.problems.extend(error.problems)
    _gather_program(layer, keys, source)
    return layer


def _store(layer: Layer, name: str, value: Any) -> None:
    if name == "env_file":
        for path in value:
            _store(layer, "env", read_env_file(path))
            # A mapping, so that layers add up. These files are never sent with the project.
            layer.setdefault("env_files", {})[path] = True
    elif name == "env":
        taken = [variable for variable in SET_BY_TFRUN if variable in value]
        if taken:
            raise BadValue(f"tfrun sets {taken[0]} for each task itself. Remove it.")
        layer.setdefault("env", {}).update(value)
    else:
        layer[name] = value


def _gather_program(layer: Layer, keys: Mapping[str, Any], source: Source) -> None:
    kinds = [kind for kind in _PROGRAMS if kind in layer]
    if len(kinds) > 1:
        source.complain(keys[kinds[1]], f"there is a {kinds[0]} too{_on_line(keys[kinds[0]])}. Keep one of them.")
    for kind in kinds:
        words = layer.pop(kind) if kind == COMMAND else [layer.pop(kind)]
        if not words or not words[0]:
            source.complain(keys[kind], "it is empty. Name a program to run.")
        else:
            key = keys[kind]
            place = f"{source.file}:{key.line}" if source.file and hasattr(key, "line") else ""
            typed = shown(words[0]) if kind == SCRIPT else words[0]
            layer["program"] = {"kind": kind, "target": words[0], "args": words[1:], "place": place, "shown": typed}


def _spelled(key: object) -> str:
    return str(key).replace("-", "_")


def _on_line(key: object) -> str:
    return f", on line {key.line}" if hasattr(key, "line") else ""
