"""Decides from its source whether a program can start warm, and what a fork server must do for it.

The *preamble* is all that can run before the program's first import of TensorFlow or Keras: the top of the script, the
modules that it imports, and the functions that it calls. Every branch is read, since an attempt or a task may take
another than the last. Nothing is run. Whatever harmless.py does not list means a cold start.
"""

from __future__ import annotations

import ast
import contextlib
import operator
import os
import pathlib
import sys
import warnings
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, Collection, Iterator, Sequence

from . import harmless


@dataclass(frozen=True)
class SetVariable:
    name: str
    # None removes it.
    value: str | None
    only_if_unset: bool = False


@dataclass(frozen=True)
class Import:
    module: str
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """What a fork server repeats, in order. The last step imports the framework."""

    steps: list[SetVariable | Import]
    # Those that the program searches for modules and a parent does not.
    folders: list[str]


class MustStartCold(Exception):
    """Says which line of the preamble is not known to be harmless."""


def recipe_of(
    program: Sequence[str], cwd: str, modules: Collection[str], unread_variables: Collection[str] = ()
) -> Recipe:
    """Read a program, `[SCRIPT]` or `["-m", MODULE]`, up to its first import of one of the framework's `modules`.

    It may give any value to the `unread_variables`, which no import reads.
    """
    reader = _Reader(cwd, modules, unread_variables)
    try:
        reader.read_program(program)
    except _FrameworkImported:
        return Recipe(reader.steps, [*reader.first_folders, *reader.last_folders])
    except (_NotHarmless, OSError, SyntaxError, ValueError, RecursionError) as error:
        raise MustStartCold(f"{reader.place}: {error}") from error
    raise MustStartCold("it does not import the framework")


class _NotHarmless(Exception):
    pass


class _FrameworkImported(Exception):
    pass


# What a name or an expression can stand for is one of the classes below, or _DATA: any value made by harmless code.
_DATA = object()


@dataclass(frozen=True)
class _Fixed:
    """An immutable value that is the same in every task and attempt."""

    value: Any


@dataclass(frozen=True)
class _Library:
    """A dotted name in a library. It is checked when it is used."""

    name: str


class _Scope:
    def __init__(self, file: str, outer: _Scope | None = None) -> None:
        self.file, self.outer = file, outer
        self.names: dict[str, object] = {}


class _Class(_Scope):
    pass


class _Module(_Scope):
    def __init__(self, name: str, file: str, package: str, folders: list[str]) -> None:
        super().__init__(file)
        self.package, self.folders = package, folders
        self.names.update(__name__=_Fixed(name), __file__=_Fixed(file), __doc__=_DATA, __package__=_DATA)


@dataclass(frozen=True)
class _Function:
    node: ast.FunctionDef | ast.Lambda
    scope: _Scope
    # False if a call may not run the body there and then, as with a generator or a cache.
    runs_at_once: bool


_ENVIRON, _SYS_PATH, _TYPE_CHECKING = _Library("os.environ"), _Library("sys.path"), _Library("typing.TYPE_CHECKING")
_STREAMS = (_Library("sys.stdout"), _Library("sys.stderr"))
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# Expressions that do nothing but combine their parts, and those of them that may skip a part.
_COMBINING = (ast.Dict, ast.Set, ast.List, ast.Tuple, ast.JoinedStr, ast.FormattedValue, ast.UnaryOp, ast.Starred)
_BRANCHING = (ast.BoolOp, ast.IfExp, ast.Slice, ast.Yield, ast.YieldFrom)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class _Reader:
    def __init__(self, cwd: str, modules: Collection[str], unread_variables: Collection[str]) -> None:
        self._framework = set(modules)
        self.steps: list[SetVariable | Import] = []
        self.first_folders: list[str] = []
        self.last_folders: list[str] = []
        self.place = "the program"
        self._cwd, self._unread_variables = cwd, unread_variables
        self._modules: dict[str, _Module] = {}
        self._methods = set(harmless.METHODS)
        self._seen: set[object] = set()
        # Whether the code being read runs exactly once, in every task and attempt that gets as far as the import.
        self._is_certain = True
        self._may_have_returned = False
        self._computable: dict[str, Callable[..., Any]] = {
            "builtins.str": str,
            "builtins.int": int,
            "pathlib.Path": pathlib.Path,
            "os.getcwd": lambda: cwd,
            "os.path.join": os.path.join,
            "os.path.dirname": os.path.dirname,
            "os.path.abspath": self._absolute,
            "os.path.realpath": lambda path: os.path.realpath(self._absolute(path)),
        }

    def read_program(self, program: Sequence[str]) -> None:
        if program[0] != "-m":
            path = self._absolute(program[0])
            self.first_folders.append(os.path.dirname(os.path.realpath(path)))
            self._read_module(_Module("__main__", path, "", []))
            return
        self.first_folders.append(self._cwd)
        name = program[1]
        spec = self._find(name)
        if spec.submodule_search_locations is not None:
            name += ".__main__"
            spec = self._find(name)
        self._read_module(_Module("__main__", spec.origin or "", name.rpartition(".")[0], []))

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._cwd, path))

    @contextlib.contextmanager
    def _uncertain(self) -> Iterator[None]:
        was_certain, self._is_certain = self._is_certain, False
        yield
        self._is_certain = was_certain and not self._may_have_returned

    def _require_certainty(self, what: str) -> None:
        if not self._is_certain:
            raise _NotHarmless(f"{what} only under some condition")

    # Modules

    def _read_module(self, module: _Module) -> None:
        with open(module.file, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gives them itself when it compiles the file.
            statements = ast.parse(file.read(), module.file).body
        self._block(statements, module)

    def _find(self, name: str) -> ModuleSpec:
        package, _, last = name.rpartition(".")
        folders = self._load(package).folders if package else [*self.first_folders, *sys.path, *self.last_folders]
        spec = PathFinder.find_spec(last, folders)
        if spec is None:
            raise _NotHarmless(f"the source of {name} was not found")
        return spec

    def _load(self, name: str) -> _Module:
        package, _, last = name.rpartition(".")
        parent = self._load(package) if package else None
        if name not in self._modules:
            spec = self._find(name)
            folders = list(spec.submodule_search_locations or ())
            self._modules[name] = _Module(name, spec.origin or "", name if folders else package, folders)
            if spec.origin:
                self._read_module(self._modules[name])
            if parent:
                parent.names[last] = self._modules[name]
        return self._modules[name]

    def _import(self, name: str, names: tuple[str, ...] = ()) -> _Module | _Library:
        package = name.partition(".")[0]
        own = PathFinder.find_spec(package, self.first_folders)
        if package == "tfrun" and not (own and own.origin):
            return _Library(name)  # It loads nothing until it is used.
        if (own and own.origin) or package not in self._framework | harmless.PACKAGES | harmless.STANDARD_MODULES:
            return self._load(name)
        if package not in harmless.STANDARD_MODULES and Import(name, names) not in self.steps:
            self._require_certainty(f"it imports {name}")
            self.steps.append(Import(name, names))
        if package in self._framework:
            raise _FrameworkImported
        return _Library(name)

    def _import_from(self, node: ast.ImportFrom, scope: _Scope) -> None:
        name = node.module or ""
        if node.level:
            top = scope
            while top.outer:
                top = top.outer
            assert isinstance(top, _Module)
            name = ".".join(filter(None, [top.package.rsplit(".", node.level - 1)[0], name]))
        module = self._import(name, tuple(alias.name for alias in node.names))
        for alias in node.names:
            if isinstance(module, _Library):
                if alias.name == "*":
                    raise _NotHarmless(f"it imports all of {name}")
                self._bind(scope, alias.asname or alias.name, self._attribute(module, alias.name))
            elif alias.name != "*":
                found = module.names.get(alias.name) or self._load(f"{name}.{alias.name}")
                self._bind(scope, alias.asname or alias.name, found)
            elif "__all__" in module.names:
                raise _NotHarmless(f"it imports the __all__ of {name}")
            else:
                for public in [each for each in module.names if not each.startswith("_")]:
                    self._bind(scope, public, module.names[public])

    # Statements

    def _block(self, statements: Sequence[ast.stmt], scope: _Scope) -> None:
        for statement in statements:
            self.place = f"{scope.file}:{statement.lineno}"
            self._statement(statement, scope)

    def _statement(self, node: ast.stmt, scope: _Scope) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module, package = self._import(alias.name), alias.name.partition(".")[0]
                top = _Library(package) if isinstance(module, _Library) else self._modules[package]
                self._bind(scope, alias.asname or package, module if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            self._import_from(node, scope)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            self._define(node, scope)
        elif isinstance(node, ast.Expr):
            self._value(node.value, scope)
        elif isinstance(node, ast.Assign):
            value = self._value(node.value, scope)
            for target in node.targets:
                self._assign(target, value, scope)
        elif isinstance(node, ast.AnnAssign):
            self._annotations([node.annotation], scope)
            if node.value:
                self._assign(node.target, self._value(node.value, scope), scope)
        elif isinstance(node, ast.AugAssign):
            self._use_all([node.target, node.value], scope)
            self._assign(node.target, _DATA, scope)
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                self._assign(target, _Fixed(None), scope)
        elif isinstance(node, ast.With):
            for item in node.items:
                self._use_all([item.context_expr], scope)
                if item.optional_vars:
                    self._assign(item.optional_vars, _DATA, scope)
            with self._uncertain():  # The context manager may swallow an exception.
                self._block(node.body, scope)
        elif isinstance(node, (ast.If, ast.For, ast.While, ast.Try)):
            self._branches(node, scope)
        elif isinstance(node, (ast.Return, ast.Raise, ast.Assert)):
            self._may_have_returned |= isinstance(node, ast.Return)
            with self._uncertain():
                self._use_all(_parts(node), scope)
        elif not isinstance(node, (ast.Pass, ast.Break, ast.Continue)):
            raise _NotHarmless(f"a statement of the kind {type(node).__name__}")

    def _branches(self, node: ast.If | ast.For | ast.While | ast.Try, scope: _Scope) -> None:
        if isinstance(node, ast.If):
            test = self._value(node.test, scope)
            if test == _TYPE_CHECKING or (isinstance(test, _Fixed) and self._is_certain):
                self._block(node.body if isinstance(test, _Fixed) and test.value else node.orelse, scope)
                return
            self._use(test)
        elif isinstance(node, ast.Try) and _first_package(node.body[0]) in self._framework:
            self._block(node.body[:1], scope)
        with self._uncertain():
            if isinstance(node, ast.For):
                self._use_all([node.iter], scope)
                self._assign(node.target, _DATA, scope)
            elif isinstance(node, ast.While):
                self._use_all([node.test], scope)
            self._block([*node.body, *node.orelse], scope)
            if isinstance(node, ast.Try):
                for handler in node.handlers:
                    self._use_all([handler.type], scope)
                    self._bind(scope, handler.name or "", _DATA)
                    self._block(handler.body, scope)
                self._block(node.finalbody, scope)

    def _define(self, node: ast.FunctionDef | ast.ClassDef, scope: _Scope) -> None:
        defined: object
        if isinstance(node, ast.FunctionDef):
            self._annotations([node.returns, *(each.annotation for each in _parameters(node))], scope)
            defined = self._function(node, scope, runs_at_once=not node.decorator_list)
        else:
            self._use_all([*node.bases, *(keyword.value for keyword in node.keywords)], scope)
            defined = body = _Class(scope.file, scope)
            self._block(node.body, body)
            # A base class, such as Enum, may call these as the class is made.
            for name in {"__new__", "__init__"} & set(body.names) if node.bases else ():
                self._use(body.names[name])
        for expression in node.decorator_list:
            self._value(expression, scope)
            decorator = self._value(expression.func if isinstance(expression, ast.Call) else expression, scope)
            self._use(decorator)
            if not isinstance(decorator, _Library):
                self._use(defined)
                defined = _DATA
        self._bind(scope, node.name, defined)

    def _function(self, node: ast.FunctionDef | ast.Lambda, scope: _Scope, runs_at_once: bool) -> _Function:
        self._use_all([*node.args.defaults, *node.args.kw_defaults], scope)
        while isinstance(scope, _Class) and scope.outer:
            scope = scope.outer
        is_generator = any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(node))
        return _Function(node, scope, runs_at_once and not is_generator)

    def _annotations(self, nodes: Sequence[ast.expr | None], scope: _Scope) -> None:
        calls = [each for node in nodes if node for each in ast.walk(node) if isinstance(each, ast.Call)]
        self._use_all(calls, scope)

    def _assign(self, target: ast.expr, value: object, scope: _Scope) -> None:
        if isinstance(target, ast.Name):
            self._bind(scope, target.id, value)
            return
        self._use(value)
        if isinstance(target, (ast.Tuple, ast.List, ast.Starred)):
            for part in _parts(target):
                self._assign(part, _DATA, scope)
            return
        assert isinstance(target, (ast.Attribute, ast.Subscript))
        owner = self._value(target.value, scope)
        if isinstance(target, ast.Subscript) and owner == _ENVIRON:
            self._set_variable(self._value(_index(target), scope), value)
        elif owner is not _DATA:
            raise _NotHarmless("it changes a module, a class or a function")
        elif isinstance(target, ast.Subscript):
            self._use_all([_index(target)], scope)

    def _bind(self, scope: _Scope, name: str, value: object) -> None:
        before = scope.names.get(name, value)
        if self._is_certain and before != value:
            self._seen.clear()  # A function that has been read may now do something else.
        elif before != value:
            self._use(before)
            self._use(value)
            value = _DATA
        scope.names[name] = value

    def _set_variable(self, name: object, value: object, only_if_unset: bool = False) -> None:
        if not (isinstance(name, _Fixed) and isinstance(name.value, str)):
            raise _NotHarmless("it sets a variable whose name is computed")
        if name.value not in self._unread_variables:
            if not (isinstance(value, _Fixed) and isinstance(value.value, (str, type(None)))):
                raise _NotHarmless(f"the value of {name.value} is computed")
            self._require_certainty(f"it sets {name.value}")
            self.steps.append(SetVariable(name.value, value.value, only_if_unset))

    # Expressions

    def _use_all(self, nodes: Sequence[ast.expr | None], scope: _Scope) -> None:
        for node in filter(None, nodes):
            self._use(self._value(node, scope))

    def _use(self, value: object) -> None:
        """The value goes where it cannot be followed, so it must be harmless whatever is done with it."""
        if isinstance(value, _Library) and not harmless.is_callable(value.name):
            raise _NotHarmless(f"it uses {value.name}")
        if isinstance(value, _Module):
            raise _NotHarmless("it passes a module on")
        if isinstance(value, (_Function, _Class)) and value not in self._seen:
            self._seen.add(value)
            if isinstance(value, _Function):
                with self._uncertain():
                    self._run(value)
            else:
                self._methods.update(value.names)
                for member in value.names.values():
                    self._use(member)

    def _run(self, function: _Function) -> None:
        node, scope = function.node, _Scope(function.scope.file, function.scope)
        scope.names.update((parameter.arg, _DATA) for parameter in _parameters(node))
        caller = self._is_certain, self._may_have_returned, self.place
        self._may_have_returned = False
        if isinstance(node, ast.Lambda):
            self._use_all([node.body], scope)
        else:
            self._block(node.body, scope)
        self._is_certain, self._may_have_returned, self.place = caller

    def _value(self, node: ast.expr, scope: _Scope) -> object:
        if isinstance(node, ast.Constant):
            return _Fixed(node.value)
        if isinstance(node, ast.Name):
            found: _Scope | None = scope
            while found and node.id not in found.names:
                found = found.outer
            return found.names[node.id] if found else _Library(f"builtins.{node.id}")
        if isinstance(node, ast.Attribute):
            return self._attribute(self._value(node.value, scope), node.attr)
        if isinstance(node, ast.Call):
            return self._call(node, scope)
        if isinstance(node, ast.Lambda):
            return self._function(node, scope, runs_at_once=True)
        if isinstance(node, ast.Subscript):
            owner, index = self._value(node.value, scope), self._value(_index(node), scope)
            return self._compute(operator.getitem, [_DATA if owner == _ENVIRON else owner, index])
        if isinstance(node, (ast.BinOp, ast.Compare)):
            return self._operation(node, scope)
        if isinstance(node, _COMBINING):
            self._use_all(_parts(node), scope)
            return _DATA
        with self._uncertain():
            if isinstance(node, _COMPREHENSIONS):
                scope = _Scope(scope.file, scope)
                for loop in node.generators:
                    self._use_all([loop.iter], scope)
                    self._assign(loop.target, _DATA, scope)
                    self._use_all(loop.ifs, scope)
            elif not isinstance(node, _BRANCHING):
                raise _NotHarmless(f"an expression of the kind {type(node).__name__}")
            self._use_all(_parts(node), scope)
        return _DATA

    def _operation(self, node: ast.BinOp | ast.Compare, scope: _Scope) -> object:
        kinds = [type(each) for each in ([node.op] if isinstance(node, ast.BinOp) else node.ops)]
        values = [self._value(part, scope) for part in _parts(node)]
        if kinds in ([ast.In], [ast.NotIn]) and values[1] == _ENVIRON:
            values[1] = _DATA
        elif kinds in ([ast.In], [ast.NotIn]) and values[1] == _SYS_PATH:
            folders = [*self.first_folders, *sys.path, *self.last_folders]
            return self._compute(lambda folder: (folder in folders) == (kinds == [ast.In]), values[:1])
        return self._compute(_OPERATORS.get(kinds[0]) if len(kinds) == 1 else None, values)

    def _compute(self, function: Callable[..., Any] | None, values: Sequence[object]) -> object:
        for value in values:
            self._use(value)
        fixed = [value.value for value in values if isinstance(value, _Fixed)]
        if function and len(fixed) == len(values):
            with contextlib.suppress(TypeError, ValueError, LookupError, ArithmeticError):
                return _Fixed(function(*fixed))
        return _DATA

    def _attribute(self, owner: object, name: str) -> object:
        if isinstance(owner, _Library):
            dotted = f"{owner.name}.{name}"
            return _DATA if dotted in harmless.DATA else _Library(dotted)
        if isinstance(owner, _Module) and name in owner.names:
            return owner.names[name]
        if name.startswith("__") and name not in harmless.SPECIAL_ATTRIBUTES:
            raise _NotHarmless(f"it uses {name}")
        return self._compute(operator.attrgetter(name) if name in ("parent", "parents") else None, [owner])

    def _call(self, node: ast.Call, scope: _Scope) -> object:
        owner = self._value(node.func.value, scope) if isinstance(node.func, ast.Attribute) else None
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        called = self._attribute(owner, method) if method else self._value(node.func, scope)
        if called == _Library("os.environ.update"):
            self._update_variables(node, scope)
            return _DATA
        values = [self._value(each, scope) for each in node.args]
        keywords = {each.arg: self._value(each.value, scope) for each in node.keywords if each.arg}
        self._use_all([each.value for each in node.keywords if not each.arg], scope)
        if called == _Library("builtins.print") and keywords.get("file") in _STREAMS:
            del keywords["file"]
        for value in (*values, *keywords.values()):
            self._use(value)
        if isinstance(called, _Library):
            return self._call_library(called.name, values, keywords)
        if isinstance(called, _Function) and called.runs_at_once and self._is_certain:
            self._run(called)
        elif isinstance(called, (_Function, _Class)):
            self._use(called)
        elif isinstance(owner, _Module) or method not in self._methods:
            raise _NotHarmless(f"it calls {method or 'a value'}, which is not known")
        elif method in ("resolve", "absolute"):
            return self._compute(lambda path: getattr(self._cwd / path, method)(), [owner])
        return _DATA

    def _call_library(self, name: str, values: list[object], keywords: dict[str, object]) -> object:
        first = values[0].value if values and isinstance(values[0], _Fixed) else None
        last = values[-1].value if values and isinstance(values[-1], _Fixed) else None
        if name == "os.environ.setdefault" and len(values) == 2:
            self._set_variable(values[0], values[1], only_if_unset=True)
        elif name == "os.environ.pop" and values:
            self._set_variable(values[0], _Fixed(None))
        elif name == "sys.path.append" and isinstance(last, str):
            self._require_certainty("it changes sys.path")
            self.last_folders.append(self._absolute(last))
        elif name == "sys.path.insert" and isinstance(last, str) and first in (0, 1):
            self._require_certainty("it changes sys.path")
            self.first_folders.insert(first, self._absolute(last))
        elif name == "logging.getLogger" and isinstance(first, str) and not first.startswith(("absl", "tensorflow")):
            return _Library("a logger")  # Which may be kept, but not used.
        elif name == "builtins.open":
            mode = values[1] if len(values) > 1 else keywords.get("mode", _Fixed("r"))
            if mode not in (_Fixed("r"), _Fixed("rt"), _Fixed("rb")):
                raise _NotHarmless("it writes a file, which the import may read")
        else:
            self._use(_Library(name))
            return self._compute(None if keywords else self._computable.get(name), values)
        return _DATA

    def _update_variables(self, node: ast.Call, scope: _Scope) -> None:
        for given in node.args:
            if not isinstance(given, ast.Dict):
                raise _NotHarmless("it sets variables whose names are computed")
            for key, value in zip(given.keys, given.values):
                self._set_variable(key and self._value(key, scope), self._value(value, scope))
        for keyword in node.keywords:
            self._set_variable(_Fixed(keyword.arg), self._value(keyword.value, scope))


def _parts(node: ast.AST) -> list[ast.expr]:
    return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]


def _index(node: ast.Subscript) -> ast.expr:
    # Python 3.8 wraps a plain index.
    return node.slice.value if type(node.slice).__name__ == "Index" else node.slice  # type: ignore[attr-defined]


def _parameters(node: ast.FunctionDef | ast.Lambda) -> list[ast.arg]:
    return [each for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]


def _first_package(node: ast.stmt) -> str:
    if isinstance(node, ast.ImportFrom) and not node.level:
        return (node.module or "").partition(".")[0]
    return node.names[0].name.partition(".")[0] if isinstance(node, ast.Import) else ""
