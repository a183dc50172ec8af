"""What travels to the pods: the project's archive, and where its inputs and packages will be found there."""

from __future__ import annotations

import re

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import locate
from tfrun.backends.pip_files import PipFiles
from tfrun.backends.shipping import (
    PackedProject,
    pack_project,
    sends_project,
)
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.runtime.record.job_document import Input


def prepare(plan: Plan) -> PackedProject:
    needed = PipFiles(plan, layout.CODE_DIR, beside_project=sends_project(plan))
    pip_arguments = needed.arguments()
    remote = {name: _remote(address) for name, address in (plan.options.input or {}).items() if re.match(URL, address)}
    project = pack_project(plan, needed.files)
    project.workspace["inputs"].update(remote)
    project.workspace["pip_arguments"] = pip_arguments
    return project


def input_claims(plan: Plan) -> list[str]:
    addresses = (address for address in (plan.options.input or {}).values() if address.startswith("pvc://"))
    return sorted({locate("--input", address)["claim"] for address in addresses})


def _remote(address: str) -> Input:
    place = locate("--input", address)
    if "claim" not in place:
        return {"url": place["url"]}
    return {"path": f"{layout.CLAIMS_MOUNT}/{place['claim']}/{place['path']}", "shown": address}
