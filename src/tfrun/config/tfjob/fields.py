"""Reading a manifest's mappings, whose keys come in any letter case, with or without underscores."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrun.config.tfjob import model
from tfrun.config.tfjob.model import placed
from tfrun.config.values import BadValue, Kind, closest, text
from tfrun.config.yaml_text import Map, Scalar, Sequence, is_null
from tfrun.core.errors import BadInput

IsNew = Callable[[str], bool]


@dataclass
class Notes:
    """What is found in one file. A problem stops the reading, and a warning does not."""

    file: str
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def at(self, node: object) -> str:
        line = getattr(node, "line", 0)
        return f"{self.file}:{line}" if line else self.file

    def warn(self, key: object, message: str) -> None:
        self.warnings.append(placed(self.at(key), f"{key}: {message}"))

    def complain(self, key: object, message: str) -> None:
        self.problems.append(placed(self.at(key), f"{key}: {message}"))

    def raise_problems(self) -> None:
        if self.problems:
            raise BadInput(*dict.fromkeys(self.problems))


def also_at(place: str) -> str:
    return f", at {place}" if place else ""


def folded(key: object) -> str:
    return re.sub(r"[-_\s]", "", str(key)).lower()


def one_of(*words: str) -> Kind:
    def read(value: Any, base: str) -> str:
        for word in words:
            if folded(word) == folded(text(value)):
                return word
        raise BadValue(f"{text(value)!r} is not known. Choose {' or '.join(filter(None, words))}.")

    return Kind(read, {}, "")


RESTART_POLICY = one_of(model.NEVER, model.ON_FAILURE, model.ALWAYS, model.EXIT_CODE, "")
CLEAN_POD_POLICY = one_of("None", "Running", "All", "")


def peek(node: Any, name: str) -> Any:
    """One value of a mapping, or None."""
    items = node.items() if isinstance(node, Map) else ()
    return next((value for key, value in items if folded(key) == folded(name) and not is_null(value)), None)


def as_nodes(value: Any, line: int = 0) -> Any:
    """Plain data, such as the API returns, in the form that is read from a file."""
    node: Map | Sequence | Scalar
    if isinstance(value, Map | Sequence | Scalar):
        return value
    if isinstance(value, Mapping):
        node = Map({as_nodes(str(key), line): as_nodes(item, line) for key, item in value.items()})
    elif isinstance(value, list | tuple):
        node = Sequence(as_nodes(item, line) for item in value)
    elif isinstance(value, str):
        node = Scalar(value)
        node.quoted = True
    else:
        node = Scalar("null" if value is None else str(value).lower())
    node.line = line
    return node


class Fields:
    """A mapping's values under the `known` spellings. Any other key earns a warning, and a null counts as absent.

    Such a key is left out, unless `may_be_new` says that it could be a field of a newer Kubernetes.
    """

    def __init__(
        self, notes: Notes, owner: object, node: Any, known: Iterable[str], may_be_new: IsNew | None = None
    ) -> None:
        self.notes, self.owner = notes, owner
        # The keys as written, which know their lines.
        self.keys: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        if node is None or is_null(node):
            return
        if not isinstance(node, Map):
            notes.complain(owner, "expected `key: value` lines here. Check the indentation and the dashes.")
            return
        names = {folded(name): name for name in known}
        for key, value in node.items():
            name = names.get(folded(key))
            close = None if name else closest(folded(key), names)
            if name is None and may_be_new and may_be_new(key):
                notes.warn(key, f"tfrun does not know this key of {owner}, and passes it on to the cluster.")
                self.keys[str(key)], self.values[str(key)] = key, value
            elif name is None:
                hint = f"Did you mean {names[close]}?" if close else "Check its indentation, or remove it."
                notes.warn(key, f"{owner} has no such key, so it is left out. {hint}")
            elif name in self.keys:
                notes.complain(key, f"it is also given as {self.keys[name]}{also_at(self.at(name))}. Keep one.")
            elif not is_null(value):
                self.keys[name], self.values[name] = key, value

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def at(self, name: str) -> str:
        return self.notes.at(self.keys.get(name, self.owner))

    def read(self, name: str, kind: Kind, default: Any = None) -> Any:
        if name not in self:
            return default
        try:
            return kind.read(self.values[name], "")
        except BadValue as error:
            unfilled = isinstance(self.values[name], str) and re.search(r"\$[({A-Za-z_]|{{", self.values[name])
            self.notes.complain(self.keys[name], f"{error}{' Fill in its placeholder first.' if unfilled else ''}")
            return default

    def inner(self, name: str, known: Iterable[str], may_be_new: IsNew | None = None) -> Fields:
        return Fields(self.notes, self.keys.get(name, name), self.values.get(name), known, may_be_new)

    def items(self, name: str) -> list[Any]:
        value = self.values.get(name, [])
        if isinstance(value, list):
            return value
        self.notes.complain(self.keys[name], "expected a list. Start each of its items with a dash.")
        return []

    def each(self, name: str, known: Iterable[str], may_be_new: IsNew | None = None) -> list[Fields]:
        """The mappings in a list. Each is owned by the list's key, at its own line."""
        return [
            Fields(self.notes, as_nodes(str(self.keys[name]), item.line), item, known, may_be_new)
            for item in self.items(name)
        ]
