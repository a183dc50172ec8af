"""Which Python environment the options mean for each role, on a backend that sends one."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from dataclasses import dataclass

from tfrun.backends import home
from tfrun.config.plan import Plan
from tfrun.config.scripts import find_python
from tfrun.config.values import URL
from tfrun.config.yarn_values import ON_NODES
from tfrun.core.errors import BadInput
from tfrun.packing import environments


@dataclass(frozen=True)
class Choice:
    """With nothing set, the current environment."""

    archive: str | None = None
    pip: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    index: str | None = None
    # A folder that the nodes have.
    folder: str | None = None

    def describe(self, target: environments.Target) -> str:
        """Packs nothing. Raises BadInput."""
        if self.folder:
            return f"{self.folder}, on the nodes"
        if self.archive and re.match(URL, self.archive):
            return self.archive
        return environments.check(target, pip=self.pip, requirements=self.requirements, archive=self.archive)

    def pack(self, target: environments.Target, archive: str | None, hdfs: bool = False) -> environments.Environment:
        """`archive` is this machine's copy of the ready one, if there is one."""
        # In a file, since the URL may hold a password.
        with tempfile.NamedTemporaryFile("w") as index:
            print(f"--index-url {self.index}", file=index, flush=True)
            files = [*self.requirements, *([index.name] if self.index else [])]
            return environments.task_environment(
                cache_dir(), target, pip=self.pip, requirements=files, archive=archive, hdfs=hdfs
            )


def cache_dir() -> str:
    return os.environ.get("TFRUN_CACHE_DIR") or home.private_dir("environments")


def target_of(plan: Plan) -> environments.Target:
    # A pickled function loads only in the Python that made it.
    python = find_python(plan.options.python or (sys.executable if plan.call else None))
    if python is None:
        raise BadInput(
            f"--python: {plan.options.python} was not found. It names the Python of this machine that is sent."
        )
    return environments.Target(
        python=python, ship_python=plan.options.ship_python, node_python=plan.options.node_python
    )


def choice_of(plan: Plan, role: str) -> Choice:
    ready, pip, requirements = (plan.of_role(role, name) for name in ("environment", "pip", "requirements"))
    if pip is None and requirements is None:
        pip, requirements = plan.options.pip, plan.options.requirements
        # The job's packages are for the roles that have no ready environment.
        if ready and not all(plan.of_role(other, "environment") for other in plan.spec.counts):
            pip = requirements = None
    if ready and (pip or requirements):
        raise BadInput("--environment is used as it is, so --pip and -r cannot add to it. Use one or the other.")
    if ready:
        return Choice(folder=ready.removeprefix(ON_NODES)) if ready.startswith(ON_NODES) else Choice(archive=ready)
    index = plan.options.pip_index if pip or requirements else None
    return Choice(pip=tuple(pip or ()), requirements=tuple(requirements or ()), index=index)
