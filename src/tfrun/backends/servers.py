"""Running some of tfrun's modules in a far Python that has no tfrun, or another release of it."""

from __future__ import annotations

import importlib.util
import json

STORE_MODULES = tuple(
    f"tfrun.runtime.{name}" for name in ("debug", "files", "storage.store", "storage.folder", "storage.remote")
)
# For `python -c`. It reads `sources` from stdin, and calls `main` of the last module with its own arguments.
LOADER = """
import json, sys
for name, source in json.loads(sys.stdin.buffer.readline()):
    module = sys.modules[name] = type(sys)(name)
    exec(source, vars(module))
    package, _, own = name.rpartition(".")
    setattr(sys.modules.setdefault(package, type(sys)(package)), own, module)
module.main(*sys.argv[1:])
"""


def sources(modules: tuple[str, ...]) -> bytes:
    """Each module may import only those before it."""

    def read(name: str) -> str:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin, "it is one of ours"
        with open(spec.origin, encoding="utf-8") as file:
            return file.read()

    return json.dumps([(name, read(name)) for name in modules]).encode() + b"\n"
