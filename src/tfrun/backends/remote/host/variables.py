"""The variables of a program that tfrun runs on a host."""

from __future__ import annotations

from typing import Mapping


def changed(env: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """In `changes`, None unsets one. A name that ends in an underscore stands for all that begin with it.

    Those that say where Slurm's configuration is always stay.
    """
    prefixes = tuple(name for name in changes if name.endswith("_"))
    kept = {
        name: value
        for name, value in env.items()
        if not (name in changes or name.startswith(prefixes)) or name.startswith("SLURM_CONF")
    }
    return {**kept, **{name: value for name, value in changes.items() if value is not None}}
