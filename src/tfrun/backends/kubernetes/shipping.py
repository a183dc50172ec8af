"""What travels to the pods: the project's archive, and where its inputs and packages will be found there."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import locate
from tfrun.backends.shipping import INPUTS, PackedProject, pack_project, path_in_copy
from tfrun.formats.plan import Plan
from tfrun.formats.values import URL


@dataclass
class Shipment(PackedProject):
    pip_arguments: list[str]
    inputs: dict[str, dict[str, Any]]


def prepare(plan: Plan) -> Shipment:
    inputs = {name: _remote(address) for name, address in (plan["input"] or {}).items() if re.match(URL, address)}
    requirements = plan["requirements"] or []
    project = pack_project(plan, requirements)
    for name, shown in project.packed_inputs.items():
        inputs[name] = {"path": f"{layout.CODE_DIR}/{INPUTS}/{name}", "shown": shown}
    files = [word for path in requirements for word in ("-r", path_in_copy(path, project.root, project.workdir))]
    packages = [*files, *(plan["pip"] or ())]
    pip_arguments = packages and [*packages, *_index_arguments(plan["pip_index"])]
    return Shipment(**vars(project), pip_arguments=pip_arguments, inputs=inputs)


def _remote(address: str) -> dict[str, Any]:
    place = locate("--input", address)
    if "claim" not in place:
        return place
    path = f"{layout.CLAIMS_MOUNT}/{place['claim']}/{place['path']}"
    return {"claim": place["claim"], "path": path, "shown": address}


def _index_arguments(index: str | None) -> list[str]:
    if not index:
        return []
    # pip passes over an index without TLS unless its host is named. The user has just named it.
    trusted = ["--trusted-host", str(urlsplit(index).hostname)] if index.startswith("http://") else []
    return ["--index-url", index, *trusted]
