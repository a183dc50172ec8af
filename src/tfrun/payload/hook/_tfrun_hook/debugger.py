"""Gives pdb a terminal, since a task has none. `breakpoint()` calls pdb unless PYTHONBREAKPOINT says otherwise."""

import sys

from .after_import import after_import


def install(folder: str, is_attachable: bool) -> None:
    """Patch pdb now or when it is imported. `folder` is the task's own, and private to the job's owner."""

    def patch() -> None:
        # The project may have a pdb.py of its own.
        if hasattr(sys.modules["pdb"], "Pdb"):
            from .remote_pdb import replace_pdb_class

            replace_pdb_class(sys.modules["pdb"], folder, is_attachable)

    after_import("pdb", patch)
