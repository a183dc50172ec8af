"""The backup that `BackupAndRestore` keeps across workers: one file, which only the chief writes and reads.

It is Keras's own weights file. An attribute holds the epoch, so that no kill can part the epoch from its weights, and
what Keras leaves out: the states of random generators and of callbacks, and which weights each optimizer trains.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from typing import Any, Iterator

import h5py
import keras
import tensorflow as tf

from . import loading, settings
from .patching import KerasPatchError
from .saving import PARTIAL, reading_locally, staged
from .variables import adopt_optimizer, optimizers_by_place, seed_states

_FORMAT = 1
_NAME = "tfrun"
_WEIGHTS, _METADATA = "latest.weights.h5", "training_metadata.json"
_COUNTERS = ("best", "best_epoch", "wait", "cooldown_counter")
STATEFUL = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau, keras.callbacks.ModelCheckpoint)


@dataclass
class Progress:
    epoch: int
    seeds: list[list[int]] = field(default_factory=list)
    counters: dict[str, dict[str, float]] = field(default_factory=dict)
    best_weights: dict[str, list[Any]] = field(default_factory=dict)
    trained: dict[str, list[int | None]] | None = None
    """For each built optimizer, the positions of its variables in `model.weights`. Keras's own backup lacks it."""
    global_seed: list[int] | None = None

    @classmethod
    def of(cls, epoch: int, model: Any, callbacks: list[Any]) -> Progress:
        progress = cls(epoch, [state.numpy().tolist() for state in seed_states(model)])
        progress.global_seed = settings.global_seed(model)
        for name, callback in _stateful(callbacks).items():
            values = {key: getattr(callback, key, None) for key in _COUNTERS}
            progress.counters[name] = {
                key: value if isinstance(value, int) else float(value)
                for key, value in values.items()
                if value is not None
            }
            if getattr(callback, "best_weights", None):
                progress.best_weights[name] = callback.best_weights
        positions = {id(form): index for index, weight in enumerate(model.weights) for form in (weight, weight.value)}
        progress.trained = {
            place: [positions.get(id(variable)) for variable in optimizer._trainable_variables]
            for place, optimizer in optimizers_by_place(model).items()
            if optimizer.built
        }
        return progress

    def build_optimizers(self, strategy: Any, model: Any) -> None:
        """Keras skips the saved state of an optimizer that is not built as it was then."""
        if self.trained is None:
            if model.optimizer is not None:
                adopt_optimizer(strategy, model.optimizer, model.trainable_variables)
            return
        weights = model.weights
        for place, optimizer in optimizers_by_place(model).items():
            if place in self.trained and not optimizer.built:
                trained = [weights[index] for index in self.trained[place] if index in range(len(weights))]
                if len(trained) < len(self.trained[place]):
                    raise KerasPatchError(
                        f"The backup of optimizer '{optimizer.name}' cannot be restored, because it trains variables "
                        f"that are not among the weights of '{model.name}'. Create them with `add_weight` before "
                        "`fit`, or delete the backup to start afresh."
                    )
                adopt_optimizer(strategy, optimizer, trained)

    def restore_seeds(self, strategy: Any, model: Any) -> None:
        for state, value in zip(seed_states(model), self.seeds):
            state.assign(value)
        if self.global_seed is not None:
            settings.set_global_seed(strategy, model, self.global_seed)

    def restore_callbacks(self, callbacks: list[Any]) -> None:
        for name, callback in _stateful(callbacks).items():
            vars(callback).update(self.counters.get(name, {}))
            if name in self.best_weights:
                callback.best_weights = self.best_weights[name]


def _stateful(callbacks: list[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for callback in callbacks:
        if isinstance(callback, STATEFUL):
            name = f"{type(callback).__name__}:{callback.monitor.replace('/', ':')}"
            while name in found:
                name += "+"
            found[name] = callback
    return found


def _write_files(folder: str, model: Any, progress: Progress, batch: int) -> None:
    path = os.path.join(folder, _WEIGHTS)
    with reading_locally():
        model.save_weights(path)
    with h5py.File(path, "a") as file:
        about = {"format": _FORMAT, "epoch": progress.epoch, "seeds": progress.seeds, "counters": progress.counters}
        file.attrs[_NAME] = json.dumps({**about, "trained": progress.trained, "global_seed": progress.global_seed})
        for name, weights in progress.best_weights.items():
            for index, weight in enumerate(weights):
                file[f"{_NAME}/{name}/{index}"] = weight
    # Keras reads this when the script runs without the patch.
    with open(os.path.join(folder, _METADATA), "w") as metadata:
        json.dump({"epoch": progress.epoch, "batch": batch}, metadata)


def write(folder: Any, model: Any, progress: Progress, batch: int) -> None:
    tf.io.gfile.makedirs(os.fspath(folder))
    if loading.is_local(folder):
        for left_by_kill in glob.glob(os.path.join(glob.escape(os.fspath(folder)), f".*{PARTIAL}")):
            shutil.rmtree(left_by_kill, ignore_errors=True)
        with staged(os.path.join(folder, _WEIGHTS)) as path:
            _write_files(os.path.dirname(path), model, progress, batch)
        return
    with tempfile.TemporaryDirectory() as local:
        _write_files(local, model, progress, batch)
        for name in (_WEIGHTS, _METADATA):
            tf.io.gfile.copy(os.path.join(local, name), os.path.join(folder, name), overwrite=True)


def exists(folder: Any) -> bool:
    return bool(tf.io.gfile.exists(os.path.join(folder, _WEIGHTS)))


@contextlib.contextmanager
def opened(folder: Any) -> Iterator[tuple[str, Progress]]:
    """Yields a path from which this worker alone can load the backup's weights, and the rest of the backup."""
    path = os.path.join(folder, _WEIGHTS)
    with tempfile.TemporaryDirectory() as local, loading.privately():
        if not loading.is_local(path):
            tf.io.gfile.copy(path, os.path.join(local, _WEIGHTS))
            path = os.path.join(local, _WEIGHTS)
        yield path, _progress_in(path) or Progress(_keras_epoch(os.path.join(folder, _METADATA)))


def _progress_in(path: str) -> Progress | None:
    with h5py.File(path, "r") as file:
        if _NAME not in file.attrs:
            return None
        about = json.loads(file.attrs[_NAME])
        if about["format"] > _FORMAT:
            raise KerasPatchError(f"{path} was written by a newer tfrun. Upgrade tfrun, or delete it to start afresh.")
        groups = file.get(_NAME, {})
        best = {name: [group[str(index)][()] for index in range(len(group))] for name, group in groups.items()}
    return Progress(
        about["epoch"], about["seeds"], about["counters"], best, about.get("trained"), about.get("global_seed")
    )


def _keras_epoch(path: str) -> int:
    if not tf.io.gfile.exists(path):
        return 0
    with tf.io.gfile.GFile(path) as file:
        return int(json.load(file)["epoch"])
