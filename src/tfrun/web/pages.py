"""Jobs as HTML. Every value is escaped, and stripped of terminal codes."""

from __future__ import annotations

import functools
import time
from collections import Counter
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from tfrun.core.diagnosis import advice_for
from tfrun.core.ledger import FAILED, UNKNOWN
from tfrun.core.progress import format_value
from tfrun.core.status import JobStatus
from tfrun.core.units import format_bytes, format_duration, plural
from tfrun.frameworks import FRAMEWORKS
from tfrun.views.console import plain
from tfrun.views.explanation import explain
from tfrun.views.timeline import attempts

_JOB_PARTS = ("heading", "cause", "figures", "attempts", "tasks")


class Pages:
    def __init__(self, token: str) -> None:
        self._token = token
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("tfrun.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=_as_text,
        )
        self._templates.globals.update(link=self._link, job_link=self._job_link, plural=plural)
        self._templates.filters.update(duration=format_duration, size=format_bytes, ago=_ago, value=format_value)

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.html").render(values)

    def list_parts(self, jobs: list[JobStatus], warnings: list[str]) -> dict[str, Markup]:
        parts = self._macros("list_parts")
        states = Counter(job.state for job in jobs)
        return {"summary": parts.summary(states, warnings), "rows": parts.rows(jobs)}

    def job_parts(self, job: JobStatus) -> dict[str, Markup]:
        """The pieces of a job's page that change while it runs."""
        culprit = job.cause.task if job.cause else None
        values = {
            "job": job,
            "why": explain(job),
            "tries": attempts(job),
            "advice_for": functools.partial(advice_for, FRAMEWORKS[job.framework]),
            "troubled_first": sorted(job.tasks, key=lambda t: (t.name != culprit, t.state not in (FAILED, UNKNOWN))),
        }
        parts = self._macros("job_parts", **values)
        return {name: getattr(parts, name)() for name in _JOB_PARTS}

    def _macros(self, template: str, **values: Any) -> Any:
        return self._templates.get_template(f"{template}.html").make_module(values)

    def _link(self, path: str, /, **query: str) -> str:
        return f"{path}?{urlencode({**query, 'token': self._token}, errors='surrogateescape')}"

    def _job_link(self, job: JobStatus, tail: str = "", **query: str) -> str:
        return self._link(f"/jobs/{quote(job.name, safe='')}{tail}", backend=job.backend, **query)


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        # A file's name may hold bytes that are not UTF-8.
        return plain(value)
    return "-" if value is None else value


def _ago(moment: float) -> str:
    return f"{format_duration(max(round(time.time() - moment), 1))} ago" if moment else "-"
