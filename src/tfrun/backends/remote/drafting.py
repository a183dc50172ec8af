"""From a plan to a job for hosts. This needs no connection."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, cast

from tfrun.backends import shipping
from tfrun.backends.base import MASK, lost_timeout_problems
from tfrun.backends.describing import preview_variables, unshared_outputs_warnings, with_warnings
from tfrun.backends.remote.host import layout
from tfrun.backends.remote.shell import PYTHONS
from tfrun.backends.submitting import new_document
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.core.errors import BadInput
from tfrun.core.serialization import to_plain
from tfrun.core.units import format_bytes
from tfrun.packing.archives import Archive, pack, runtime_files
from tfrun.runtime.record.job_document import Input

# `conda activate` is a function, which .bashrc defines only for a shell that someone types in.
_DEFINE_CONDA = """\
declare -F conda >/dev/null || conda() {
    unset -f conda; eval "$("${CONDA_EXE:-conda}" shell.bash hook)"; conda "$@"
}
"""
_BEFORE_SETUP = f"""\
tfrun_stop() {{
    set +x; trap - EXIT
    [ "$1" = 0 ] && tfrun_fix=' The job starts in that same shell, so it must not exit.' || tfrun_fix=
    echo "{layout.SETUP_FAILED} $1 on $(uname -n).$tfrun_fix" >&2; exit 1
}}
trap 'tfrun_stop $?' EXIT; trap 'trap - EXIT; exit 143' TERM"""
_AFTER_SETUP = """\
tfrun_code=$?; [ $tfrun_code = 0 ] || tfrun_stop $tfrun_code
trap - EXIT TERM; cd "$tfrun_folder"\
"""
_MAIN = "backends/remote/host/boot.py"
_HOST_SIDE = ("backends/__init__.py", "backends/remote/__init__.py", "backends/remote/host")


@dataclass(frozen=True)
class Cached:
    """An archive for the hosts' caches. `open` is called only if one of them lacks it."""

    name: str
    what: str
    open: Callable[[], IO[bytes]]
    unpack: bool = True


@dataclass
class Draft:
    job: layout.RemoteDocument
    project: shipping.PackedProject
    # By the name of each one's link in the run's folder.
    cached: dict[str, Cached]
    warnings: list[str]
    # For the case that the tasks turn out not to share a folder.
    unshared_warnings: list[str]
    # On Slurm: the time limit of each allocation, which `stage` settles.
    time_s: float = 0.0

    def preview(self, plan: Plan) -> dict[str, Any]:
        project = self.project
        roles = {
            role.name: {"count": role.count, "program": to_plain(role.program), "env": dict.fromkeys(role.env, MASK)}
            for role in project.spec.roles
        }
        return {
            "name": plan.spec.name,
            "roles": roles,
            **preview_variables(plan.spec, lambda task: f"<host of {task}>:<port>"),
            "code": {"folder": plan.options.project, "size": format_bytes(project.code.size), "files": project.names},
            **{key: getattr(plan.options, key) for key in ("input", "store")},
        }


def draft(plan: Plan, hosts: list[str], backend: str, linked_inputs: dict[str, Input] | None = None) -> Draft:
    """`linked_inputs` are those that are not sent with the project. Raises BadInput."""
    options = plan.options
    addresses = [("--store", options.store or ""), *(("--input", each) for each in (options.input or {}).values())]
    problems = [
        f"{flag}: {plan.kind.title} cannot use {address}. Write a path, or s3://BUCKET/path."
        for flag, address in addresses
        if re.match(URL, address) and not address.startswith(("s3://", "gs://"))
    ]
    if problems := [*problems, *shipping.podless_problems(plan), *lost_timeout_problems(plan)]:
        raise BadInput(*problems)
    project = shipping.pack_project(plan, with_inputs=linked_inputs is None)
    urls: dict[str, Input] = {
        name: {"url": each} for name, each in (options.input or {}).items() if re.match(URL, each)
    }
    project.workspace["inputs"].update({**(linked_inputs or {}), **urls})
    own = {"hosts": hosts, "setup": options.setup or "", "interface": options.interface, "store_dir": None}
    # Where its files go is known only once the hosts have been asked.
    job = new_document(plan, with_warnings(project.spec, plan, project.warnings), None, "", None, project)
    code = Cached(f"code-{project.code.sha256[:32]}", "the project", functools.partial(opened, project.code), False)
    cached = {layout.RUNTIME_LINK: _runtime(backend), layout.CODE_LINK: code}
    unshared = unshared_outputs_warnings(plan, "use --store with a path that every host mounts")
    return Draft(cast("layout.RemoteDocument", {**job, **own}), project, cached, project.warnings, unshared)


def opened(archive: Archive) -> IO[bytes]:
    """A copy, which may be closed."""
    archive.file.seek(0)
    return open(os.dup(archive.file.fileno()), "rb")


def start_script() -> str:
    """It runs the runtime in the first Python that is new enough. Its arguments are those of `host/boot.py`."""
    return f"""\
for python in "${{TFRUN_OWN_PYTHON-}}" {PYTHONS}; do
    if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' </dev/null 2>/dev/null; then
        exec "$python" -I -S {layout.LINKS_DIR}/{layout.RUNTIME_LINK} "$@"
    fi
done
echo "tfrun: $(uname -n) has no Python 3.8 or later. Load one with --setup." >&2
exit 127
"""


def evaluating(setup: str) -> str:
    """A command for bash that runs `--setup` in that shell."""
    return "eval " + shlex.quote(_DEFINE_CONDA * bool(re.search(r"\bconda +activate\b", setup)) + setup)


def after_setup(setup: str, *arguments: str, folder: str = "", run_dir: str = "") -> str:
    """Lines for bash that run `--setup` in `folder` or the home, and then the start script.

    That is in `run_dir`, or else where the lines began.
    """
    if not setup:
        return f"exec sh {layout.START_SCRIPT} {shlex.join(arguments)}\n"
    # Not by way of `sh`, which may drop exported functions. The next allocation needs `module` too.
    start = f". ./{layout.START_SCRIPT} {shlex.join(arguments)}\n"
    lines = [f"tfrun_folder={shlex.quote(run_dir) if run_dir else '$PWD'}", shlex.join(["cd", *filter(None, [folder])])]
    # On a line of its own: before `||`, bash would ignore a `set -e` in it.
    lines += [_BEFORE_SETUP, f"{evaluating(setup)} </dev/null >&2", _AFTER_SETUP, start]
    return "\n".join(lines)


def _runtime(backend: str) -> Cached:
    files = runtime_files(_MAIN, (*_HOST_SIDE, f"backends/{backend}/__init__.py", f"backends/{backend}/host"))
    digest = hashlib.sha256(repr(sorted(files)).encode() + b"\0".join(files[name] for name in sorted(files)))
    return Cached(f"runtime-{digest.hexdigest()[:32]}", "tfrun", lambda: opened(pack(files, "Packing tfrun")))
