"""YAML (and so JSON) read with every scalar kept as typed, and with the line of everything."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tfrun.config.text_files import read_text, shown
from tfrun.core.errors import BadInput

MAX_DEPTH = 64
# Counted with aliases expanded, so that a small file cannot stand for a huge one.
MAX_VALUES = 500_000
_MERGE_TAG = "tag:yaml.org,2002:merge"
_NO_BREAK_SPACE = re.compile(r"^ *\xa0|[:-]\xa0")


class Scalar(str):
    """`on`, `010` and `1e3` stay text. What they mean is up to the key that they belong to."""

    line = 0
    quoted = False
    # It goes over several lines of the file, with no quotes around them.
    spans_lines = False


class Map(dict[str, Any]):
    line = 0
    # Of a whole document: the keys in it that were given twice, where that is tolerated.
    repeats: tuple[str, ...] = ()


class Sequence(list[Any]):
    line = 0


def is_null(value: object) -> bool:
    return isinstance(value, Scalar) and not value.quoted and value in ("", "~", "null", "Null", "NULL")


def read_documents(path: str, may_repeat: Callable[[list[Any]], bool] | None = None) -> list[Any]:
    """The file's documents, without the empty ones. If `may_repeat` says so of them, the last of two keys wins."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    where, text = shown(path), read_text(path)
    # JSON may be indented with tabs, which YAML forbids. It cannot hold one inside a string.
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")
    builder = _Builder(where)
    try:
        documents = [builder.build(node, 0) for node in YAML(typ="safe", pure=True).compose_all(text)]
    except YAMLError as error:
        raise BadInput(_explain(where, text, error)) from error
    except BadInput:
        raise  # It is a ValueError too, and already says all.
    except RecursionError as error:
        raise BadInput(f"{where}: it nests more than {MAX_DEPTH} levels deep. Flatten it.") from error
    except (AssertionError, ValueError, OverflowError) as error:
        raise BadInput(f"{where}: this is not valid YAML ({error}). Check its directives and escapes.") from error
    repeats = [said for document in documents for said in getattr(document, "repeats", ())]
    if builder.repeats or (repeats and not (may_repeat and may_repeat(documents))):
        raise BadInput(f"{(repeats or builder.repeats)[0]} Keep one.")
    return [document for document in documents if not is_null(document)]


class _Builder:
    def __init__(self, where: str) -> None:
        self._where = where
        self._values = 0
        self.repeats: list[str] = []

    def build(self, node: Any, depth: int) -> Any:
        line = node.start_mark.line + 1
        self._values += 1
        if depth > MAX_DEPTH:
            raise BadInput(f"{self._where}:{line}: it nests more than {MAX_DEPTH} levels deep. Flatten it.")
        if self._values > MAX_VALUES:
            raise BadInput(f"{self._where}:{line}: with its aliases it holds over {MAX_VALUES} values. Use fewer.")
        built: Scalar | Sequence | Map
        if node.id == "scalar":
            # JSON spells a character outside the basic plane as two escapes, which YAML reads as two halves.
            built = Scalar(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
            built.quoted = bool(node.style)
            built.spans_lines = _spans_lines(node)
        elif node.id == "sequence":
            built = Sequence(self.build(item, depth + 1) for item in node.value)
        else:
            built = self._mapping(node, depth)
            if depth == 0:
                built.repeats, self.repeats = tuple(self.repeats), []
        built.line = line
        return built

    def _mapping(self, node: Any, depth: int) -> Map:
        own, merged = Map(), Map()
        for key_node, value_node in node.value:
            key, value = self.build(key_node, depth + 1), self.build(value_node, depth + 1)
            place = f"{self._where}:{key.line}"
            if not isinstance(key, Scalar):
                raise BadInput(f"{place}: a key must be plain text. If this is a {{{{ template }}}}, fill it in first.")
            if str(key_node.tag) == _MERGE_TAG:
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, Map):
                        raise BadInput(f"{place}: << merges mappings only. Point it at one.")
                    merged.update(source)
            elif key in own:
                first: Any = next(known for known in own if known == key)
                self.repeats.append(f"{place}: {key} is given twice, on lines {first.line} and {key.line}.")
                if depth == 0:  # Most likely two documents with no `---` between them.
                    raise BadInput(f"{self.repeats[0]} Keep one.")
                del own[key]
                own[key] = value
            else:
                own[key] = value
        own.update({key: value for key, value in merged.items() if key not in own})
        return own


def _spans_lines(node: Any) -> bool:
    if node.style == "|":
        return "\n" in node.value.strip()
    return not node.style and node.end_mark.line > node.start_mark.line and " " in node.value


def _explain(where: str, text: str, error: Any) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return f"{where}:{line}: it holds a control character, which YAML does not allow. Remove it."
    lines = text.split("\n")
    written = lines[min(mark.line, len(lines) - 1)]
    no_break = [number for number, line in enumerate(lines[: mark.line + 1], 1) if _NO_BREAK_SPACE.search(line)]
    if "\t" in written:
        fix = "Use spaces in place of tabs."
    elif written.startswith("```"):
        fix = "Remove the ``` lines, which belong to Markdown."
    elif re.search(r": +%\w+%", written):
        fix = "Fill in the %placeholder% first."
    elif no_break:
        fix = f"Line {no_break[-1]} has a no-break space, as text from a web page may. Use a plain space."
    elif error.context_mark and error.context_mark.line != mark.line:
        fix = f"Check the indentation, brackets and quotes from line {error.context_mark.line + 1} on."
    else:
        fix = "Check the indentation, and quote a value that holds ': ' or starts with a symbol."
    # A password that starts with * is taken for the name of an alias.
    problem = re.sub(r"(?<=undefined alias) .*", "", error.problem)
    return f"{where}:{mark.line + 1}:{mark.column + 1}: this is not valid YAML: {problem}. {fix}"
