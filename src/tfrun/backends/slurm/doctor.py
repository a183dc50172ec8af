"""Whether this user can run jobs on this cluster. No job is submitted."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tfrun.backends.base import Check
from tfrun.backends.remote.backend import RemoteBackend
from tfrun.backends.remote.doctor import folder_check, setup_check
from tfrun.backends.slurm import commands
from tfrun.config.layers import Layer
from tfrun.core.errors import TfrunError
from tfrun.core.units import format_duration, name_some

_CONTAINERS = "command -v apptainer singularity || { srun --help | grep -q container-image && echo Pyxis; }"


def checks(backend: RemoteBackend, settings: Layer) -> Iterator[Check]:
    link, queue, account = backend.link, settings.get("queue"), settings.get("account")
    try:
        version = commands.ask(link, "sbatch", "--version").strip()
        yield Check("slurm", f"{version} on {link.title}, cluster {commands.cluster_name(link)}")
        queues = commands.queues(link)
    except TfrunError as error:
        yield Check.failed("slurm", error)
        return
    if (limit_s := queues.get(queue or "")) is None:
        found = f"there is no partition {queue}" if queue else "there is no default partition"
        yield Check("queue", found, f"Give --queue one of {name_some(list(filter(None, queues)), 12)}.")
    else:
        limit = "no time limit" if math.isinf(limit_s) else f"up to {format_duration(limit_s)} an allocation"
        yield Check("queue", f"{queue or 'the default'}, with {limit}")
        options = [f"--{name}={value}" for name, value in (("partition", queue), ("account", account)) if value]
        code, _, said = commands.run(link, ["sbatch", "--test-only", "--time=1", *options, "--wrap=true"])
        fix = "Check --account and --queue. `sacctmgr show assoc user=$USER` lists yours."
        yield Check(
            "submission", commands.last_line(said) if code else "a small job would be accepted", fix * bool(code)
        )
    yield folder_check(backend, link)
    yield from setup_check(backend, link)
    tool = commands.run(link, ["bash", "-c", _CONTAINERS])[1].strip().partition("\n")[0]
    yield Check("images", tool or "neither Apptainer nor Pyxis is here, so there is no --image")
