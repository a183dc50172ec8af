"""Which files of a project go to a cluster."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tfrun.core.errors import BadInput
from tfrun.core.units import format_bytes
from tfrun.packing.ignore_rules import Rules, git_output, is_ignored, patterns, rules_above, rules_in
from tfrun.runtime.files import is_inside

MAX_FILES = 100_000
_IGNORE_FILES = (".gitignore", ".tfrunignore")
_NEVER = (".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_LARGEST_NAMED = 3
# In a copy of a project, this folder holds what travels with it.
EXTRAS = ".tfrun"
_AS_SENT_MARK = f"{EXTRAS}/as-sent"


def list_project(root: str, exclude: Iterable[str], imported: Iterable[str] = ()) -> dict[str, str]:
    """Map each file's name in the copy to its path here. Links are followed, as they would dangle there.

    .gitignore does not hold for what git tracks, or for `imported` modules. .tfrunignore and `exclude` always do.
    """
    # A shell turns `~/project/data` into a whole path.
    from_root = [pattern.removeprefix(root) if pattern.startswith(f"{root}/") else pattern for pattern in exclude]
    excluded = [(root, patterns([f"/{EXTRAS}/", *from_root]))]
    if os.path.exists(os.path.join(root, _AS_SENT_MARK)):
        return dict(_walk(root, "", None, excluded, ()))
    files = dict(_walk(root, "", rules_above(root, _IGNORE_FILES), excluded, ()))

    @functools.cache
    def own_rules(folder: str) -> Rules | None:
        """The .tfrunignore files that hold in a folder, or None if the folder is left out."""
        above = rules_above(root, _IGNORE_FILES[1:]) if folder == root else own_rules(os.path.dirname(folder))
        if above is None or (folder != root and _is_left_out(folder, True, [*above, *excluded])):
            return None
        return [*above, *rules_in(folder, _IGNORE_FILES[1:])]

    def add(path: str) -> None:
        rules = own_rules(os.path.dirname(path))
        if rules is not None and os.path.isfile(path) and not _is_left_out(path, False, [*rules, *excluded]):
            files[os.path.relpath(path, root)] = path

    for name in git_output(root, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]:
        if name not in files:
            add(os.path.join(root, name))
    for path in [path for path in imported if os.path.relpath(path, root) not in files]:
        for each in _package_files(os.path.dirname(path)) if os.path.basename(path) == "__init__.py" else [path]:
            add(each)
    return files


def included(root: str, paths: Iterable[str]) -> dict[str, str]:
    """All under these paths, ignored or not. From outside the project, it lands at the copy's top."""
    return {name: file for path in paths for name, file in files_under(path, name_in_copy(path, root)).items()}


def mark_as_sent(root: str) -> None:
    """Mark a folder that was unpacked from a job's archive, so that its ignore files are not applied again."""
    os.makedirs(os.path.join(root, EXTRAS), exist_ok=True)
    with open(os.path.join(root, _AS_SENT_MARK), "w"):
        pass


def is_environment(folder: str) -> bool:
    """Whether it is a virtual environment or one of conda's."""
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def name_in_copy(path: str, root: str) -> str:
    return os.path.relpath(path, root) if is_inside(path, root) else os.path.basename(path)


def files_under(path: str, name: str) -> dict[str, str]:
    """All of a file or folder, with no regard to ignore files, under a new name."""
    if not os.path.isdir(path):
        return {name: path}
    return dict(_walk(path, "" if name == os.curdir else f"{name}/", None, [], ()))


def check_size(
    files: dict[str, str],
    root: str,
    limit_bytes: int,
    asked_by: Mapping[str, str] | None = None,
    is_fixed: bool = False,
) -> None:
    """`asked_by` gives the option that asks for a file, where `--exclude` could not leave it out.

    A limit that `is_fixed` is not the one that `--max-project-size` raises.
    """
    total = sum(map(os.path.getsize, files.values()))
    if total <= limit_bytes:
        return
    sizes: Counter[str] = Counter()
    for name, path in files.items():
        sizes[(asked_by or {}).get(name) or "".join(name.partition("/")[:2])] += os.path.getsize(path)
    largest = [(name, size) for name, size in sizes.most_common(_LARGEST_NAMED) if size * 20 >= total]
    largest = largest or sizes.most_common(_LARGEST_NAMED)
    options = set((asked_by or {}).values())
    flags = " ".join(f"--exclude {name}" for name, _ in largest if name not in options)
    fixes = [f"Leave them out with {flags} or in .tfrunignore"] if flags else []
    if any(name in options for name, _ in largest):
        fixes.append(
            f"{'keep' if flags else 'Keep'} large files where the cluster can read them, and give that address"
        )
    raise BadInput(
        f"the project in {root} holds {format_bytes(total)}, over the limit of {format_bytes(limit_bytes)}. "
        "Nothing was submitted.\n"
        f"  largest: {', '.join(f'{name} {format_bytes(size)}' for name, size in largest)}\n"
        f"  {', '.join(fixes)}{'' if is_fixed else ', or raise --max-project-size'}."
    )


def _package_files(folder: str) -> Iterator[str]:
    """The modules of a package and its subpackages, with their settings. Data beside them is left out."""
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if os.path.isfile(os.path.join(parent, name, "__init__.py"))]
        yield from (os.path.join(parent, name) for name in names if name.endswith((".py", ".so", ".yaml", ".yml")))


def _is_left_out(path: str, is_folder: bool, rules: Rules) -> bool:
    if os.path.basename(path) in _NEVER or is_ignored(path, is_folder, rules):
        return True
    return is_folder and is_environment(path)


def _walk(
    folder: str, prefix: str, rules: Rules | None, excluded: Rules, above: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    if real in above:
        return
    rules = None if rules is None else [*rules, *rules_in(folder, _IGNORE_FILES)]
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise BadInput(f"{folder} cannot be read ({error.strerror}). Leave it out with --exclude.") from error
    count, all_rules = 0, [*(rules or ()), *excluded]
    for entry in entries:
        is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
        if _is_left_out(entry.path, is_folder, all_rules):
            continue
        if not is_folder:
            is_file = os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file()
            found: Iterable[tuple[str, str]] = [(prefix + entry.name, entry.path)] if is_file else []
        else:
            found = _walk(entry.path, f"{prefix}{entry.name}/", rules, excluded, (*above, real))
        for item in found:
            count += 1
            if count > MAX_FILES:
                raise BadInput(
                    f"{folder} holds over {MAX_FILES} files, too many to send. Leave data out with --exclude "
                    "or in .tfrunignore, or name the code's own folder with --project."
                )
            yield item
