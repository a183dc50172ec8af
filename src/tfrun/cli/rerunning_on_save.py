"""`run --watch`: a new job at each save of the project's code."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable

from tfrun.cli.common import INTERRUPTED
from tfrun.cli.watching import begin, watch
from tfrun.client.handle import Handle
from tfrun.config.job_file import find_project_file
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan, make_plan, obstacle_to_hold
from tfrun.config.text_files import shown
from tfrun.core.errors import BadInput, TfrunError
from tfrun.core.job import SCRIPT
from tfrun.packing.project import list_project
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import stamp
from tfrun.views.console import BOLD, RED, Console

_HOLD_S = 600.0
_POLL_S = 0.1
_CODE = (".py", ".sh")
# Of these, only what the command names is watched: scripts write such files too, and would start themselves again.
_SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini")


class _Saves:
    """Notices the first change to some files, in a thread."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.path, self.seen = "", threading.Event()
        self._stamps = {path: _stamp(path) for path in paths}

    def await_change(self, job: Handle | None) -> None:
        while not self.path:
            began = time.monotonic()
            # An editor may remove a file for a moment as it saves.
            self.path = next((path for path, was in self._stamps.items() if _stamp(path) not in (was, None)), "")
            time.sleep(max(_POLL_S, 5 * (time.monotonic() - began)))
        self.seen.set()
        if job:
            with suppress(TfrunError):
                job.cancel(wait=False, at_once=True)


def run_on_each_save(read_settings: Callable[[], Layer], as_json: bool) -> int:
    """Return at Ctrl-C, which cancels the current job. Only the first run's bad input ends it."""
    console, paths = Console(stdout_reserved=as_json), list[str]()
    job = None
    try:
        while True:
            saves, job = _Saves(paths), None
            try:
                plan = _plan(read_settings(), is_first=not paths)
                saves = _Saves(watched := _watched(plan))
                job, opening = begin(plan, console)
                paths = watched
            except BadInput as error:
                if not paths:
                    raise
                console.say(f"error: {error}", RED)
            threading.Thread(target=saves.await_change, args=[job], daemon=True).start()
            if job:
                watch(job, as_json, f"{opening} It starts again at each save.", started=True, is_interruptible=False)
            if not saves.seen.is_set():
                console.say("Waiting for a save. Ctrl-C ends this.")
            saves.seen.wait()
            console.say(f"\n{shown(saves.path)} was saved.", BOLD)
    except KeyboardInterrupt:
        if job:
            job.cancel()
        return INTERRUPTED


def _plan(settings: Layer, is_first: bool) -> Plan:
    held = {} if obstacle_to_hold(settings) else {"hold": _HOLD_S}
    return make_plan({**held, **settings, **({} if is_first else {"if_exists": "replace"})}, os.getcwd())


def _watched(plan: Plan) -> list[str]:
    options, roles = plan.options, plan.spec.roles
    project = list_project(options.project, options.exclude or (), [])
    words = [word.rpartition("=")[2] for role in roles for word in role.program.args]
    return [
        *(path for path in project.values() if path.endswith(_CODE)),
        *(role.program.target for role in roles if role.program.kind == SCRIPT),
        *(word for word in words if word.endswith(_SETTINGS) and os.path.isfile(word)),
        *filter(None, [find_project_file(plan.cwd), plan.settings.get("file")]),
        *(options.requirements or ()),
        *plan.settings.get("env_files", ()),
    ]


def _stamp(path: str) -> str | None:
    try:
        return stamp(os.stat(path))
    except OSError:
        return None
