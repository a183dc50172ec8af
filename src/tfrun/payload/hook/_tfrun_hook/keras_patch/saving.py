"""Lets any worker save a model, alone or at the same time as the others, without ever leaving half a file."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import shutil
import tempfile
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator

import keras
import tensorflow as tf
from keras.src.export import saved_model
from keras.src.saving import saving_api, saving_lib
from tensorflow.python.distribute.values import SyncOnReadVariable

from . import loading
from .patching import Function, is_multi_worker, replace_everywhere, replaces, strategy_of

# The mirror does not upload what has a name with this ending.
PARTIAL = ".tfrun-partial"
_thread = threading.local()


@replaces(SyncOnReadVariable, "_get_cross_replica")
def _read_metric(stock: Function, variable: Any) -> Any:
    """Keras saves the state of metrics too, and reading that would wait for every worker."""
    return tf.identity(variable._primary) if getattr(_thread, "is_saving", False) else stock(variable)


@functools.lru_cache(maxsize=None)
def _outside_scope(function: Function, argument: str) -> Any:
    # A scope cannot be left for a while, but it holds for one thread only.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, argument).result()


@replaces(saving_lib, "get_attr_skipset")
def _attributes_to_skip(stock: Function, kind: str) -> Any:
    """Keras makes an optimizer at each save and load. In the scope, its variables would wait for every worker."""
    return _outside_scope(stock, kind) if is_multi_worker(tf.distribute.get_strategy()) else stock(kind)


@contextlib.contextmanager
def reading_locally() -> Iterator[None]:
    before, _thread.is_saving = getattr(_thread, "is_saving", False), True
    try:
        yield
    finally:
        _thread.is_saving = before


@contextlib.contextmanager
def left_to_chief() -> Iterator[None]:
    """Within it, saves write nothing."""
    _thread.is_muted = True
    try:
        yield
    finally:
        _thread.is_muted = False


@contextlib.contextmanager
def staged(path: str) -> Iterator[str]:
    """Yields a path to write to. Afterwards each file written there replaces its namesake in one step."""
    folder, name = os.path.split(os.path.realpath(path))
    stage = tempfile.mkdtemp(PARTIAL, ".", folder)
    try:
        yield os.path.join(stage, os.path.basename(os.path.normpath(path)))
        if os.path.islink(path):
            os.rename(os.path.join(stage, os.path.basename(os.path.normpath(path))), os.path.join(stage, name))
        # The deepest first, so that a SavedModel's variables are there before its graph.
        for source, _, files in os.walk(stage, topdown=False):
            target = os.path.normpath(os.path.join(folder, os.path.relpath(source, stage)))
            os.makedirs(target, exist_ok=True)
            for file in files:
                os.replace(os.path.join(source, file), os.path.join(target, file))
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextlib.contextmanager
def _errors_naming(path: str, instead_of: str) -> Iterator[None]:
    """The script has never heard of the staged path, and that is gone by the time that an error is read."""

    def renamed(value: Any) -> Any:
        return value.replace(instead_of, path) if isinstance(value, str) else value

    try:
        yield
    except Exception as error:
        error.args = tuple(map(renamed, error.args))
        if isinstance(error, OSError) and error.filename is not None:
            error.filename = renamed(error.filename)
        raise


def _save(stock: Function, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
    if strategy_of(model) is None or getattr(_thread, "is_saving", False):
        return stock(model, filepath, *args, **kwargs)
    if getattr(_thread, "is_muted", False):
        loading.forget(filepath)
        return None
    may_ask = not (args[0] if args else kwargs.get("overwrite", True))
    with reading_locally():
        if not loading.is_local(filepath) or (may_ask and os.path.exists(filepath)):
            return stock(model, filepath, *args, **kwargs)
        # On a worker with a disk of its own, the folder may be one that only the chief has made.
        os.makedirs(os.path.dirname(os.path.abspath(filepath)), exist_ok=True)
        with staged(os.fspath(filepath)) as path, _errors_naming(os.fspath(filepath), instead_of=path):
            result = stock(model, path, *args, **kwargs)
    loading.remember(filepath)
    return result


@replaces(keras.Model, "export")
def _export(stock: Function, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
    """Workers that share a folder must write the same bytes, so their own parts of the metrics are left out."""
    if strategy_of(model) is None:
        return stock(model, filepath, *args, **kwargs)

    def export(model: Any, staged_path: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = stock(model, staged_path, *args, **kwargs)
        print(printed.getvalue().replace(str(staged_path), str(filepath)), end="")
        return result

    values = [variable.value for metric in model.metrics for variable in metric.variables]
    parts = [(value._primary, value._primary.numpy()) for value in values if isinstance(value, SyncOnReadVariable)]
    try:
        for part, _ in parts:
            part.assign(tf.zeros_like(part))
        return _save(export, model, filepath, *args, **kwargs)
    finally:
        for part, state in parts:
            part.assign(state)


def _in_one_order(stock: Function, functions: Any) -> Any:
    """TensorFlow lists a function's variables in the order of their addresses, which differs between workers.

    One worker's index would then not match another's data, in a folder or a store that gets the files of both.
    """
    found = stock(functions)
    if not getattr(_thread, "is_saving", False):
        return found
    return tuple(sorted(variables, key=lambda v: (v.name, zlib.crc32(v.numpy().tobytes()))) for variables in found)


replace_everywhere(saved_model._list_variables_used_by_fns, _in_one_order)
replaces(keras.Model, "save_weights")(_save)
replace_everywhere(saving_api.save_model, _save)
