"""What travels to the pods: the project's archive, and where its inputs and packages will be found there."""

from __future__ import annotations

import hashlib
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
from tfrun.packing.archives import pack
from tfrun.runtime.record.job_document import Input


def prepare(plan: Plan) -> PackedProject:
    needed = PipFiles(plan, layout.CODE_DIR, beside_project=sends_project(plan))
    pip_arguments = needed.arguments()
    remote = {name: _remote(address) for name, address in (plan.options.input or {}).items() if re.match(URL, address)}
    project = pack_project(plan, needed.files)
    project.workspace["inputs"].update(remote)
    project.workspace["pip_arguments"] = pip_arguments
    if plan.options.hold and pip_arguments and not needed.installs_project:
        settings = [each for role in plan.spec.roles for each in role.env.items() if each[0].startswith("PIP_")]
        named = repr([pip_arguments, pack(needed.files, "Reading the requirements").sha256, settings])
        project.workspace["packages_id"] = hashlib.sha256(named.encode()).hexdigest()
    return project


def input_claims(plan: Plan) -> list[str]:
    addresses = (address for address in (plan.options.input or {}).values() if address.startswith("pvc://"))
    return sorted({locate("--input", address)["claim"] for address in addresses})


def _remote(address: str) -> Input:
    place = locate("--input", address)
    if "claim" not in place:
        return {"url": place["url"]}
    return {"path": f"{layout.CLAIMS_MOUNT}/{place['claim']}/{place['path']}", "shown": address}
