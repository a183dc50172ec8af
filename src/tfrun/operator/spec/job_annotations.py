"""What a TFJob asks for by annotation. They are not fields of its spec, because Kueue drops those it does not know."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrun.config.tfjob.annotations import EXIT_CODES
from tfrun.config.tfjob.model import TFJob
from tfrun.config.tfjob.policies import default_linger_s
from tfrun.config.values import COUNT, DURATION, LIMIT, SWITCH, BadValue, Kind, choice, did_you_mean
from tfrun.core.cluster import WORKER
from tfrun.operator.settings import Settings

_PREFIX = "tfrun/"
_NEED_AGENTS = ("hang_timeout", "log_format", "keras_patch")


@dataclass(frozen=True)
class Choices:
    """Each is the annotation `tfrun/NAME`, with dashes. Times are in seconds."""

    cancel: bool = False
    agent: bool = False
    group_restart: bool = False
    shared_service: bool = False
    short_hosts: bool = False
    wait_for_peers: bool = False
    evaluator_in_cluster: bool = True
    keras_patch: bool = True
    retry_on: Sequence[int] = ()
    tolerated_failures: int = 0
    start_timeout: float | None = None
    hang_timeout: float | None = None
    evaluator_timeout: float = 300.0
    sidecar_grace: float = 30.0
    linger: float = 0.0
    log_format: str = "json"


def read_choices(job: TFJob, settings: Settings) -> tuple[Choices, dict[str, str], list[str]]:
    """The choices, the problem of each value that was passed over, by its field, and warnings."""
    workers = job.counts.get(WORKER, 0)
    switches = [name for name, default in vars(Choices()).items() if isinstance(default, bool)]
    kinds = {
        **dict.fromkeys(switches, SWITCH),
        **dict.fromkeys(("start_timeout", "hang_timeout"), LIMIT),
        **dict.fromkeys(("evaluator_timeout", "sidecar_grace", "linger"), DURATION),
        "tolerated_failures": Kind(lambda text, _: _share(text, workers), {}, ""),
        "log_format": choice("json", "text"),
        "retry_on": EXIT_CODES,
    }
    names = {_PREFIX + name.replace("_", "-"): name for name in kinds}
    given: dict[str, Any] = {}
    problems, warnings = {}, []
    for key, text in job.metadata.get("annotations", {}).items():
        try:
            if key in names:
                given[names[key]] = kinds[names[key]].read(text, "")
            elif key.startswith(_PREFIX):
                warnings.append(f"annotation {key}: there is no such setting. {did_you_mean(key, names)}".strip())
        except BadValue as error:
            problems[names[key]] = f"annotation {key}: {error}"
    if not given.get("agent"):
        needs = [key for key, name in names.items() if name in _NEED_AGENTS and given.get(name)]
        warnings += [f'annotation {key}: not honoured: it needs tfrun/agent: "true".' for key in needs]
    defaults = Choices(
        group_restart=settings.group_restart,
        start_timeout=settings.start_timeout,
        short_hosts=job.is_pre_v1,
        linger=default_linger_s(job.counts),
    )
    if job.dynamic_workers:
        defaults = replace(defaults, start_timeout=None, tolerated_failures=workers)
    return replace(defaults, **given), problems, warnings


def _share(text: str, workers: int) -> int:
    percent = re.fullmatch(r"(100|[0-9]{1,2}) ?%", text.strip())
    try:
        return workers * int(percent[1]) // 100 if percent else int(COUNT.read(text, ""))
    except BadValue as error:
        raise BadValue(f"{text!r} is neither a number of workers nor a share. Write it like 2 or 25%.") from error
