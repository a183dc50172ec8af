"""Listing and ending holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tfrun.backends import holds, registry
from tfrun.backends.base import Tell
from tfrun.core.errors import BackendError


@dataclass(frozen=True)
class Held:
    job: str
    backend: str
    shape: str
    gpus: int
    # While its job runs, this is the whole of `--hold`.
    left_s: float


def current(warn: Tell) -> list[Held]:
    found = []
    for note in holds.notes():
        try:
            if (left_s := registry.open_backend(note.backend, note.where).hold_left_s(note.key)) is not None:
                found.append(Held(note.job, note.backend, note.shape, note.gpus, round(left_s, 1)))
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
        released += [note.job] * (backend.hold_left_s(note.key) is not None)
        backend.end_hold(note.key)
        holds.forget(note.key)
    return released
