"""Starting a sweep's missing trials, and finding its trials again.

All are submitted at once, in lanes. Each backend sees that a lane's trials run one at a time, so no client need stay.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tfrun.backends import home, registry
from tfrun.backends.base import Backend, Request, Tell
from tfrun.client import edited_files, known_sweeps, starting
from tfrun.client.handle import Handle
from tfrun.config import gpus, search_space
from tfrun.config.layers import Layer, job_and_roles
from tfrun.config.plan import Plan, kind_of, make_plan, name_stem
from tfrun.config.search_space import Params
from tfrun.config.text_files import shown
from tfrun.core.errors import BackendError, BadInput, NameInUse, NoSuchJob
from tfrun.core.job import Trial
from tfrun.core.ledger import SUCCEEDED
from tfrun.core.status import JobStatus
from tfrun.core.sweep import Sweep
from tfrun.core.units import name_some
from tfrun.runtime.debug import suppress

# With a trial's suffix, and that of one that is set aside, this fits every backend.
_LONGEST_NAME = 40
# These may change between two runs of one sweep.
_NOT_ITS_IDENTITY = ("name", "if_exists", "notify", "label")
# These say only where a setting was written, and how.
_SOURCE_KEYS = ("place", "places", "count_place", "shown")


class Space(NamedTuple):
    """As `--grid`, `--random` and `--trials` give it."""

    grids: Sequence[str]
    ranges: Sequence[str]
    trials: int | None


@dataclass
class Trials:
    """A sweep's jobs. It holds nothing open."""

    name: str
    handles: list[Handle]

    def status(self, known: Sequence[JobStatus] = ()) -> Sweep:
        """A trial that is `known` to have ended is not asked again. Raises NoSuchJob once all are deleted."""
        ended, found = {trial.name: trial for trial in known if trial.ended}, []
        for handle in self.handles:
            with suppress(NoSuchJob):
                found.append(ended.get(handle.name) or handle.status())
        if not found:
            raise NoSuchJob(f"the sweep {self.name} has been deleted.")
        return Sweep(self.name, tuple(found), known_sweeps.remembered_best(self.name, found))

    def request_cancel(self, at_once: bool = False) -> None:
        # The last first, or each would get its turn.
        for handle in reversed(self.handles):
            with suppress(NoSuchJob):
                handle.cancel(wait=False, at_once=at_once)

    def stop(self, at_once: bool = False) -> None:
        self.request_cancel(at_once)
        for handle in self.handles:
            with suppress(NoSuchJob):
                handle.wait()

    def cancel(self, at_once: bool) -> Sweep:
        self.stop(at_once)
        return self.status()


def find(name: str, named: registry.Where) -> Trials | None:
    """Raises BackendError if a cluster cannot be reached, and a trial that was started from here is not found."""
    unreached: list[str] = []
    jobs = registry.all_jobs(named, unreached.append)
    if unreached and set(known_sweeps.possible_trials(name)) - {job.name for job in jobs}:
        raise BackendError(f"the trials of {name} cannot all be listed, as {unreached[0]}")
    trials = [job for job in reversed(jobs) if job.sweep == name]
    return Trials(name, [Handle(job.name, registry.backend_of(job.name, named)) for job in trials]) if trials else None


@dataclass
class Draft:
    """A sweep that has been checked whole, and of which nothing has been started."""

    trials: Trials
    backend: Backend
    missing: list[Request]
    # As `--best` was given, or empty.
    best: str
    # The trials that `start` has submitted so far.
    started: Trials
    # Whether any of this command's trials has succeeded or has yet to end.
    skips_some: bool

    def start(self, tell: Tell) -> None:
        if self.best and not self.missing:
            # No new trial will carry it, so it is noted, unless an earlier `--best` says the same.
            sweep = self.trials.status()
            if sweep.criterion != self.best or not any(trial.best for trial in sweep.trials):
                known_sweeps.remember_best(sweep.name, sweep.trials, self.best)
        for request in self.missing:
            request.same_code_as = self.started.handles[0].name if self.started.handles else ""
            self.started.handles.append(starting.start(self.backend, request, tell)[0])


def draft(settings: Layer, space: Space, parallel: int, best: str, turn: contextlib.ExitStack | None) -> Draft:
    """Other commands for this sweep wait until `turn` is closed. With none, no backend is asked. Raises BadInput."""
    search_space.check_best(best)
    for option, reason in (("hold", "each trial waits for machines of its own"), ("no_agent", "it needs supervisors")):
        if settings.get(option):
            raise BadInput(f"a sweep cannot take --{option.replace('_', '-')}: {reason}. Leave it out.")
    plan = make_plan(settings, os.getcwd())
    identity = _without_sources({key: value for key, value in settings.items() if key not in _NOT_ITS_IDENTITY})
    suffix = _digest([identity, space.grids, space.ranges])[:4]
    name = settings.get("name") or f"{name_stem(plan.spec.roles[0].program)[:20]}-sweep-{suffix}"
    if len(name) > _LONGEST_NAME:
        raise BadInput(f"--name: a sweep's name may have {_LONGEST_NAME} characters. Shorten it.")
    drawn = search_space.draw(*space, seed=name)
    for key in drawn[0]:
        if _with_values(settings, {key: "\0"}) == settings:
            raise BadInput(f"nothing takes the values of {key}. Put {{{key}}} in the script's arguments, or in an -e.")
    backend = registry.open_backend(plan.options.backend, settings)
    # A trial is named by all that makes it what it is, so a changed command never passes for one that has run.
    names = [f"{name}-{_digest([sorted(params.items()), identity])[: known_sweeps.TRIAL_DIGITS]}" for params in drawn]
    if turn:
        # Two commands at once would both find a trial missing, and the second would replace the first's.
        turn.enter_context(home.name_lock(name))
    jobs = backend.jobs() if turn else []
    if name in {*home.job_names(), *(job.name for job in jobs)}:
        raise NameInUse(f"a job is already named {name}, so a sweep cannot be. Choose another --name.")
    existing = {job.name: job for job in jobs if job.sweep == name}
    _check_may_join(name, list(existing.values()), settings)
    # With `--if-exists replace`, each of these trials runs again.
    standing = [job for job in existing.values() if settings.get("if_exists") != "replace" or job.name not in names]
    waiting = [job for job in sorted(standing, key=lambda job: job.created_at) if not job.ended]
    lanes = {job.name: number if job.lane is None else job.lane for number, job in enumerate(waiting)}
    succeeded = {job.name for job in standing if job.state == SUCCEEDED}
    # New trials outdate the note of an earlier `--best`, so they carry it on.
    carried = best or known_sweeps.remembered_best(name, list(existing.values()))
    # Local trials get the first one's code as they start.
    code = {} if plan.kind.is_local else {path: _content(path) for path in edited_files.of_programs(plan)}
    missing: list[Request] = []
    for trial_name, params in zip(names, drawn, strict=True):
        if trial_name in lanes or trial_name in succeeded:
            continue
        lane, after = _shortest_lane(lanes, parallel)
        trial = Trial(name, params, carried, f"{name}-{_digest(settings['project'])[:4]}-{lane}", after)
        own = {**_with_values(settings, params), "name": trial_name, "if_exists": "replace"}
        missing.append(starting.render(_plan(own, trial, lane, parallel))[1])
        lanes[trial_name] = lane
    edited = [shown(path) for path, content in code.items() if _content(path) != content]
    if edited and any(request.packed for request in missing):
        raise BadInput(f"{name_some(edited)} changed while the trials were packed. Give the command again.")
    earlier = sorted(existing.keys() - set(names), key=lambda each: existing[each].created_at)
    whole = Trials(name, [Handle(each, backend) for each in (*earlier, *names)])
    return Draft(whole, backend, missing, best, Trials(name, []), len(missing) < len(names))


def _shortest_lane(lanes: dict[str, int], parallel: int) -> tuple[int, tuple[str, ...]]:
    """Its number, and the trials in it."""
    lengths = Counter(lane % parallel for lane in lanes.values())
    shortest = min(range(parallel), key=lengths.__getitem__)
    return shortest, tuple(name for name, lane in lanes.items() if lane % parallel == shortest)


def _check_may_join(name: str, trials: list[JobStatus], settings: Layer) -> None:
    """Raises NameInUse. Another project's trials would be ranked, fetched and deleted with this one's."""
    fix = f"Choose another --name, or remove it: tfrun delete {name}"
    own = os.path.realpath(settings["project"])
    if others := [job.project for job in trials if job.project and os.path.realpath(job.project) != own]:
        raise NameInUse(f"a sweep of another project, {others[0]}, is already named {name}. {fix}")
    if trials and settings.get("if_exists") == "fail":
        raise NameInUse(f"a sweep is already named {name}. {fix}")


def _plan(settings: Layer, trial: Trial, lane: int, lanes: int) -> Plan:
    if kind_of(settings).is_local and lanes > 1:
        # Each lane gets its own share of this machine's GPUs.
        visible = settings.get("env", {}).get(gpus.VISIBLE)
        pool = visible.split(",") if visible else gpus.available(()) if visible is None else []
        if 0 < len(pool) < lanes:
            raise BadInput(
                f"--parallel: {lanes} trials cannot share {len(pool)} GPU. Lower it, or add -e {gpus.VISIBLE}="
            )
        share = {gpus.VISIBLE: ",".join(pool[lane::lanes][: len(pool) // lanes])} if pool else {}
        settings = {**settings, "env": {**settings.get("env", {}), **share}}
    plan = make_plan(settings, os.getcwd())
    plan.spec = replace(plan.spec, trial=trial)
    return plan


def _with_values(settings: Layer, params: Params) -> Layer:
    settings = copy.deepcopy(settings)
    for holder in job_and_roles(settings):
        for words in (holder.get("args", []), holder.get("program", {}).get("args", [])):
            words[:] = [search_space.filled(word, params) for word in words]
        for name, value in holder.get("env", {}).items():
            holder["env"][name] = search_space.filled(value, params)
    return settings


def _without_sources(settings: Layer) -> Layer:
    return {
        key: _without_sources(value) if isinstance(value, dict) and key not in ("env", "input") else value
        for key, value in settings.items()
        if key not in _SOURCE_KEYS
    }


def _content(path: str) -> bytes | None:
    with suppress(OSError):
        return Path(path).read_bytes()
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
