"""`run --watch`: a new job at each save of the project's code."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from tfrun.cli.common import INTERRUPTED
from tfrun.cli.saves import Saves
from tfrun.cli.watching import watch
from tfrun.client import edited_files, starting
from tfrun.client.handle import Handle
from tfrun.config.job_file import find_project_file
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan, make_plan
from tfrun.config.text_files import shown
from tfrun.core.errors import BadInput, CannotHold, TfrunError
from tfrun.packing.project import included, list_project
from tfrun.runtime.debug import suppress
from tfrun.views.console import BOLD, RED, Console

_HOLD_S = 600.0


class _Runs:
    def __init__(self, read_settings: Callable[[], Layer], as_json: bool) -> None:
        self._read_settings, self._as_json = read_settings, as_json
        self._console = Console(stdout_reserved=as_json)
        self._plan: Plan | None = None
        self._saves = Saves(())
        # Of the jobs that this command has started. No other job is replaced.
        self._names: set[str] = set()
        self.job: Handle | None = None

    def run_until_saved(self) -> None:
        self._saves, self.job = Saves(self._saves.paths), None
        try:
            self._follow(*self._begin())
        except BadInput as error:
            if not self._names:
                raise
            self._console.say(f"error: {error}", RED)
        path = self._saves.edited() or self._saves.await_save(
            self._watched, lambda: self._console.say("Waiting for a save. Ctrl-C ends this.")
        )
        self._console.say(f"\n{shown(path)} was {'saved' if os.path.exists(path) else 'removed'}.", BOLD)

    def _begin(self) -> tuple[Handle, str]:
        settings = self._read_settings()
        if settings.get("name") in self._names:
            settings["if_exists"] = "replace"
        if "hold" not in settings:
            with suppress(CannotHold):
                return self._submit({**settings, "hold": _HOLD_S})
        return self._submit(settings)

    def _submit(self, settings: Layer) -> tuple[Handle, str]:
        self._plan = make_plan(settings, os.getcwd())
        self._saves = Saves(self._watched())
        self.job, opening = starting.begin(self._plan, self._console.warn, self._console.say)
        self._names.add(self.job.name)
        return self.job, opening

    def _follow(self, job: Handle, opening: str) -> None:
        def cancel_at_an_edit() -> None:
            if self._saves.await_edit(has_ended):
                with suppress(TfrunError):
                    job.cancel(wait=False, at_once=True)

        has_ended = threading.Event()
        thread = threading.Thread(target=cancel_at_an_edit, daemon=True)
        thread.start()
        try:
            watch(job, self._as_json, f"{opening} It starts again at each save.", started=True, is_interruptible=False)
        finally:
            has_ended.set()
            thread.join()

    def _watched(self) -> list[str]:
        assert self._plan, "the first run has been planned"
        plan, options = self._plan, self._plan.options
        project = list_project(options.project, options.exclude or ()) | included(
            options.project, options.include or ()
        )
        return [
            *(path for path in project.values() if path.endswith(edited_files.CODE)),
            *edited_files.of_programs(plan),
            *filter(None, [find_project_file(plan.cwd), plan.settings.get("file")]),
            *(options.requirements or ()),
            *plan.settings.get("env_files", ()),
        ]


def run_on_each_save(read_settings: Callable[[], Layer], as_json: bool) -> int:
    """Return at Ctrl-C, which cancels the current job. Only the first run's bad input ends it."""
    runs = _Runs(read_settings, as_json)
    try:
        while True:
            runs.run_until_saved()
    except KeyboardInterrupt:
        if runs.job:
            runs.job.cancel()
        return INTERRUPTED
