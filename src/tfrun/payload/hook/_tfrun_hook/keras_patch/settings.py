"""Gives a replica's thread Keras's global state, such as the dtype policy, which Keras keeps for each thread apart."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from .patching import Function, replaces

_thread = threading.local()
_generators: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def of_this_thread() -> dict[str, Any]:
    state: dict[str, Any] = vars(global_state.GLOBAL_STATE_TRACKER)
    return state


def inherit(outer: dict[str, Any], model: Any) -> None:
    """Call it as a replica's thread starts. The counters of names are shared, but not the lists, such as of scopes."""
    of_this_thread().update({key: list(value) if isinstance(value, list) else value for key, value in outer.items()})
    _thread.model = model


def _generator_of(model: Any) -> Any:
    if model not in _generators:
        _generators[model] = seed_generator.SeedGenerator()
    return _generators[model]


@replaces(seed_generator, "global_seed_generator")
def _global_generator(stock: Function) -> Any:
    """A model's steps have their own for draws without a seed. Keras's is not mirrored, or not on every worker."""
    model = getattr(_thread, "model", None)
    return stock() if model is None else _generator_of(model)


def global_seed(model: Any) -> list[int] | None:
    return list(_generators[model].state.numpy().tolist()) if model in _generators else None


def set_global_seed(strategy: Any, model: Any, state: list[int]) -> None:
    """Every worker must call it."""
    with strategy.scope():
        _generator_of(model).state.assign(state)
