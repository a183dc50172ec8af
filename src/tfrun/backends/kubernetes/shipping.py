"""What travels to the pods: the project's archive, and the job with its paths as they will be there."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from tfrun.backends.base import CALL_INPUT
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import locate
from tfrun.core.job import MODULE, SCRIPT, JobSpec, RoleSpec
from tfrun.formats.plan import Plan
from tfrun.formats.text_files import shown
from tfrun.formats.values import URL
from tfrun.packing.archives import Archive, pack
from tfrun.packing.folders import is_inside
from tfrun.packing.project import check_size, files_under, name_in_copy, project_files

_INPUTS = f"{layout.EXTRAS}/inputs"
_LIBRARIES = f"{layout.EXTRAS}/libraries"


@dataclass
class Shipment:
    spec: JobSpec
    code: Archive
    # The folder that was packed, and the caller's place in it.
    root: str
    workdir: str
    pip_arguments: list[str]
    inputs: dict[str, dict[str, Any]]
    import_paths: list[str]
    warnings: list[str] = field(default_factory=list)


def sends_project(plan: Plan) -> bool:
    """A TFJob's code is in its image, unless options name code that is here."""
    has_own_code = any(role.program.kind in (SCRIPT, MODULE) for role in plan.spec.roles)
    return not plan.templates or has_own_code or bool(plan.call or plan["include"])


def prepare(plan: Plan) -> Shipment:
    root, cwd = plan["project"], plan.cwd
    workdir = os.path.relpath(cwd, root) if is_inside(cwd, root) else os.curdir
    scripts = list(dict.fromkeys(role.program.target for role in plan.spec.roles if role.program.kind == SCRIPT))
    requirements = plan["requirements"] or []
    limit_bytes = plan["max_project_size"]
    if sends_project(plan):
        files = project_files(root, [*(plan["include"] or ()), *requirements, *scripts], plan["exclude"], limit_bytes)
    else:
        files = {name_in_copy(path, root): path for path in requirements}
    inputs = _inputs(plan, files)
    check_size(files, root, limit_bytes)
    contents: dict[str, str | bytes] = dict(files)
    import_paths = []
    if plan.call:
        import cloudpickle

        contents[f"{_INPUTS}/{CALL_INPUT}"] = plan.call
        inputs[CALL_INPUT] = {"path": f"{layout.CODE_DIR}/{_INPUTS}/{CALL_INPUT}", "shown": "the function"}
        contents.update(files_under(os.path.dirname(cloudpickle.__file__), f"{_LIBRARIES}/cloudpickle"))
        own = [path for path in map(os.path.abspath, sys.path) if is_inside(path, root) and "-packages" not in path]
        import_paths = list(dict.fromkeys([_LIBRARIES, workdir, *(os.path.relpath(path, root) for path in own)]))

    def there(path: str) -> str:
        relative = os.path.relpath(name_in_copy(path, root), workdir)
        return os.path.join(os.curdir, relative) if relative.startswith("-") else relative

    def moved(role: RoleSpec) -> RoleSpec:
        if role.program.kind != SCRIPT:
            return role
        return replace(role, program=replace(role.program, target=there(role.program.target)))

    packages = [*(word for path in requirements for word in ("-r", there(path))), *(plan["pip"] or ())]
    return Shipment(
        spec=replace(plan.spec, roles=tuple(map(moved, plan.spec.roles))),
        code=pack(contents, "Packing the project"),
        root=root,
        workdir=workdir,
        pip_arguments=packages and [*packages, *_index_arguments(plan["pip_index"])],
        inputs=inputs,
        import_paths=import_paths,
        warnings=[
            f"{shown(script)} is outside the project, so it is sent without the files beside it. See --project."
            for script in scripts
            if not is_inside(script, root)
        ],
    )


def _inputs(plan: Plan, files: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Where each input is found in a pod. Those on this machine are added to `files`."""
    inputs: dict[str, dict[str, Any]] = {}
    for name, address in (plan["input"] or {}).items():
        if not re.match(URL, address):
            files.update(files_under(address, f"{_INPUTS}/{name}"))
            inputs[name] = {"path": f"{layout.CODE_DIR}/{_INPUTS}/{name}", "shown": f"{address} (it is empty)"}
            continue
        place = locate("--input", address)
        if "claim" in place:
            path = f"{layout.CLAIMS_MOUNT}/{place['claim']}/{place['path']}"
            inputs[name] = {"claim": place["claim"], "path": path, "shown": address}
        else:
            inputs[name] = place
    return inputs


def _index_arguments(index: str | None) -> list[str]:
    if not index:
        return []
    # pip passes over an index without TLS unless its host is named. The user has just named it.
    trusted = ["--trusted-host", str(urlsplit(index).hostname)] if index.startswith("http://") else []
    return ["--index-url", index, *trusted]
