"""The kinds of value that only Kubernetes options take."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from tfrun.config.values import ANY_TEXT, STRING, BadValue, Kind, pairs, text

OBJECT = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:{OBJECT}/)?{LABEL_VALUE}"
_KEY_RULE = "letters, digits, dots, dashes and underscores, after an optional prefix/"
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def _matched(pattern: str, value: Any, example: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text(value))
    if not match:
        raise BadValue(f"Kubernetes cannot use {text(value)!r}. Write it like {example}.", value)
    return match


def _mount_path(path: str, value: Any) -> str:
    path = posixpath.normpath(path)
    if path == "/" or f"{path}/".startswith("/tfrun/"):
        raise BadValue(f"{path} is needed by the pod itself. Mount it elsewhere, such as /data.", value)
    return path


def _object_name(value: Any, base: str) -> str:
    return _matched(OBJECT, value, "my-name, in lower case").group()


def _label_value(value: Any, base: str) -> str:
    return _matched(f"(?:{LABEL_VALUE})?", value, "team-a, in up to 63 letters, digits, dots and dashes").group()


def _mount(value: Any, base: str) -> dict[str, Any]:
    claim, path, mode = _matched(rf"pvc:({OBJECT}):(/[^:]*)(:ro|:rw)?", value, "pvc:NAME:/path[:ro]").groups()
    return {"claim": claim, "path": _mount_path(path, value), "read_only": mode == ":ro"}


def _secret(value: Any, base: str) -> dict[str, Any]:
    name, path = _matched(rf"({OBJECT})(?::(/[^:]*))?", value, "NAME, or NAME:/path for files").groups()
    return {"name": name, "path": path and _mount_path(path, value)}


def _toleration(value: Any, base: str) -> dict[str, str]:
    pattern = rf"({_LABEL_KEY})(?:=({LABEL_VALUE}))?(?::({'|'.join(_EFFECTS)}))?"
    key, wanted, effect = _matched(pattern, value, "KEY, KEY=VALUE or KEY=VALUE:NoSchedule").groups()
    matching = {"operator": "Equal", "value": wanted} if wanted else {"operator": "Exists"}
    return {"key": key, **matching, **({"effect": effect} if effect else {})}


def _port(value: Any, base: str) -> int:
    number = int(_matched(r"[0-9]{1,5}", value, "8080").group())
    if not 0 < number < 2**16:
        raise BadValue(f"{number} is not a port. Give one from 1 to 65535.", value)
    return number


PORT = Kind(_port, {"type": "integer", "minimum": 1, "maximum": 65535}, "PORT")
OBJECT_NAME = Kind(_object_name, STRING, "NAME")
MOUNT = Kind(_mount, STRING, "pvc:NAME:/path[:ro]")
SECRET = Kind(_secret, STRING, "NAME[:/path]")
TOLERATION = Kind(_toleration, STRING, "KEY[=VALUE][:EFFECT]")
LABELS = pairs(Kind(_label_value, STRING, "VALUE"), "K=V", _LABEL_KEY, _KEY_RULE)
ANNOTATIONS = pairs(ANY_TEXT, "K=V", _LABEL_KEY, _KEY_RULE)
