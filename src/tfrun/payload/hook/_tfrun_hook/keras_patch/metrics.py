"""Makes metrics, and the logs that a step returns, those of the whole batch on every replica."""

from __future__ import annotations

import contextlib
from typing import Any

import keras
import tensorflow as tf

from .losses import Trial, gather_with_masks
from .patching import Function, is_from_keras, replaces
from .replica import Replica, acting_as, as_one_process, current, times

_patched: set[type] = set()


def _result(stock: Function, metric: Any, *args: Any, **kwargs: Any) -> Any:
    """Each replica accumulates its own rows. The result comes from the sum of their states."""
    replica = current()
    if replica is None:
        return stock(metric, *args, **kwargs)
    state: list[tuple[Any, Any]] = []
    for aggregation in ("sum", "mean"):
        variables = [variable for variable in metric.variables if variable.aggregation == aggregation]
        if variables:
            # One collective op for them all, since its latency is most of its cost.
            own = [tf.reshape(tf.cast(variable.value, tf.float64), [-1]) for variable in variables]
            joined = replica.context.all_reduce(aggregation.upper(), tf.concat(own, 0))
            for variable, flat in zip(variables, tf.split(joined, [part.shape[0] for part in own])):
                state.append((variable, tf.cast(tf.reshape(flat, variable.shape), variable.dtype)))
    with acting_as(None), keras.StatelessScope(state):
        return replica.mark_common(stock(metric, *args, **kwargs))


def patch_results(base: type = keras.metrics.Metric) -> None:
    """Patch `result` in every metric class that exists by now, the script's own included."""
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        if "result" in vars(subclass) and subclass not in _patched:
            _patched.add(subclass)
            replaces(subclass, "result")(_result)
        patch_results(subclass)


@replaces(keras.metrics.Metric, "add_variable")
def _add_variable(stock: Function, metric: Any, *args: Any, **kwargs: Any) -> Any:
    """Each replica needs its own state for a metric that a step builds. Before 3.10, Keras would mirror it."""

    def create(next_creator: Function, **options: Any) -> Any:
        if options.get("aggregation") == tf.VariableAggregation.SUM:
            options["synchronization"] = tf.VariableSynchronization.ON_READ
        return next_creator(**options)

    with tf.variable_creator_scope(create) if current() else contextlib.nullcontext():
        return stock(metric, *args, **kwargs)


@replaces(keras.metrics.Mean, "update_state")
def _update_mean(stock: Function, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    """One value for the batch counts once in all, not once for each replica."""
    replica = current()
    if replica and replica.trial and replica.trial.owner is metric and replica.trial.rejects(values):
        return None
    if replica and isinstance(values, tf.Tensor) and values.shape.rank == 0:
        values = times(replica.as_mean(tf.cast(values, metric.dtype)), replica.rows > 0)
        if sample_weight is None:
            is_output_loss = any(metric is other for other in getattr(replica.model._compile_loss, "metrics", ()))
            sample_weight = tf.cast(replica.rows if is_output_loss else replica.share, metric.dtype)
    return stock(metric, values, sample_weight)


@replaces(keras.metrics.Sum, "update_state")
def _update_sum(stock: Function, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    replica = current()
    if replica and isinstance(values, tf.Tensor) and values.shape.rank == 0:
        values = times(replica.as_mean(tf.cast(values, metric.dtype)), replica.share)
    return stock(metric, values, sample_weight)


@replaces(keras.metrics.MeanMetricWrapper, "update_state")
def _update_wrapper(stock: Function, metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    """A function that reduces the batch itself or compares its rows, such as a correlation, gets the whole batch."""
    replica = current()
    # Keras's loss objects see to that themselves.
    if replica is None or (isinstance(metric._fn, keras.losses.Loss) and is_from_keras(metric._fn)):
        return stock(metric, y_true, y_pred, sample_weight)
    with Trial(replica, metric, metric._fn, (y_true, y_pred)) as trial:
        result = stock(metric, y_true, y_pred, sample_weight)
    if trial.needs_all_rows:
        whole = gather_with_masks(replica, (y_true, y_pred, sample_weight))
        before = [tf.identity(variable.value) for variable in metric.variables]
        with as_one_process():
            stock(metric, *whole)
            for variable, old in zip(metric.variables, before):
                variable.assign(old + times(variable.value - old, replica.share))
    return result


def combine_logs(replica: Replica, logs: Any) -> Any:
    def combine(value: Any) -> Any:
        if isinstance(value, keras.Variable):
            value = tf.convert_to_tensor(value)
        if not isinstance(value, tf.Tensor) or replica.is_common(value):
            return value
        if replica.is_per_sample(value):
            return replica.gather(value)
        if not (value.dtype.is_floating or value.dtype.is_integer):
            return value
        total = replica.context.all_reduce("SUM", times(replica.as_mean(tf.cast(value, tf.float64)), replica.share))
        return tf.cast(total if value.dtype.is_floating else tf.round(total), value.dtype)

    return tf.nest.map_structure(combine, logs)
