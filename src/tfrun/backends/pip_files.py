"""`--pip` and `-r` for a pip that runs on a cluster: its arguments, and the files of this machine that they name."""

from __future__ import annotations

import os
import shlex
from urllib.parse import quote, urlsplit

from tfrun.backends.shipping import path_in_copy, refuse_home_folder, workdir_of
from tfrun.config.plan import Plan
from tfrun.packing import pip_paths
from tfrun.packing.pip_paths import LINKS, REQUIREMENTS, Reference
from tfrun.packing.project import EXTRAS, list_project
from tfrun.runtime.files import is_inside


class PipFiles:
    """Gathers the files that pip will read on a cluster, and rewrites the paths that would not hold there."""

    def __init__(self, plan: Plan, code_dir: str, beside_project: bool) -> None:
        """`files` will be unpacked in `code_dir`, where the project's own are too if they are `beside_project`."""
        self._code_dir, self._beside_project = code_dir, beside_project
        self.files: dict[str, str | bytes] = {}
        self._plan, self._root = plan, plan.options.project
        self._names: dict[str, str] = {}

    def arguments(self) -> list[str]:
        """For `pip install` in the tasks' working folder. Call it before reading `files`."""
        options = self._plan.options
        packages = [word for path in options.requirements or () for word in ("-r", self._requirements_argument(path))]
        packages += [self._moved(spec, self._plan.cwd, in_a_file=False) for spec in options.pip or ()]
        return packages and [*packages, *_index_arguments(options.pip_index)]

    @property
    def installs_project(self) -> bool:
        """Whether the project itself is among the packages. Its files are then not all in `files`."""
        return self._root in self._names

    def _requirements_argument(self, path: str) -> str:
        name = self._add_requirements(path)
        return path_in_copy(os.path.join(self._root, name), self._root, workdir_of(self._plan))

    def _moved(self, line: str, beside: str, in_a_file: bool = True, always: bool = False) -> str:
        """The line as it must be on the cluster. With `always`, its path is made absolute even if it would hold."""
        found = pip_paths.reference_in(line, self._plan.cwd, beside)
        # An absolute folder of wheels elsewhere is taken to be in the image, or on a mount.
        if not found or (found.kind == LINKS and not found.is_relative and not is_inside(found.path, self._root)):
            return line
        name = self._add_requirements(found.path) if found.kind == REQUIREMENTS else self._add_package(found)
        is_in_place = os.path.normpath(os.path.join(self._root, name)) == found.path
        if found.is_relative and is_in_place and is_inside(self._plan.cwd, self._root) and not always:
            return line
        before, written, after = line[: found.span[0]], line[slice(*found.span)], line[found.span[1] :]
        path = os.path.normpath(f"{self._code_dir}/{name}")
        if "file:" in written:
            return f"{before}file://{quote(path)}{after}"
        return before + (shlex.quote(path) if in_a_file and before.strip() else path) + after

    def _add_requirements(self, path: str) -> str:
        if path not in self._names:
            name = self._names[path] = self._name_of(path)
            lines, beside = pip_paths.lines_of(path), os.path.dirname(path)
            self.files[name] = path
            if [self._moved(line, beside) for line in lines] != lines:
                # The user's own file stays as it is, for `rerun`.
                name = self._names[path] = f"{EXTRAS}/requirements/{name}"
                self.files[name] = "\n".join(self._moved(line, beside, always=True) for line in lines).encode()
        return self._names[path]

    def _add_package(self, found: Reference) -> str:
        path = found.path
        name = self._names.setdefault(path, self._name_of(path))
        if os.path.isfile(path):
            self.files[name] = path
        elif found.kind == LINKS:
            self.files |= {
                os.path.normpath(f"{name}/{os.path.basename(each)}"): each for each in pip_paths.archives_in(path)
            }
        elif path != self._root or not self._beside_project:
            refuse_home_folder(path)
            inner = list_project(path, ("/build/", "*.egg-info/", *(self._plan.options.exclude or ())))
            self.files |= {os.path.normpath(f"{name}/{each}"): source for each, source in inner.items()}
        return name

    def _name_of(self, path: str) -> str:
        if is_inside(path, self._root):
            return os.path.relpath(path, self._root)
        return f"{EXTRAS}/packages/{len(self._names)}/{os.path.basename(path)}"


def _index_arguments(index: str | None) -> list[str]:
    if not index:
        return []
    # pip passes over an index without TLS unless its host is named. The user has just named it.
    trusted = ["--trusted-host", str(urlsplit(index).hostname)] if index.startswith("http://") else []
    return ["--index-url", index, *trusted]
