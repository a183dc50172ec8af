"""Putting an interpreter and packages together, for each kind of environment."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

from tfrun.core.errors import BadInput
from tfrun.packing.environments import hdfs, installed, interpreters, launcher, libraries, pex, requirements, unpack
from tfrun.packing.environments.cache import Draft
from tfrun.packing.environments.interpreters import SHIP_ADVICE, Interpreter
from tfrun.packing.environments.local import LocalPython
from tfrun.packing.environments.model import Target
from tfrun.packing.environments.tree import Tree

_BESIDE_SITE = ("bin/", "share/", "etc/")


@dataclasses.dataclass
class Builder:
    """Makes the Draft of each kind of environment. `work` is a folder whose files last until the draft is packed."""

    target: Target
    local: LocalPython
    work: str
    wants_hdfs: bool = False

    def current(self, site: Tree, conda: Tree) -> Draft:
        python = self._python()
        self._require_version(python, self.local.version, f"the environment in {self.local.prefix}")
        if python.machine != self.local.machine:
            raise BadInput(
                f"the environment in {self.local.prefix} is for {self.local.machine}, and the nodes' Python for "
                f"{python.machine}. Name the packages with --pip or -r."
            )
        if conda:
            return self._assemble(dataclasses.replace(python, tree=conda), site, {}, carry_libraries=False)
        return self._assemble(python, site, {}, carry_libraries=True)

    def built(self, pip: Sequence[str], files: Sequence[str]) -> Draft:
        python = self._python()
        site, top = self._install(python, "packages", pip, files, dependencies=True)
        return self._assemble(python, site, top, python.is_local)

    def ready(self, archive: str) -> Draft:
        folder = unpack.unpack(archive, os.path.join(self.work, "archive"))
        top: Tree = {}
        if interpreters.versions_in(folder, "os.py"):
            python = interpreters.in_prefix(folder, archive, self.local)
            site = self._site_of(folder, python.version)
        elif os.path.isfile(os.path.join(folder, "PEX-INFO")):
            python = self._python()
            site, top = pex.contents(folder, archive, python, self.work)
        elif versions := interpreters.versions_in(folder, "site-packages"):
            python = self._python()
            self._require_version(python, versions[0], archive)
            site = self._site_of(folder, python.version)
            if foreign := next((name for name in site if name.endswith(("-darwin.so", ".pyd"))), None):
                raise BadInput(f"{archive} was not made on Linux: it holds {foreign}. Use --pip or -r instead.")
        else:
            raise BadInput(
                f"{archive} is no Python environment: it has neither PEX-INFO nor lib/python3.X at its top. "
                "Give a pex, or an archive from conda-pack or venv-pack."
            )
        return self._assemble(python, site, top, python.is_local)

    def for_agents(self, site: Tree, top: Tree) -> Draft:
        python = self._python()
        return self._assemble(python, site, top, python.is_local)

    def _python(self) -> Interpreter:
        interpreters.check_target(self.target, self.local)
        return interpreters.interpreter(self.target, self.local, self.work)

    def _site_of(self, folder: str, version: str) -> Tree:
        return installed.merge(filter(os.path.isdir, [os.path.join(folder, launcher.site_folder(version))]))

    def _require_version(self, python: Interpreter, version: str, what: str) -> None:
        if python.version != version:
            raise BadInput(
                f"{what} is for Python {version}, and the nodes would run {python.version}. {SHIP_ADVICE} "
                f"It must be {version}."
            )

    def _install(
        self, python: Interpreter, name: str, pip: Sequence[str], files: Sequence[str], dependencies: bool
    ) -> tuple[Tree, Tree]:
        folder = os.path.join(self.work, name)
        requirements.install(python, folder, pip, files, dependencies)
        site = installed.merge([folder])
        return site, {name: site.pop(name) for name in list(site) if name.startswith(_BESIDE_SITE)}

    def _assemble(self, python: Interpreter, site: Tree, top: Tree, carry_libraries: bool) -> Draft:
        if self.wants_hdfs and (plugin := hdfs.missing_plugin(installed.versions(site))):
            site = self._install(python, "plugin", [plugin], (), dependencies=False)[0] | site
        packages = installed.versions(site)
        notes: list[str] = []
        tree = top | installed.lay_out(site, launcher.site_folder(python.version), notes) | python.tree
        if carry_libraries and not python.node_python:
            # A given interpreter brings its own.
            tree |= libraries.needed_by({n: e for n, e in tree.items() if python.is_local or n not in python.tree})
        launcher.make_relocatable(tree, python.version, python.node_python, hdfs.has_plugin(packages))
        if python.runnable is None:
            notes.append(
                f"the environment has no bytecode, so imports will be slow. Put a python{python.version} on this "
                "machine's PATH to compile it."
            )
        return Draft(tree, python.version, python.runnable, packages, notes)
