"""Runs at each start of a packed Python, from a .pth file. It travels, so it keeps to Python 3.8 and imports little."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SAVED = "TFRUN_SAVED_"


def start(load_tensorflow_io: bool) -> None:
    # What the launcher set has done its work, and would mislead the node's own programs.
    for saved in [name for name in os.environ if name.startswith(SAVED)]:
        name, value = saved[len(SAVED) :], os.environ.pop(saved)
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
    sys.executable = os.path.abspath(os.path.join(__file__, "../../../../bin/python"))
    if load_tensorflow_io and not any(isinstance(finder, _AfterTensorFlow) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterTensorFlow())


class _AfterTensorFlow:
    """Imports tensorflow_io, which registers hdfs://, as soon as TensorFlow has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "tensorflow":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_both(module: Any) -> None:
            execute(module)
            try:
                __import__("tensorflow_io")
            except Exception as error:
                print(f"tfrun: hdfs:// will not work, as tensorflow_io did not load: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_both
        return spec
