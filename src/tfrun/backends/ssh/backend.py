"""The SSH backend."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfrun.backends.base import Check, Request, Tell
from tfrun.backends.remote.backend import RemoteBackend
from tfrun.backends.remote.host import layout
from tfrun.backends.remote.link import on_each
from tfrun.backends.ssh.job import SshJob
from tfrun.config.backends import SSH
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.core.errors import BadInput, missing_extra
from tfrun.core.units import name_some, plural

if TYPE_CHECKING:
    from tfrun.backends.pythons import Choice
    from tfrun.backends.remote.drafting import Draft
    from tfrun.backends.ssh.network import Facts
    from tfrun.packing.environments import Target


class SshBackend(RemoteBackend):
    name, job_type = SSH, SshJob

    def __init__(self, where: Mapping[str, Any]) -> None:
        super().__init__(where, where.get("hosts", []), {"hosts": where.get("hosts")})
        self._addresses: list[str] = []

    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        from tfrun.backends.ssh import doctor

        return doctor.checks(settings)

    def render(self, plan: Plan) -> Request:
        from tfrun.backends import pythons
        from tfrun.backends.describing import describe_tasks
        from tfrun.backends.remote import drafting

        self.require_hosts()
        choices = {role: pythons.choice_of(plan, role) for role in plan.spec.counts}
        if urls := [choice.archive for choice in choices.values() if re.match(URL, choice.archive or "")]:
            raise BadInput(f"--environment: {urls[0]} is not on this machine. Download it, and give its path.")
        target = pythons.target_of(plan)
        with _needing_extra():
            described = {role: choice.describe(target) for role, choice in choices.items()}
        draft = drafting.draft(plan, self.hosts, SSH)
        preview = {"hosts": self.hosts, "setup": self.setup or None, "environments": described, **draft.preview(plan)}
        where, shape = f"on {name_some(self.hosts)}", describe_tasks(plan.spec)
        return Request(plan, where, shape, preview, draft, draft.warnings, packed=draft.project.packed)

    def stage(self, request: Request, tell: Tell) -> None:
        """Every refusal comes before the first upload."""
        from tfrun.backends import pythons

        plan, draft = request.plan, request.details
        terms = draft.job["hold"]
        facts = self.describe(any(role.gpus != 0 for role in plan.spec.roles), terms["key"] if terms else "")
        self._addresses = self.addresses(facts, plan.options.interface)
        # An earlier trial may be using what this one will get.
        if not (plan.spec.trial and plan.spec.trial.after):
            _check_room(plan, facts, tell)
        choices, target = {role: pythons.choice_of(plan, role) for role in plan.spec.counts}, pythons.target_of(plan)
        packed = {choice: _pack(choice, target, facts, draft, tell) for choice in dict.fromkeys(choices.values())}
        draft.job["pythons"] = {role: packed[choice] for role, choice in choices.items()}
        self.send(request, tell)

    def describe(self, with_gpus: bool, hold_key: str = "") -> dict[str, Facts]:
        facts = on_each(lambda link: link.call("describe", with_gpus, hold_key), self.links)
        return dict(zip(self.hosts, facts, strict=True))

    def addresses(self, facts: Mapping[str, Facts], interface: str | None) -> list[str]:
        from tfrun.backends.ssh.network import choose_addresses

        def probe(address: str) -> list[str | None]:
            port = self.link.call("listen")
            return on_each(lambda link: link.call("reach", address, port), self.links[1:])

        return choose_addresses(facts, interface, probe)

    def launch(self, request: Request, run_dir: str) -> None:
        from tfrun.backends.remote.drafting import after_setup

        def shell(folder: str, *arguments: str) -> list[str]:
            # Only a login shell knows `module`. Its profile may change the current folder.
            script = after_setup(self.setup, *arguments, run_dir=folder)
            return ["bash", "-lc", script] if self.setup else ["sh", "-c", script]

        def start_daemon(number: int) -> None:
            link, own = self.links[number], layout.daemon_dir(number)
            folder = self.run_dir_on(link, request.details.job["run_id"])
            arguments = [str(number), self._addresses[number], self._addresses[0], str(port)]
            argv = shell(folder, "ssh.host.daemon", *arguments)
            if self.setup:
                # A daemon makes its folder as it starts.
                script = f'"$@"; [ -d {own} ] || {after_setup("", "ssh.host.no_daemon", *arguments)}'
                argv = ["sh", "-c", script, "sh", *argv]
            link.call("start", argv, folder, own, None)

        supervisor = shell(run_dir, "ssh.host.supervisor")
        port = self.link.call("start", supervisor, run_dir, layout.SUPERVISOR_RECORD, self._addresses[0])
        if others := range(1, len(self.links)):
            on_each(start_daemon, others)


@contextlib.contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra("sending a Python environment", error.name, "ssh") from error


def _check_room(plan: Plan, facts: Mapping[str, Facts], tell: Tell) -> None:
    from tfrun.backends.remote.host import placement

    rooms = {number: placement.Room(each["capacity"]) for number, each in enumerate(facts.values())}
    tasks, taken = plan.spec.tasks, set[str]()
    for task in placement.in_order(tasks):
        if not placement.place(tasks[task], rooms, taken):
            lacks = (
                f"{host} {room.lack(tasks[task], taken)}" for host, room in zip(facts, rooms.values(), strict=True)
            )
            busy = sum(room.capacity["busy_gpus"] for room in rooms.values()) if tasks[task].gpus else 0
            in_use = f" Others are using {plural(busy, 'GPU')}, which tfrun leaves alone." * bool(busy)
            raise BadInput(
                f"no host has room for {task}: {', '.join(lacks)}.{in_use} Name more --hosts, or ask for fewer "
                "tasks, or for less with --gpus, --cpus or --memory."
            )
    free = sum(len(room.capacity["gpus"]) for room in rooms.values())
    if free and all(role.gpus is None for role in plan.spec.roles):
        tell(f"warning: the hosts have {plural(free, 'GPU')} free, and the job gets none. Ask with --gpus 1.")


def _pack(choice: Choice, target: Target, facts: Mapping[str, Facts], draft: Draft, tell: Tell) -> layout.Python:
    from dataclasses import replace

    from tfrun.backends.remote.drafting import Cached

    if choice.folder:
        return {"program": f"{choice.folder}/bin/python"}
    systems = {each["system"] for each in facts.values()}
    system, machine = min(systems).split()
    is_own = not (choice.archive or target.ship_python or (target.node_python and (choice.pip or choice.requirements)))
    if len(systems) > 1 or system != "linux" or (is_own and sys.platform == "linux" and machine != os.uname().machine):
        raise BadInput(
            f"the environment that would be sent cannot run on {' and '.join(sorted(systems))}. "
            "Use one that the hosts have: --environment node:/path/to/venv"
        )
    with _needing_extra():
        packed = choice.pack(replace(target, machine=machine) if target.node_python else target, choice.archive)
    for note in packed.notes:
        tell(f"warning: {note}")
    for part in filter(None, (packed.archive, packed.editable)):
        draft.cached[part.name] = Cached(part.name, "the environment", functools.partial(io.FileIO, part.path))
    return {"link": packed.archive.name, **({"editable_link": packed.editable.name} if packed.editable else {})}
