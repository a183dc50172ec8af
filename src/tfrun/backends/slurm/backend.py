"""The Slurm backend."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tfrun.backends.base import Check, Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.remote.backend import RemoteBackend
from tfrun.backends.remote.host import layout
from tfrun.backends.slurm import commands
from tfrun.backends.slurm.host.layout import BATCH_SCRIPT
from tfrun.backends.slurm.job import SlurmJob
from tfrun.config.backends import SLURM
from tfrun.config.layers import Layer
from tfrun.config.plan import GPUS_NOT_COUNTED, Plan
from tfrun.config.values import URL
from tfrun.core.units import format_duration
from tfrun.runtime.record.job_document import Input


class SlurmBackend(RemoteBackend):
    name, job_type = SLURM, SlurmJob

    def __init__(self, where: Mapping[str, Any]) -> None:
        super().__init__(where, [where.get("login") or ""], {"login": where.get("login")})

    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        from tfrun.backends.slurm import doctor

        return doctor.checks(cls(settings), settings)

    def render(self, plan: Plan) -> Request:
        from tfrun.backends.describing import describe_tasks
        from tfrun.backends.remote import drafting
        from tfrun.backends.slurm import batch

        options = plan.options
        script = batch.script(plan, options.time or batch.DEFAULT_TIME_S)
        # On the login node they are on the shared disk already.
        paths = {name: path for name, path in (options.input or {}).items() if not re.match(URL, path)}
        linked: dict[str, Input] = {name: {"path": path, "shown": path} for name, path in paths.items()}
        draft = drafting.draft(plan, self.hosts, SLURM, None if options.login else linked)
        if plan.would_miss_gpus and batch.users_ask_for_several_gpus(plan):
            draft.warnings.append(f"--sbatch: {GPUS_NOT_COUNTED}")
        through = f" through {options.login}" * bool(options.login)
        where = f"on Slurm{through}" + f" (queue {options.queue})" * bool(options.queue)
        preview = {"login": options.login, "script": script, "image": options.image, **draft.preview(plan)}
        return Request(
            plan,
            where,
            describe_tasks(plan.spec),
            preview,
            draft,
            draft.warnings,
            text=script,
            packed=draft.project.packed,
        )

    def stage(self, request: Request, tell: Tell) -> None:
        from tfrun.backends.slurm import batch
        from tfrun.backends.slurm.preparation import send_and_prepare

        plan, draft, options = request.plan, request.details, request.plan.options
        users = batch.users_options(plan)
        draft.job.update({"cluster": commands.cluster_name(self.link), "excluded": users.get("--exclude", "")})
        draft.job["tmpdir"] = commands.run(self.link, ["printenv", "TMPDIR"])[1].removesuffix("\n")
        draft.job["overriding"] = batch.overriding_variables(plan)
        time_s = options.time
        if time_s is None:
            queue = users.get("--partition") or options.queue or ""
            time_s = min(batch.DEFAULT_TIME_S, commands.queues(self.link).get(queue, batch.DEFAULT_TIME_S))
        draft.time_s = time_s
        request.manner = "" if "--time" in users else f"for {format_duration(time_s)} at a time"
        # A pickled function loads only in the Python that made it.
        python = options.python or (sys.executable if plan.call and not (options.login or options.image) else None)
        own: layout.Python = {"program": python} if python else {}
        draft.job["pythons"] = dict.fromkeys(
            plan.spec.counts, {"link": layout.PACKAGES_LINK} if plan.pip_arguments else own
        )
        send_and_prepare(self, request, python, tell)
        if options.if_exists == "replace":
            self._write_script(request)
            self._sbatch(request, "--test-only", self.run_dir_on(self.link, draft.job["run_id"]))

    def launch(self, request: Request, run_dir: str) -> None:
        from tfrun.backends.slurm import batch, holding

        self._write_script(request)
        sbatch = functools.partial(self._sbatch, request, "--parsable")
        if terms := request.details.job["hold"]:
            holder = batch.script(request.plan, request.details.time_s, "slurm.host.holder")
            if holding.take(self.link, self.hold_dir_on(self.link, terms["key"]), run_dir, holder, sbatch):
                return
        sbatch(run_dir)

    def hold_left_s(self, key: str) -> float | None:
        jobs = commands.jobs_in(self.link, self.hold_dir_on(self.link, key))
        return None if all(job.has_ended for job in jobs) else super().hold_left_s(key)

    def _write_script(self, request: Request) -> None:
        from tfrun.backends.slurm import batch

        with store_errors():
            run = self.link.store(self.run_dir_on(self.link, request.details.job["run_id"]))
            run.write(BATCH_SCRIPT, batch.script(request.plan, request.details.time_s).encode())

    def _sbatch(self, request: Request, option: str, folder: str) -> None:
        from tfrun.backends.slurm import wording

        unset = request.details.job["overriding"]
        code, _, errors = commands.run(self.link, ["sbatch", option, BATCH_SCRIPT], folder, unset)
        if code:
            raise wording.refusal(request.plan, errors)
