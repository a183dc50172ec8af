"""Runs a model's `train_step` or `test_step` on every replica."""

from __future__ import annotations

import contextlib
import inspect
import threading
from types import CodeType
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.mirrored_run import _MirroredReplicaContext

from . import settings
from .feeding import Batch, rows_of, scatter
from .layers import refuse_stateful
from .metrics import combine_logs, patch_results
from .patching import Function, KerasPatchError, is_from_keras, replaces, say_once
from .replica import Replica, acting_as, as_only_replica, current, is_only_replica

_SCALING_NAMES = {"num_replicas_in_sync", "compute_average_loss", "scale_regularization_loss"}


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _own_code(model: Any, *methods: str) -> dict[str, CodeType]:
    """Those of these methods that the script has overridden."""
    found = {name: inspect.unwrap(getattr(type(model), name)) for name in methods}
    return {name: method.__code__ for name, method in found.items() if not is_from_keras(method)}


def _for_any_rows(spec: Any) -> Any:
    return spec._unbatch()._batch(None) if spec.shape.rank else spec


def _is_data(leaf: Any) -> bool:
    return leaf is not None and type(leaf).__name__ not in ("NoneTensorSpec", "OptionalSpec", "_OptionalImpl")


def _create_outside_trace(create: Function, **options: Any) -> Any:
    """With several local replicas, `tf.function` would initialize it in a `cond`, in which collective ops fail."""
    with tf.init_scope() if callable(options.get("initial_value")) else contextlib.nullcontext():
        return create(**options)


@replaces(_MirroredReplicaContext, "_merge_call")
def _merge_call(stock: Function, context: Any, *args: Any, **kwargs: Any) -> Any:
    thread: Any = threading.current_thread()
    if (current() or is_only_replica()) and tf.compat.v1.get_default_graph() is not thread.graph:
        raise KerasPatchError(
            "The step uses an optimizer, BatchNormalization, a Keras loss or a metric's result inside a `cond`, a "
            "loop or a `tf.function` with an `input_signature`, where the workers cannot exchange values. Call it "
            "outside, and choose between results with `where`. To apply gradients every few steps, give the optimizer "
            "`gradient_accumulation_steps`."
        )
    return stock(context, *args, **kwargs)


class StepFunction:
    """What Keras calls as `train_function` or `test_function`."""

    def __init__(self, model: Any, strategy: Any, step: Function) -> None:
        self._model, self._strategy, self._step = model, strategy, step
        self._is_alone = strategy.num_replicas_in_sync == 1
        self._traces: dict[str, tuple[list[Any], Function]] = {}
        own_code = _own_code(model, "train_step", "test_step", "compute_loss")
        is_test = getattr(step, "__name__", "") == "test_step"
        own_code.pop("train_step" if is_test else "test_step", None)
        self._scales_own_loss = any(_names_in(code) & _SCALING_NAMES for code in own_code.values())
        if self._is_alone:
            return
        refuse_stateful(model)
        if own_code and (model.run_eagerly or tf.config.functions_run_eagerly()):
            raise KerasPatchError(
                f"{type(model).__name__} has its own `{next(iter(own_code))}`, whose loss tfrun can combine across "
                "workers only in a traced step. Compile without `run_eagerly=True`, or debug with one worker."
            )
        if model.jit_compile:
            say_once("`jit_compile=True` has no effect on training across replicas, which runs without XLA.")

    def __call__(self, batches: Any) -> Any:
        results = []
        for _, batch in zip(range(self._model.steps_per_execution), batches):
            # The `*_on_batch` methods give the batch as the script passed it.
            own = batch if isinstance(batch, Batch) else scatter(self._strategy, batch)
            assert own is not None
            results.append(self._run(own))
        if not results:
            raise StopIteration
        return results[-1]

    def _run(self, batch: Batch) -> Any:
        layout = tf.nest.map_structure(_is_data, batch.parts[0].data)
        # A step that scales its own loss would count a padding row, and is written to take an empty batch.
        data = [rows_of(p.data, 0, 0) if p.is_padding and self._scales_own_loss else p.data for p in batch.parts]
        padding = tf.constant([part.is_padding for part in batch.parts])
        parts = [[leaf for leaf in tf.nest.flatten(part) if _is_data(leaf)] for part in data]
        parts = [[leaf if tf.is_tensor(leaf) else tf.convert_to_tensor(leaf) for leaf in part] for part in parts]
        if self._model.run_eagerly:
            return self._on_replicas(layout, parts, padding)
        if batch.spec is None:
            specs = [_for_any_rows(tf.type_spec_from_value(leaf)) for leaf in parts[0]]
        else:
            specs = [_for_any_rows(spec) for spec in tf.nest.flatten(batch.spec) if _is_data(spec)]
        return self._traced(layout, specs, len(parts))(parts, padding)

    def _traced(self, layout: Any, specs: list[Any], count: int) -> Function:
        """Tracing numbers the collective ops, so it must never depend on how many rows this worker got."""
        key = repr((layout, [(type(spec), spec.dtype, spec.shape.rank) for spec in specs]))
        if key in self._traces:
            known, function = self._traces[key]
            if all(spec.is_subtype_of(other) for spec, other in zip(specs, known)):
                return function
            specs = [spec.most_specific_common_supertype([other]) for spec, other in zip(specs, known)]
        traced: Function = tf.function(
            lambda parts, padding: self._on_replicas(layout, parts, padding),
            input_signature=[[specs] * count, tf.TensorSpec([count], tf.bool)],
            autograph=False,
            jit_compile=self._is_alone and self._model.jit_compile,
        )
        self._traces[key] = specs, traced
        return traced

    def _on_replicas(self, layout: Any, parts: list[list[Any]], padding: Any) -> Any:
        outer = settings.of_this_thread()

        def on_replica() -> Any:
            settings.inherit(outer, self._model)
            number = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
            local = int(number) % len(parts)
            leaves = iter(parts[local])
            data = tf.nest.map_structure(lambda is_data: next(leaves) if is_data else None, layout)
            if self._is_alone:
                with as_only_replica():
                    return self._step(data)
            replica = Replica(self._model, data, padding[local], self._scales_own_loss, not is_from_keras(self._step))
            creation = tf.variable_creator_scope(_create_outside_trace) if len(parts) > 1 else contextlib.nullcontext()
            with acting_as(replica), creation:
                return combine_logs(replica, self._step(data))

        patch_results()
        logs = self._strategy.run(tf.autograph.experimental.do_not_convert(on_replica))
        return self._strategy.experimental_local_results(logs)[0]
