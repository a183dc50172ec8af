"""Listing and ending holds."""

from __future__ import annotations

from collections.abc import Callable

from tfrun.backends import holds, registry
from tfrun.backends.base import Tell
from tfrun.core.errors import BackendError


def current(warn: Tell) -> list[tuple[holds.Note, float]]:
    """Each hold that has not ended, and its seconds left. While its job runs, those are the whole of `--hold`."""
    found = []
    for note in holds.notes():
        try:
            if (left_s := registry.open_backend(note.backend, note.where).hold_left_s(note.key)) is not None:
                found.append((note, round(left_s, 1)))
            else:
                holds.forget_if_old(note.key)
        except BackendError as error:
            warn(f"what {note.job} holds is not known: {error}")
    return found


def release(is_chosen: Callable[[holds.Note], bool]) -> list[str]:
    """Return the last job of each hold that had not yet ended. A job that is running goes on."""
    released = []
    for note in filter(is_chosen, list(holds.notes())):
        backend = registry.open_backend(note.backend, note.where)
        if backend.hold_left_s(note.key) is not None:
            released.append(note.job)
        backend.end_hold(note.key)
        holds.forget(note.key)
    return released
