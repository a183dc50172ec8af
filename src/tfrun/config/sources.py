"""Collects the names that a program's source code uses, following its imports inside the project. Runs none of it."""

from __future__ import annotations

import ast
import functools
import glob
import itertools
import os
import re
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tfrun.config.signs import FRAMEWORK_PACKAGES
from tfrun.core.job import MODULE, PAYLOAD, SCRIPT, Program
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside

_MOST_SOURCE_BYTES = 2 * 2**20
# Their code names every sign, and is no part of the program wherever it lies.
_NEVER_READ = {"tfrun", *FRAMEWORK_PACKAGES}
_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"(^|\s)#.*")
_LAUNCHER = re.compile(
    r"(?m)(?:(?<![\w.-])(?:torchrun|torch\.distributed\.(?:run|launch)"
    r"|accelerate(?:\s+|-|\.commands\.)launch|fabric\s+run)"
    # Elsewhere in a command it is a flag's value, or a package.
    r"|(?:^|[;&]|\bexec|\brun|sh -c)[ \t]*(?:\w+=\S*[ \t]+)*deepspeed)(?![\w./=-])"
)
_NODES = re.compile(r"""--(?:nnodes|num[-_](?:nodes|machines))[= ]+["']?(\d+)(?![\w:])|--standalone\b""")
_PROCS = re.compile(r"""--nproc[-_]per[-_]node[= ]+["']?([1-9]\d{0,3})(?!\w)""")
_PYTHON = re.compile(r"python[\d.]*")
_SHELLS = ("sh", "bash", "dash", "zsh")
# In Python or in a shell, outside a comment.
_SETS_KERAS_BACKEND = re.compile(
    rb"""(?m)^[^#\n]*?(setdefault\(\s*["'])?KERAS_BACKEND(?:["']\]?\s*[=:,]\s*["']|=["']?)(jax|torch|tensorflow)\b"""
)
# No identifier is spelled like these. The last two are of Lightning's Trainer or Fabric, as is "devices=4".
SETS_LOCAL_MASTER, SETS_TF_CONFIG, SETS_LOCAL_RANK = "MASTER_ADDR=localhost", "TF_CONFIG=", "LOCAL_RANK="
ONE_DEVICE, ANY_DEVICES = "devices=1", "devices=any"
# Of the calls to init_process_group: one that is given no rank, one that is given a number, and any other.
TAKES_RANK, FIXED_RANK, GIVES_RANK = "rank=", "rank=number", "rank=any"
# Ways to run code that no import statement names.
_DYNAMIC = {"importlib", "runpy", "subprocess", "__import__", "exec", "eval", "sys.path", "os.system"}


@dataclass
class Names:
    # Identifiers, and the words of strings that have no space. Comments, docstrings and messages do not count.
    # Also what `_settings_in` finds.
    used: set[str] = field(default_factory=set)
    # The strings that look like flags, as those of its own parser do.
    flags: set[str] = field(default_factory=set)
    # The packages that are imported from outside the project.
    packages: set[str] = field(default_factory=set)
    # Whether its command, or a shell script of it, runs one of PyTorch's launchers.
    has_launcher: bool = False
    # The numbers of nodes, and of processes on each, that the launcher is given, if those are written out.
    launcher_nodes: int | None = None
    launcher_procs: int | None = None
    # The back end that the code gives Keras, and the one that it gives unless the variable is set.
    keras_backend: str | None = None
    default_keras_backend: str | None = None
    # Whether any source was found, and whether all that can run was read.
    found_source: bool = False
    is_complete: bool = True

    @property
    def uses_lightning(self) -> bool:
        return not self.packages.isdisjoint({"lightning", "pytorch_lightning"})

    def lightning_count(self, argument: str) -> int | None:
        """The `devices` or `num_nodes` that is written out for Lightning, if it is one number, and over 1."""
        found = {int(each[1]) for name in self.used if (each := re.fullmatch(rf"{argument}=(\d+)", name))} - {0, 1}
        return found.pop() if len(found) == 1 and self.uses_lightning and ANY_DEVICES not in self.used else None


def names_in(program: Program, folders: Sequence[str], pickled_function: bytes | None = None) -> Names:
    """`folders` are where modules are looked for, and the first is the one that the program runs in."""
    reader = _Reader(folders)
    if program.kind == SCRIPT:
        reader.add_script(program.target)
    elif program.kind == MODULE:
        reader.add_module(f"{program.target}.__main__")
        reader.find_launcher(program.target)
    elif program.kind != PAYLOAD:
        reader.add_command([program.target, *program.args])
    elif pickled_function:
        reader.add_pickle(pickled_function)
    reader.add_strings(program.args)
    return reader.read()


def launcher_in(words: Sequence[str]) -> Names:
    """What a command's own words say of its launcher. It reads no file."""
    reader = _Reader([""])
    reader.find_launcher(" ".join(words))
    return reader.read()


class _Reader:
    def __init__(self, folders: Sequence[str]) -> None:
        self._names = Names()
        self._cwd, self._roots = folders[0], dict.fromkeys(folders)
        self._queue: deque[str] = deque()
        self._seen: set[str] = set()
        self._installed_in = functools.cache(_installed_in)

    def read(self) -> Names:
        """Files that are fewer imports away come first, in case there is too much to read."""
        room = _MOST_SOURCE_BYTES
        while self._queue:
            path = self._queue.popleft()
            try:
                with open(path, "rb") as file:
                    source = file.read(room + 1)
            except OSError:
                self._names.is_complete = False
                continue
            if len(source) > room or b"\0" in source:
                self._names.is_complete = False
                continue
            room -= len(source)
            self._names.found_source = True
            self._add_keras_backend(source)
            if path.endswith(".sh") or re.match(rb"#!.*sh\b", source):
                self.find_launcher(source.decode(errors="replace"))
                self._add_text(source.decode(errors="replace"), os.path.dirname(path))
            else:
                self._add_python(source, os.path.dirname(path))
        self._names.is_complete &= self._names.found_source
        # It may be imported under another name. Alone, the function's name is common in other frameworks too.
        if {"estimator", "train_and_evaluate"} <= self._names.used:
            self._names.used.add("estimator.train_and_evaluate")
        return self._names

    def add_script(self, path: str) -> None:
        path = os.path.normpath(os.path.join(self._cwd, path))
        if os.path.isdir(path):
            path = os.path.join(path, "__main__.py")
        if self._add_files([path]):
            self._roots[os.path.dirname(os.path.realpath(path))] = None

    def add_module(self, module: str, folders: Iterable[str] | None = None) -> bool:
        """Queue the files that importing it would run: those of its packages, and its own."""
        parts = module.split(".")
        if folders is None:
            folders = [
                root for root in self._roots if parts[0] not in _NEVER_READ and parts[0] not in self._installed_in(root)
            ]
        stems = [os.path.join(folder, *parts[: depth + 1]) for folder in folders for depth in range(len(parts))]
        return self._add_files(path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))

    def add_command(self, words: list[str]) -> None:
        program = os.path.basename(words[0])
        if os.sep in words[0] and not _PYTHON.fullmatch(program) and program not in _SHELLS:
            self.add_script(words[0])
        elif _PYTHON.fullmatch(program) or program in _SHELLS:
            for flag, word in itertools.pairwise(words):
                if flag == "-c" and program not in _SHELLS:
                    self._names.found_source = True
                    self._add_keras_backend(os.fsencode(word))
                    self._add_python(os.fsencode(word), self._cwd)
                    return
                if not word.startswith("-") and flag not in ("-m", "-X", "-W"):
                    self.add_script(word)
                    break
        self._add_keras_backend(os.fsencode(" ".join(words)))
        self.find_launcher(" ".join(words))
        self._add_text(" ".join(words), self._cwd)
        self._names.is_complete = bool(_PYTHON.fullmatch(program))

    def find_launcher(self, text: str) -> None:
        code = _COMMENT.sub("", text).replace("\\\n", " ")
        # Each launcher's own flags end at its script.
        flags = [re.split(r"\.py\b|\s-m\s|\n", code[each.end() :])[0] for each in _LAUNCHER.finditer(code)]
        nodes = {int(found[1] or 1) if (found := _NODES.search(each)) else None for each in flags}
        procs = {int(found[1]) if (found := _PROCS.search(each)) else None for each in flags}
        if nodes:
            self._names.launcher_procs = procs.pop() if len(procs) == 1 else None
            self._names.has_launcher, self._names.launcher_nodes = True, nodes.pop() if len(nodes) == 1 else None

    def add_pickle(self, pickled: bytes) -> None:
        """A function's pickle holds the names in its code and in its globals' code, or else its module's name."""
        import pickletools

        strings = {value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)}
        installed = (sys.prefix, sys.base_prefix)
        for folder in map(os.path.abspath, sys.path):
            if "-packages" not in folder and not any(is_inside(folder, prefix) for prefix in installed):
                self._roots[folder] = None
        self.add_strings(strings)
        self._names.packages.update(text.partition(".")[0] for text in strings if _is_short_word(text))
        self._follow_strings(strings - {"__main__"}, self._cwd)
        self._names.found_source, self._names.is_complete = True, False

    def add_strings(self, strings: Iterable[str]) -> None:
        self._names.used.update(word for text in strings if len(text.split()) == 1 for word in _WORD.findall(text))

    def _add_keras_backend(self, source: bytes) -> None:
        if found := b"KERAS_BACKEND" in source and _SETS_KERAS_BACKEND.search(source):
            key = "default_keras_backend" if found[1] else "keras_backend"
            setattr(self._names, key, getattr(self._names, key) or found[2].decode())

    def _add_files(self, paths: Iterable[str]) -> bool:
        files = [path for path in paths if os.path.isfile(path)]
        self._queue.extend(path for path in dict.fromkeys(files) if path not in self._seen)
        self._seen.update(files)
        return bool(files)

    def _add_text(self, text: str, folder: str) -> None:
        """For a shell's commands, and for Python that is too new to parse."""
        code = _COMMENT.sub("", text)
        self._names.used.update(_WORD.findall(code))
        self._names.is_complete = False
        for path in re.findall(r"(?<![\w./-])[\w./-]+\.(?i:py|sh)\b", code):
            self.add_script(path)
            # As in "$(dirname "$0")/train.py".
            self.add_script(os.path.join(folder, os.path.basename(path)))
        for module in re.findall(r"(?:\s-m|\bimport|\bfrom)\s+(\w[\w.]*)", code):
            self.add_module(f"{module}.__main__")

    def _add_python(self, source: bytes, folder: str) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._add_text(source.decode(errors="replace"), folder)
            return
        used, strings, imports = _contents(tree)
        self._names.used |= used
        self.add_strings(strings)
        self._names.flags.update(text for text in strings if text.startswith("-") and _is_short_word(text))
        if used & _DYNAMIC or {"getattr", "distribute"} <= used:
            self._names.is_complete = False
        if "sys.path" in used:
            near = [folder, os.path.dirname(folder), self._cwd]
            added = [os.path.join(base, text) for base in near for text in ("", *strings) if _is_short_word(text)]
            self._roots.update(dict.fromkeys(filter(os.path.isdir, map(os.path.normpath, added))))
        if used & (_DYNAMIC - {"sys.path"}):
            self._follow_strings(strings, folder)
        for module, level in imports:
            if level:
                self.add_module(module, [os.path.normpath(os.path.join(folder, *[os.pardir] * (level - 1)))])
            elif not self.add_module(module):
                self._names.packages.add(module.partition(".")[0])

    def _follow_strings(self, strings: Iterable[str], folder: str) -> None:
        """Any of them may name a module or a script that is run."""
        for text in filter(_is_short_word, sorted(strings)):
            if text.endswith(".py"):
                self._add_files(os.path.join(base, text) for base in (folder, self._cwd))
            elif all(map(str.isidentifier, text.split("."))):
                self.add_module(text)


def _installed_in(folder: str) -> set[str]:
    """The top-level modules that an installer put there, as `pip install --target`, Spack and Nix do."""
    found: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with suppress(OSError), open(record, encoding="utf-8", errors="replace") as file:
            found.update(re.findall(r"(?m)^(\w+)(?:/|\.py,)", file.read()))
    return found


def _is_short_word(text: str) -> bool:
    return bool(re.fullmatch(r"[\w./-]{0,200}", text))


def _contents(tree: ast.AST) -> tuple[set[str], set[str], list[tuple[str, int]]]:
    """Identifiers, strings, and each dotted name that may be imported, with the number of dots before it."""
    used: set[str] = set()
    strings: Counter[str] = Counter()
    imports: list[tuple[str, int]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            used.add(node.id)
        elif isinstance(node, ast.Attribute):
            # `model.eval()` is not the built-in.
            used.update({node.attr} - {"eval", "exec"})
            if isinstance(node.value, ast.Name):
                used.add(f"{node.value.id}.{node.attr}")
            elif isinstance(node.value, ast.Attribute):
                used.add(f"{node.value.attr}.{node.attr}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings[node.value] += 1
        elif isinstance(node, ast.Call | ast.Assign):
            used.update(_settings_in(node))
        elif isinstance(node, ast.Import):
            imports += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(".".join(filter(None, [node.module, alias.name])), node.level) for alias in node.names]
    for parts in (module.split(".") for module, _ in imports):
        used.update(parts, map(".".join, itertools.pairwise(parts)))
    # A script that names the variable again may set it only if it is missing.
    used -= {each for each in (SETS_LOCAL_MASTER, SETS_TF_CONFIG) if strings[each.partition("=")[0]] > 1}
    if SETS_LOCAL_RANK in used and any(map(_looks_for_launcher, ast.walk(tree))):
        used.remove(SETS_LOCAL_RANK)
    return used, set(strings), imports


def _looks_for_launcher(node: ast.AST) -> bool:
    """Whether it tests LOCAL_RANK, or reads it with a default that is no rank."""
    if isinstance(node, ast.If | ast.IfExp):
        return "LOCAL_RANK" in map(_constant, ast.walk(node.test))
    arguments = [_constant(each) for each in node.args] if isinstance(node, ast.Call) else []
    return arguments[:1] == ["LOCAL_RANK"] and arguments[1:] not in ([0], ["0"])


def _settings_in(node: ast.Call | ast.Assign) -> set[str]:
    if isinstance(node, ast.Assign):
        key = _constant(getattr(node.targets[0], "slice", None))
        is_local = key == "MASTER_ADDR" and _constant(node.value) in ("localhost", "127.0.0.1")
        return {SETS_LOCAL_MASTER} if is_local else {f"{key}="} & {SETS_TF_CONFIG, SETS_LOCAL_RANK}
    called = getattr(node.func, "attr", getattr(node.func, "id", ""))
    if called == "init_process_group":
        rank = next((each.value for each in node.keywords if each.arg == "rank"), None)
        return {TAKES_RANK if rank is None else FIXED_RANK if type(_constant(rank)) is int else GIVES_RANK}
    if called not in ("Trainer", "Fabric"):
        return set()
    counts = {each.arg: _count(each.value) for each in node.keywords if each.arg in ("devices", "num_nodes")}
    written = {f"{name}={count}" for name, count in counts.items() if count}
    return written if counts.get("devices") else {*written, ANY_DEVICES}


def _count(node: ast.AST) -> int | None:
    """A number, or the length of a list of numbers."""
    if isinstance(node, ast.List | ast.Tuple) and all(type(_constant(each)) is int for each in node.elts):
        return len(node.elts)
    value = _constant(node)
    return value if type(value) is int and value < 10_000 else None


def _constant(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None
