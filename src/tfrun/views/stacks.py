"""A job's stacks in words."""

from __future__ import annotations

import itertools
import textwrap
import time
from dataclasses import replace

from tfrun.core.stacks import STOPPED, StackGroup, Stacks, Thread, traceback_of
from tfrun.core.units import format_duration, name_some, plural

_GROUPS_SHOWN = 12
_TASKS_NAMED = 8
_THREADS = {"main": "the main thread", "": "another thread"}


def stacks_report(job: str, stacks: Stacks, everything: bool = False) -> str:
    when = f", as saved {format_duration(time.time() - stacks.at)} ago" if stacks.saved else ""
    groups = stacks.groups if everything else stacks.groups[:_GROUPS_SHOWN]
    parts = [_group(group, everything) for group in groups]
    if len(groups) < len(stacks.groups):
        parts.append(f"{plural(len(stacks.groups) - len(groups), 'more group')}; --all shows them.")
    return f"Job {job}{when}: {stacks.summary}\n\n" + "\n\n".join(parts)


def _group(group: StackGroup, everything: bool) -> str:
    names = name_some(list(group.tasks), len(group.tasks) if everything else _TASKS_NAMED)
    lines = [f"{names}{' (odd)' if group.odd else ''}: {group.place}"]
    if group.problem == STOPPED:
        lines.append("  It runs no code until it gets SIGCONT, or its debugger lets go.")
    threads = [each for number, each in enumerate(group.threads) if everything or each.own_places or not number]
    for thread in threads:
        if len(threads) > 1:
            lines.append(f"  In {_THREADS.get(thread.name, f'the thread {thread.name}')}:")
        frames = traceback_of(thread) if everything else _folded(thread)
        lines.append(textwrap.indent(frames, "  " * (len(threads) > 1)).rstrip("\n"))
    return "\n".join(filter(None, lines))


def _folded(thread: Thread) -> str:
    """The user's frames, and of the libraries' only the last."""
    parts = []
    for own, run in itertools.groupby(enumerate(thread.frames), lambda item: item[1].own):
        numbers, frames = zip(*run, strict=True)
        shown = frames if own else frames[-1:] if numbers[-1] == len(thread.frames) - 1 else ()
        if len(shown) < len(frames):
            parts.append(f"  [{plural(len(frames) - len(shown), 'frame')} in libraries]\n")
        parts.append(traceback_of(replace(thread, frames=shown)))
    return "".join(parts)
