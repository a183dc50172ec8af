"""Reading from a script's first lines how it will import TensorFlow, so that even its first start can be warm."""

from __future__ import annotations

import ast
import os
import sys
from typing import Any

from tfrun.core.job import SCRIPT, Program

# Importing these sets nothing that TensorFlow reads. Any other module might, the project's own above all.
_HARMLESS = sys.stdlib_module_names | {"absl", "numpy", "pandas"}


def recipe_of(program: Program, cwd: str) -> dict[str, Any] | None:
    """A recipe of runtime.warm, if only harmless imports and fixed variables come before `import tensorflow`."""
    if program.kind != SCRIPT:
        return None
    path = os.path.realpath(os.path.join(cwd, program.target))
    try:
        with open(path, "rb") as file:
            statements = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):
        return None
    folder = os.path.dirname(path)
    variables: dict[str, str] = {}
    defaults: dict[str, str] = {}
    for statement in statements:
        match statement:
            case ast.Expr(ast.Constant()):
                modules = []
            case ast.Import(names):
                modules = [alias.name for alias in names]
            case ast.ImportFrom(str(module), level=0):
                modules = [module]
            case ast.Assign([ast.Subscript(target, ast.Constant(str(name)))], ast.Constant(str(value))) if (
                ast.unparse(target) == "os.environ"
            ):
                modules, variables[name] = [], value
            case ast.Expr(ast.Call(called, [ast.Constant(str(name)), ast.Constant(str(value))], [])) if (
                ast.unparse(called) == "os.environ.setdefault"
            ):
                modules = []
                defaults.setdefault(name, value)
            case _:
                return None
        for package in (module.partition(".")[0] for module in modules):
            if any(os.path.exists(os.path.join(folder, package + end)) for end in (".py", "/__init__.py")):
                return None
            if package == "tensorflow":
                return {"variables": variables, "defaults": defaults, "folders": [folder]}
            if package not in _HARMLESS:
                return None
    return None
