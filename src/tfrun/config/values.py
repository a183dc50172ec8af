"""The kinds of value that an option takes: how each is read, and how JSON Schema describes it.

A value comes as text from a flag or a file, or as any object from Python. Readers return plain data.
"""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tfrun.core.cluster import TENSORBOARD
from tfrun.frameworks.tensorflow.cluster import TENSORFLOW_ROLES, TRAINERS

_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
URL = r"[a-z][a-z0-9+]*://"

STRING: dict[str, Any] = {"type": "string"}
_SCALAR: dict[str, Any] = {"type": ["string", "number", "boolean"]}


class BadValue(ValueError):
    """What is wrong with a value and how to fix it. Whoever catches it adds the place."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.line: int | None = getattr(value, "line", None)


@dataclass(frozen=True)
class Kind:
    # Takes the value, and the folder that relative paths start from.
    read: Callable[[Any, str], Any]
    schema: Mapping[str, Any]
    metavar: str
    repeatable: bool = False


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)), None)


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    close = closest(word, known, cutoff)
    return f"Did you mean {close}?" if close else otherwise


def text(value: Any, base: str = "") -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | numbers.Real):
        shape = "a mapping" if isinstance(value, Mapping) else "a list" if isinstance(value, list) else repr(value)
        raise BadValue(f"expected one value, but found {shape}. If it is meant as text, put it in quotes.", value)
    if "\0" in str(value):
        raise BadValue("it holds a NUL character, which no process can be given. Remove it.", value)
    return str(value)


def _filled(value: Any, base: str = "") -> str:
    if not text(value).strip():
        raise BadValue("it is empty. Give a value, or leave it out.", value)
    return text(value)


def _path(value: Any, base: str) -> str:
    return os.path.abspath(os.path.join(base, os.path.expanduser(_filled(value))))


def _path_or_url(value: Any, base: str) -> str:
    location = _filled(value).removeprefix("file://")
    if (scheme := re.match(r"(s3a?|gs|hdfs|viewfs|pvc):/", location, re.IGNORECASE)) and not re.match(URL, location):
        raise BadValue(f"this would be taken for a folder here. Start it with {scheme[1].lower()}://", value)
    if hasattr(value, "line") and (variable := re.search(r"(?:^|/)(\$\{?[A-Z_]+\}?)(?:/|$)", location)):
        raise BadValue(f"{variable[1]} is not filled in. Write its value, or ~ for your home folder.", value)
    return location if re.match(URL, location) else _path(location, base)


def _program_path(value: Any, base: str) -> str:
    return _path(value, base) if os.sep in _filled(value) else text(value)


def _count(value: Any, base: str = "") -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text(value).strip()):
        raise BadValue(f"{text(value)!r} is not a whole number from 0 up. Write it like 4.", value)
    return int(value)


def _positive_count(value: Any, base: str = "") -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,3}", text(value).strip()):
        raise BadValue(f"{text(value)!r} is not a whole number from 1 to 9999. Write it like 4.", value)
    return int(value)


def _switch(value: Any, base: str) -> bool:
    truth = {**TRUTHS, "1": True, "0": False}.get(text(value).strip().lower())
    if truth is None:
        raise BadValue(f"{text(value)!r} is neither true nor false. Write one of those.", value)
    return truth


def _duration(value: Any, base: str) -> float:
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    written = text(value).lower().strip()
    if re.fullmatch(_NUMBER, written):
        return float(written)
    part = _NUMBER + " *(ms|[smhd]) *"
    if not re.fullmatch(f"(?:{part})+", written):
        raise BadValue(f"{text(value)!r} is not a duration. Write it like 90s, 15m or 2h.", value)
    return float(sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, written)))


def _duration_or_never(value: Any, base: str) -> float | None:
    return None if isinstance(value, str) and value.strip().lower() in ("none", "never") else _duration(value, base)


def _limit(value: Any, base: str) -> float | None:
    seconds = _duration_or_never(value, base)
    if seconds == 0:
        raise BadValue("a limit of 0 would stop the job at once. For no limit, write none.", value)
    return seconds


def size(value: Any, base: str = "") -> int:
    written = text(value).strip()
    match = re.fullmatch(_NUMBER + r" ?([kmgtp])(i?)b?", written, re.IGNORECASE)
    if not match:
        fault = "has no unit" if re.fullmatch(_NUMBER, written) else "is not a size"
        raise BadValue(f"{written!r} {fault}. Write it like 512Mi, 4Gi or 4G.", value)
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1)
    # In whole numbers, since 8.3 * 10**9 as a float is a little over 8.3G.
    count = -(-int(number.replace(".", "")) * unit // 10 ** len(number.partition(".")[2]))
    if count == 0:
        raise BadValue("a size of 0 leaves no room. Write it like 512Mi or 4Gi.", value)
    return int(count)


def cores(value: Any, base: str = "") -> float:
    match = re.fullmatch(_NUMBER + "(m?)", text(value).strip())
    if not match or float(match.group(1)) == 0:
        raise BadValue(f"{text(value)!r} is not a number of cores. Write it like 4, 0.5 or 500m.", value)
    return float(match.group(1)) / (1000 if match.group(2) else 1)


def _job_name(value: Any, base: str) -> str:
    if not is_job_name(text(value)):
        raise BadValue(
            f"{text(value)!r} cannot name a job. Use up to 63 letters, digits, dots, dashes and underscores, "
            "starting with a letter or a digit.",
            value,
        )
    return text(value)


def _job_or_location(value: Any, base: str) -> str:
    return text(value) if isinstance(value, str) and is_job_name(value) else _path_or_url(value, base)


def _exit_code(value: Any, base: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text(value).strip()) or not 0 < int(value) < 256:
        raise BadValue(f"{text(value)!r} is not a failing exit code. Write one from 1 to 255.", value)
    return int(value)


def _webhook(value: Any, base: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@]+(/[!-~]*)?", text(value).strip(), re.ASCII):
        raise BadValue("it is not an http:// or https:// URL with no space or password in it. Copy it again.", value)
    return text(value).strip()


def is_job_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name))


def role_name(value: Any) -> str:
    name = text(value).strip().lower()
    if name not in TENSORFLOW_ROLES:
        hint = did_you_mean(name, TENSORFLOW_ROLES, f"The roles are {', '.join(TENSORFLOW_ROLES)}.")
        raise BadValue(f"TensorFlow has no role {text(value)!r}. {hint}", value)
    return name


def items_of(value: Any, may_wrap: bool = False) -> list[Any]:
    """With `may_wrap`, one item can hold several values, and so take several lines."""
    if getattr(value, "spans_lines", False) and not may_wrap:
        raise BadValue("these lines would be read as one item. Start each with `- `, and use no `|`.", value)
    return list(value) if isinstance(value, list | tuple) else [value]


def choice(*choices: str, **aliases: str) -> Kind:
    def read(value: Any, base: str) -> str:
        word = text(value).strip().lower()
        if aliases.get(word, word) not in choices:
            raise BadValue(f"{text(value)!r} is not known. Choose {' or '.join(choices)}.", value)
        return aliases.get(word, word)

    return Kind(read, {"enum": [*choices, *aliases]}, "|".join(choices))


def list_of(kind: Kind, metavar: str = "") -> Kind:
    def read(value: Any, base: str) -> list[Any]:
        return [kind.read(item, base) for item in items_of(value)]

    schema = {"anyOf": [kind.schema, {"type": "array", "items": kind.schema}]}
    return Kind(read, schema, metavar or kind.metavar, repeatable=True)


def per_role(kind: Kind, everyone: bool = False) -> Kind:
    """`4` for the chief and workers (or `everyone`), or `ps=8` for a role. A named role wins, in any order."""
    unnamed = (*TENSORFLOW_ROLES, TENSORBOARD) if everyone else TRAINERS

    def read(value: Any, base: str) -> dict[str, Any]:
        general, named = {}, {}
        for item in items_of(value):
            if isinstance(item, Mapping):
                named.update({role_name(role): kind.read(amount, base) for role, amount in item.items()})
            elif re.match(r"[^/=]*=", text(item)):
                role, _, amount = text(item).partition("=")
                named[role_name(role)] = kind.read(amount, base)
            else:
                general = dict.fromkeys(unnamed, kind.read(item, base))
        return {**general, **named}

    by_role = {
        "type": "object",
        "propertyNames": {"enum": TENSORFLOW_ROLES},
        "additionalProperties": kind.schema,
    }
    for_one_role = {"type": "string", "pattern": f"^({'|'.join(TENSORFLOW_ROLES)})="}
    schema = {"anyOf": [kind.schema, for_one_role, by_role, {"type": "array", "items": _SCALAR}]}
    return Kind(read, schema, f"[ROLE=]{kind.metavar}", repeatable=True)


def pairs(kind: Kind, metavar: str, key_pattern: str, key_rule: str, from_environment: bool = False) -> Kind:
    """A mapping, or `KEY=VALUE` items. Messages never quote a value, which may be a secret."""

    def split(item: Any) -> tuple[str, str]:
        key, equals, value = text(item).partition("=")
        if not equals and not (from_environment and key in os.environ):
            unset = ", and no such variable is set" if from_environment else ""
            raise BadValue(f"{key[:40]!r} has no '='{unset}. Write it as {metavar}.", item)
        return key, value if equals else os.environ[key]

    def read(value: Any, base: str) -> dict[str, Any]:
        found = {}
        for item in items_of(value):
            if item is not value and isinstance(item, Mapping) and set(item) == {"name", "value"}:
                raise BadValue("this is how a pod writes it. Write `NAME: value` lines, with no dashes.", item)
            for key, inner in item.items() if isinstance(item, Mapping) else [split(item)]:
                if not re.fullmatch(key_pattern, text(key)):
                    raise BadValue(f"{text(key)[:40]!r} is not a usable name. Use {key_rule}.", key)
                found[text(key)] = kind.read(inner, base)
        return found

    as_mapping = {"type": "object", "additionalProperties": {"type": [*_SCALAR["type"], "null"]}}
    return Kind(read, {"anyOf": [as_mapping, STRING, {"type": "array", "items": STRING}]}, metavar, repeatable=True)


TEXT = Kind(_filled, STRING, "TEXT")
ANY_TEXT = Kind(text, _SCALAR, "TEXT")
NAME = Kind(_filled, STRING, "NAME")
JOB_NAME = Kind(_job_name, {"type": "string", "pattern": f"^{_NAME}$"}, "NAME")
FILE = Kind(_path, STRING, "FILE")
PATH = Kind(_path, STRING, "PATH")
PROGRAM = Kind(_program_path, STRING, "PATH")
LOCATION = Kind(_path_or_url, STRING, "PATH_OR_URL")
SOURCE = Kind(_job_or_location, STRING, "JOB_OR_FOLDER")
WEBHOOK = Kind(_webhook, STRING, "URL")
EXIT_CODE = Kind(_exit_code, {"type": "integer", "minimum": 1, "maximum": 255}, "CODE")
POSITIVE_COUNT = Kind(_positive_count, {"type": "integer", "minimum": 1}, "N")
COUNT = Kind(_count, {"type": "integer", "minimum": 0}, "N")
SWITCH = Kind(_switch, {"type": "boolean"}, "")
DURATION = Kind(_duration, {"type": ["string", "number"]}, "DURATION")
DURATION_OR_NEVER = Kind(_duration_or_never, DURATION.schema, "DURATION")
LIMIT = Kind(_limit, DURATION.schema, "DURATION")
SIZE = Kind(size, {"type": "string", "pattern": r"^[0-9.]+ ?[kKmMgGtTpP][iI]?[bB]?$"}, "SIZE")
CORES = Kind(cores, {"type": ["number", "string"]}, "N")
VARIABLES = pairs(ANY_TEXT, "K=V", VARIABLE_NAME, "letters, digits and _, and no digit first", from_environment=True)
INPUTS = pairs(LOCATION, "NAME=PATH_OR_URL", _NAME, "letters, digits, dots, dashes and underscores")
