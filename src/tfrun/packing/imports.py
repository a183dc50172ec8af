"""Finding the files of a project that its programs import or name."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tfrun.core.job import MODULE, SCRIPT, Program
from tfrun.runtime.files import is_inside

# Patterns, not a parser: this runs at every start, and a script may be written for a newer Python than ours.
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*|(?:\\\n|[^\n#;])*)|import[ \t]+([^\n#;]*))",
    re.MULTILINE,
)
_FILE_NAME = re.compile(r"""(?<![^\s"'=(<>:])[\w./-]{1,200}\.[A-Za-z]{1,8}(?![^\s"',);:])""")
_QUOTED = re.compile(r"""["']([^"'\n]{1,400})["']""")
_REDIRECTED = re.compile(r"""(?:(?<![-=>])>>?|\btee(?: -a)? )[ \t"']*([\w./-]+\.\w+)""")
SHELL_SUFFIXES = (".sh", ".bash", ".zsh")
_MOST_SOURCES, _MOST_SOURCE_BYTES = 2000, 2**20


@dataclass
class Reach:
    """Absolute paths, in the order in which they were found."""

    # The scripts and the modules that they import.
    sources: dict[str, None] = field(default_factory=dict)
    # Other files that they, or the arguments, name.
    named: dict[str, None] = field(default_factory=dict)
    # The base names of files that a shell command writes to.
    redirected: set[str] = field(default_factory=set)


def follow(programs: Iterable[Program], cwd: str, root: str) -> Reach:
    """Read the programs and what they import under `root`. No folder is listed, so data costs nothing."""
    reach, queue = Reach(), list[str]()
    folders = [cwd, root, os.path.join(root, "src")]

    def add_source(path: str) -> None:
        if path not in reach.sources and is_inside(path, root):
            reach.sources[path] = None
            queue.append(path)

    @functools.cache
    def add_module_at(path: str) -> bool:
        """Add the module or package at this path. Return whether more can lie under it."""
        for source in filter(os.path.isfile, (f"{path}/__init__.py", f"{path}.py")):
            add_source(source)
        return os.path.isdir(path)

    def add_module(module: str, bases: list[str]) -> None:
        # The last parts of the name may be attributes, not modules.
        for path in bases:
            for part in module.split("."):
                if not add_module_at(path := os.path.join(path, part).rstrip("/")):
                    break

    def add_named(words: Iterable[str], beside: str) -> None:
        for path in {os.path.normpath(os.path.join(base, word)): None for word in words for base in (cwd, beside)}:
            if is_inside(path, root) and os.path.isfile(path):
                if path.endswith((".py", *SHELL_SUFFIXES)):
                    add_source(path)
                else:
                    reach.named[path] = None

    def add_commands(text: str, beside: str) -> None:
        reach.redirected.update(map(os.path.basename, _REDIRECTED.findall(text)))
        add_named(_FILE_NAME.findall(text), beside)
        for module in re.findall(r"\s-m\s+([\w.]+)", text):
            add_module(f"{module}.__main__", folders)

    for program in programs:
        if program.kind == SCRIPT:
            is_folder = os.path.isdir(program.target)
            script = os.path.join(program.target, "__main__.py") if is_folder else program.target
            folders.insert(0, os.path.dirname(script))
            add_source(script)
        add_commands(" ".join([" -m" * (program.kind == MODULE), program.target, *program.args]), cwd)
        add_named([program.target, *(word.rpartition("=")[2] for word in program.args)], cwd)
    while queue and len(reach.sources) < _MOST_SOURCES:
        source = queue.pop(0)
        text, beside = _text_of(source), os.path.dirname(source)
        if source.endswith(SHELL_SUFFIXES):
            add_commands(text, beside)
            continue
        add_commands(" ".join(_QUOTED.findall(text)), beside)
        # Only a script, which has no package, finds modules beside itself.
        own = [] if os.path.exists(os.path.join(beside, "__init__.py")) else [beside]
        for module in dict.fromkeys(_imports(text)):
            dots = len(module) - len(module.lstrip("."))
            bases = [os.path.normpath(os.path.join(beside, "../" * (dots - 1)))] if dots else [*folders, *own]
            add_module(module[dots:], bases)
    return reach


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MOST_SOURCE_BYTES)
    except OSError:
        return ""


def _imports(text: str) -> Iterator[str]:
    for package, members, modules in _IMPORT.findall(text):
        prefix = package if package.endswith(".") or not package else f"{package}."
        for item in re.sub(r"#.*|[(\\]", "", members or modules).split(","):
            if item.split():
                yield prefix + item.split()[0]
