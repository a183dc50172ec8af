"""Noticing that several workers would each train alone. In doubt it says nothing."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator

from tfrun.core.cluster import TRAINERS
from tfrun.core.job import MODULE, SCRIPT, JobSpec, RoleSpec
from tfrun.formats.text_files import shown

# Ways to work with peers or to tell tasks apart. MirroredStrategy is none: it stays on one machine.
_SIGNS = re.compile(
    r"MultiWorker|ParameterServer|CollectiveAllReduce|TPUStrategy|[cC]luster_?(?:[rR]esolver|[sS]pec)|dtensor"
    r"|[eE]stimator|DataParallel|ModelParallel|task_index|TF_CONFIG|TFRUN_TASK|WORKER_NUMBER"
)
# Ways to run code that no import names.
_HIDES_CODE = re.compile(
    r"'(?:importlib|runpy|subprocess|__import__|exec|eval)'|id='sys'[^=]*=[^=]*attr='path'"
    r"|id='getattr'.{0,120}'distribute'"
)
_TRAINS = {"tensorflow", "keras", "tf_keras"}
# Any other package from outside the project may be what makes the strategy.
_MAKES_NO_STRATEGY = {
    *sys.stdlib_module_names,
    *_TRAINS,
    *("absl", "click", "cv2", "h5py", "matplotlib", "mlflow", "numpy", "pandas", "PIL", "pyarrow", "requests"),
    *("scipy", "seaborn", "sklearn", "tensorboard", "tensorflow_datasets", "tensorflow_hub", "tqdm", "wandb", "yaml"),
}
_MOST_SOURCE_BYTES = 2**20


class _CannotTell(Exception):
    """The script may well distribute."""


def distribution_warning(spec: JobSpec, project: str) -> str | None:
    """Reads the script and all that it imports from the project, and runs none of it."""
    trainers = [role for role in spec.roles if role.name in TRAINERS]
    count = sum(role.count for role in trainers)
    if count < 2 or spec.cluster_flags or len({role.program.target for role in trainers}) > 1:
        return None
    try:
        if not _TRAINS & _outside_imports(trainers[0], project):
            return None
    except (_CannotTell, OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    program = trainers[0].program
    return (
        f"{shown(program.target) if program.kind == SCRIPT else program.target} shows no sign of distribution, so "
        f"each of the {count} tasks would train a whole model alone. Build the model in the scope of a "
        "tf.distribute.MultiWorkerMirroredStrategy, as `tfrun init` does, or use -w 1."
    )


def _outside_imports(role: RoleSpec, project: str) -> set[str]:
    program = role.program
    roots = [project, os.path.join(project, "src")]
    if program.kind == SCRIPT:
        roots.insert(0, os.path.dirname(program.target))
        to_read = [program.target]
    elif program.kind == MODULE:
        to_read = _files_of(f"{program.target}.__main__", roots)
    else:
        raise _CannotTell
    seen, outside, room = set(to_read), set(), _MOST_SOURCE_BYTES
    while to_read:
        path = to_read.pop()
        room -= os.path.getsize(path)
        if room < 0 or not os.path.isfile(path):
            raise _CannotTell
        for module, level in _imports(path):
            folders = [os.path.normpath(os.path.join(path, *[os.pardir] * level))] if level else roots
            files, package = _files_of(module, folders), module.partition(".")[0]
            to_read += [file for file in files if file not in seen]
            seen.update(files)
            if not files and not level:
                outside.add(package)
    if outside - _MAKES_NO_STRATEGY:
        raise _CannotTell
    return outside


def _imports(path: str) -> Iterator[tuple[str, int]]:
    """Each dotted name that the file may import, with the number of dots before it."""
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(file.read())
    # Unlike the source, this has no comments.
    code = ast.dump(tree)
    if _SIGNS.search(code) or _HIDES_CODE.search(code):
        raise _CannotTell
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((".".join(filter(None, [node.module, alias.name])), node.level) for alias in node.names)


def _files_of(module: str, folders: list[str]) -> list[str]:
    """The files that importing it would run: those of its packages, and its own."""
    parts = module.split(".")
    stems = [os.path.join(folder, *parts[:depth]) for folder in folders for depth in range(1, len(parts) + 1)]
    return [
        path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")) if os.path.isfile(path)
    ]
