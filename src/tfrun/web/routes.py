"""What each address of the dashboard does."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import threading
from typing import IO, Any
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tfrun.backends import registry
from tfrun.client import known_sweeps
from tfrun.client.handle import Handle
from tfrun.client.tensorboard import Board, open_tensorboard
from tfrun.core.errors import BadInput, NoSuchJob, TfrunError
from tfrun.core.log import with_last_drawings
from tfrun.core.progress import Progress, metric_rows
from tfrun.core.status import JobStatus
from tfrun.core.sweep import Sweep
from tfrun.views.console import plain
from tfrun.web import plots, streaming
from tfrun.web.feeds import Choice, Feed, Feeds
from tfrun.web.pages import Pages

_MOST_OVERLAID = 32


class Dashboard:
    """Its handlers block, so Starlette runs each in a thread."""

    def __init__(self, token: str, where: registry.Where) -> None:
        self._where, self._pages, self._feeds = where, Pages(token), Feeds()
        self._handles: dict[tuple[str, str | None], Handle] = {}
        self._boards: dict[tuple[str, str, float], Board] = {}
        self._rows: dict[tuple[str, str, float], tuple[Progress | None, list[dict[str, Any]]]] = {}
        self._boards_lock = threading.Lock()
        self.app = Starlette(
            routes=[
                Route("/", self._list_page),
                Route("/parts", self._list_parts),
                Route("/compare", self._compare_page),
                Route("/compare/parts", self._compare_parts),
                Route("/jobs/{name}", self._job_page),
                Route("/jobs/{name}/parts", self._job_parts),
                Route("/jobs/{name}/log", self._log),
                Route("/jobs/{name}/line", self._line),
                Route("/jobs/{name}/whole-log", self._whole_log),
                Route("/jobs/{name}/stacks", self._stacks),
                Route("/jobs/{name}/outputs", self._outputs),
                Route("/jobs/{name}/output", self._output),
                Route("/jobs/{name}/tensorboard", self._tensorboard, methods=["POST"]),
                Route("/jobs/{name}/cancel", self._cancel, methods=["POST"]),
                Mount("/static", StaticFiles(packages=[("tfrun.web", "static")])),
            ],
            exception_handlers={TfrunError: self._problem, OSError: self._problem},
        )

    def close(self) -> None:
        for board in list(self._boards.values()):
            board.close()

    def _list_page(self, request: Request) -> Response:
        # The jobs follow by script, because a cluster may be slow to answer.
        return HTMLResponse(self._pages.render("list"))

    def _list_parts(self, request: Request) -> Response:
        warnings: list[str] = []
        jobs = registry.all_jobs(self._where, warnings.append)
        return _json({"parts": self._pages.list_parts(jobs, warnings)})

    def _job_page(self, request: Request) -> Response:
        _, job = self._find(request)
        return HTMLResponse(self._pages.render("job", job=job, parts=self._pages.job_parts(job)))

    def _job_parts(self, request: Request) -> Response:
        handle, job = self._find(request)
        if str(job.created_at) != request.query_params.get("created", str(job.created_at)):
            return _json({"is_replaced": True})
        feed, board = self._feed(request, handle), self._boards.get((job.name, job.backend, job.created_at))
        is_read = feed.has_ended
        rows = {job.name: metric_rows(feed.metrics[:], [task.name for task in job.tasks])}
        return _json(
            {
                "parts": self._pages.job_parts(job),
                "plots": [*plots.metric_plots(rows), *plots.use_plots(job)],
                "plots_note": plots.left_out_note(rows),
                "attempts": job.restarts + 1,
                "ended": job.ended,
                "is_final": job.ended and is_read,
                "is_stopping": job.detail == "stopping",
                "board": board.url if board and board.running else None,
            }
        )

    def _compare_page(self, request: Request) -> Response:
        return HTMLResponse(self._pages.render("compare", sweep=request.query_params.get("sweep")))

    def _compare_parts(self, request: Request) -> Response:
        name, chosen = request.query_params.get("sweep"), request.query_params.get("jobs", "").split(",")
        listed = reversed(registry.all_jobs(self._where, lambda warning: None))
        jobs = [job for job in listed if (job.sweep == name if name else job.name in chosen)]
        if not jobs:
            raise NoSuchJob("none of these jobs exists any more.")
        sweep = Sweep(name, tuple(jobs), known_sweeps.remembered_best(name, jobs)) if name else Sweep("", tuple(jobs))
        rows = {job.name: self._rows_of(job) for job in sweep.ranked[:_MOST_OVERLAID]}
        parts = {"compared": self._pages.render("compared", sweep=sweep, drawn=list(rows))}
        drawn, note = plots.metric_plots(rows), plots.left_out_note(rows)
        return _json({"parts": parts, "plots": drawn, "plots_note": note, "is_final": sweep.ended})

    def _rows_of(self, job: JobStatus) -> list[dict[str, Any]]:
        """A job's rows of metrics. Its log is read again only if it has made progress."""
        key = job.name, job.backend, job.created_at
        if key not in self._rows or self._rows[key][0] != job.progress:
            self._rows[key] = job.progress, self._handle_of(job.name, job.backend).metrics() if job.progress else []
        return self._rows[key][1]

    def _feed(self, request: Request, handle: Handle, retry: bool = False) -> Feed:
        # A job that replaced another of its name has another time of creation.
        key = (handle.name, request.query_params.get("backend"), request.query_params.get("created"))
        return self._feeds.of(key, lambda: handle.open().entries(follow=True), retry)

    def _log(self, request: Request) -> Response:
        query = request.query_params
        after, before, attempt = (_number(request, name) for name in ("after", "before", "attempt"))
        feed = self._feed(request, self._handle(request), retry=after is None and before is None)
        choice = Choice(query.get("task", ""), attempt or 0, query.get("filter", ""))
        return _json(dataclasses.asdict(feed.page(choice, after, before)))

    def _line(self, request: Request) -> Response:
        return _json({"text": self._feed(request, self._handle(request)).whole_line(_number(request, "id") or 0)})

    def _whole_log(self, request: Request) -> Response:
        handle = self._handle(request)
        entries = with_last_drawings(handle.entries(progress=True))
        batches = ("".join(f"[{entry.task}] {plain(text)}\n" for text in entry.texts) for entry in entries)
        return streaming.download(f"{handle.name}.log", (batch.encode() for batch in batches))

    def _stacks(self, request: Request) -> Response:
        return _json({"parts": {"stacks": self._pages.render("stacks", stacks=self._handle(request).stacks())}})

    def _outputs(self, request: Request) -> Response:
        handle, job = self._find(request)
        files = list(handle.outputs().items())
        return _json({"parts": {"outputs": self._pages.render("outputs", job=job, files=files)}})

    def _output(self, request: Request) -> Response:
        handle = self._handle(request)
        path = parse_qs(request.url.query, errors="surrogateescape").get("path", [""])[0]
        missing = BadInput(f"{handle.name} has no output {path!r}. `tfrun fetch {handle.name}` copies all that it has.")
        if path not in handle.outputs():
            raise missing

        def write(into: IO[bytes]) -> None:
            if not handle.read_output(path, into):
                raise missing

        return streaming.download(os.path.basename(path), streaming.piped(write))

    def _tensorboard(self, request: Request) -> Response:
        handle, job = self._find(request)
        key = (job.name, job.backend, job.created_at)
        with self._boards_lock:
            if key in self._boards and not self._boards[key].running:
                self._boards.pop(key).close()
            if key not in self._boards:
                self._boards[key] = open_tensorboard([handle])
            return _json({"url": self._boards[key].url})

    def _cancel(self, request: Request) -> Response:
        return _json({"state": self._handle(request).cancel(wait=False).state})

    def _handle(self, request: Request) -> Handle:
        return self._handle_of(request.path_params["name"], request.query_params.get("backend"))

    def _handle_of(self, name: str, backend: str | None) -> Handle:
        key = name, backend
        if key not in self._handles:
            where = {**self._where, "backend": backend or self._where.get("backend")}
            self._handles[key] = Handle(name, registry.backend_of(name, where))
        return self._handles[key]

    def _find(self, request: Request) -> tuple[Handle, JobStatus]:
        handle = self._handle(request)
        return handle, handle.status()

    def _problem(self, request: Request, error: Exception) -> Response:
        code = 404 if isinstance(error, NoSuchJob) else 400 if isinstance(error, BadInput) else 502
        if "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(self._pages.render("problem", message=str(error)), code)
        return _json({"error": {"message": str(error)}}, code)


def _number(request: Request, name: str) -> int | None:
    written = request.query_params.get(name)
    if written and not re.fullmatch(r"[0-9]{1,15}", written):
        raise BadInput(f"`{name}` must be a whole number.")
    return int(written) if written else None


def _json(data: dict[str, Any], code: int = 200) -> Response:
    # Starlette's own fails on half a surrogate pair, which a task may print.
    return Response(json.dumps(data), code, media_type="application/json")
