"""Run a distributed training job, keep it alive through faults, and say why when it dies.

The names load on first use, because agents import this package too, on Python 3.8 and with no dependencies.
"""

from __future__ import annotations

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "BadInput",
    "Handle",
    "Job",
    "JobFailed",
    "JobStatus",
    "LogLine",
    "NoSuchJob",
    "Role",
    "TfrunError",
    "get",
    "jobs",
    "report",
    "run",
    "submit",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tfrun.api import Handle, JobFailed, get, jobs, run, submit
    from tfrun.config.options import Job, Role
    from tfrun.core.errors import BackendError, BadInput, NoSuchJob, TfrunError
    from tfrun.core.log import LogLine
    from tfrun.core.status import JobStatus
    from tfrun.payload.stand_in.tfrun import report

_HOMES = {
    **dict.fromkeys(("BackendError", "BadInput", "NoSuchJob", "TfrunError"), "tfrun.core.errors"),
    **dict.fromkeys(("Job", "Role"), "tfrun.config.options"),
    "JobStatus": "tfrun.core.status",
    "LogLine": "tfrun.core.log",
    "report": "tfrun.payload.stand_in.tfrun",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tfrun' has no attribute {name!r}")
    import importlib

    # Kept, since `tfrun.report` is looked up at every step.
    found = globals()[name] = getattr(importlib.import_module(_HOMES.get(name, "tfrun.api")), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
