"""Layers that look at the whole batch, draw random numbers or keep state."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.autograph.core.ag_ctx import ControlStatusCtx, Status
from tensorflow.python.autograph.impl.api import convert
from tensorflow.python.eager.def_function import Function as TracedFunction
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable, ResourceVariable

from .patching import Function, KerasPatchError, replaces
from .replica import current, is_only_replica


@replaces(keras.layers.BatchNormalization, "_moments")
def _moments(stock: Function, layer: Any, inputs: Any, mask: Any) -> Any:
    """The mean and variance of the whole batch."""
    replica = current()
    if replica is None:
        return stock(layer, inputs, mask)
    axes = list(layer._reduction_axes)
    kept = tf.ones_like(inputs, tf.bool)
    if mask is not None:
        kept = tf.broadcast_to(tf.cast(mask, tf.bool)[..., None], tf.shape(inputs))

    def total(values: Any) -> Any:
        return tf.reduce_sum(values if mask is None else tf.where(kept, values, 0), axes, keepdims=True)

    summed, count = tf.unstack(replica.sum(tf.stack([total(inputs), total(tf.ones_like(inputs))])))
    mean = tf.math.divide_no_nan(summed, count)
    variance = tf.math.divide_no_nan(replica.sum(total(tf.square(inputs - tf.stop_gradient(mean)))), count)
    return tf.squeeze(mean, axes), tf.squeeze(variance, axes)


@replaces(keras.random.SeedGenerator, "next")
def _next_seed(stock: Function, generator: Any, *args: Any, **kwargs: Any) -> Any:
    """The replicas share the generator's state, and would otherwise all draw the same dropout mask."""
    replica, seed = current(), stock(generator, *args, **kwargs)
    if replica is None:
        return seed
    offset = tf.cast(replica.context.replica_id_in_sync_group, seed.dtype) * 1_000_003
    return tf.bitwise.bitwise_xor(seed, tf.stack([offset, tf.zeros_like(offset)]))


def _set_from_batch(name: str, option: str) -> KerasPatchError:
    return KerasPatchError(
        f"Variable '{name}' is set from the batch, so each worker would get another value from its own rows. If the "
        f"mean of those is right, create it with {option}."
    )


@replaces(keras.Variable, "_direct_assign")
def _assign(stock: Function, variable: Any, value: Any) -> Any:
    replica = current()
    is_unshared = variable.aggregation == "none" and variable.value.synchronization.name != "ON_READ"
    if replica and is_unshared and isinstance(value, tf.Tensor) and replica.depends_on_rows(value):
        raise _set_from_batch(variable.path, '`aggregation="mean"`')
    if replica and variable.aggregation == "sum":
        # A padding row must not reach a metric.
        value = tf.where(replica.counts, tf.cast(value, variable.dtype), variable.value)
    return stock(variable, value)


def _assign_plain(stock: Function, variable: Any, *args: Any, **kwargs: Any) -> Any:
    """For a `tf.Variable`, or one replica's copy of it."""
    replica = current()
    if replica and variable.aggregation.name == "NONE" and variable.synchronization.name != "ON_READ":
        values = tf.nest.flatten([args, kwargs], expand_composites=True)
        if any(replica.would_differ(variable, value) for value in values):
            raise _set_from_batch(variable.name, "`aggregation=tf.VariableAggregation.MEAN`, in `strategy.scope()`")
    return stock(variable, *args, **kwargs)


for _owner in (BaseResourceVariable, ResourceVariable):
    for _name in list(vars(_owner)):
        if _name.startswith(("assign", "scatter_", "batch_scatter_")):
            replaces(_owner, _name)(_assign_plain)


@replaces(TracedFunction, "__call__")
def _call_traced(stock: Function, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Inline the script's own `tf.function`s in a step, since replicas cannot exchange values from within one."""
    if not (current() or is_only_replica()) or function.input_signature is not None or tf.executing_eagerly():
        return stock(function, *args, **kwargs)
    with ControlStatusCtx(Status.ENABLED if function._autograph else Status.DISABLED):
        return convert(recursive=True)(function.python_function)(*args, **kwargs)


def refuse_stateful(model: Any) -> None:
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.RNN) and layer.stateful:
            raise KerasPatchError(
                f"Layer '{layer.name}' has `stateful=True`: it keeps a state for each row of the batch, and each "
                "worker gets only some rows. Pass the state in and out as tensors, or train with one worker."
            )
