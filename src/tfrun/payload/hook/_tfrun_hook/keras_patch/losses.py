"""Makes each replica's loss one whose weighted average is the loss of the whole batch."""

from __future__ import annotations

import sys
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import masking
from keras.src.losses import loss as keras_loss
from tensorflow.python.ops import ctc_ops
from tensorflow.python.ops.parallel_for import control_flow_ops as parallel_for

from . import graphs
from .optimizers import combined
from .patching import Function, KerasPatchError, is_from_keras, replaces
from .replica import Replica, as_one_process, current, is_one_process, times


class Trial:
    """A call of a loss or metric function on a replica's own rows, which shows whether it needs the whole batch."""

    def __init__(self, replica: Replica, owner: Any, function: Any, arguments: Any) -> None:
        self.owner, self.needs_all_rows = owner, False
        self._replica, self._function = replica, function
        self._arguments = [leaf for leaf in tf.nest.flatten(arguments) if tf.is_tensor(leaf)]
        # Ops are numbered as they are made.
        self._since = tf.no_op()._id if replica.is_traced else 0

    def __enter__(self) -> Trial:
        self._outer, self._replica.trial = self._replica.trial, self
        return self

    def __exit__(self, *_: object) -> None:
        self._replica.trial = self._outer

    def rejects(self, values: Any) -> bool:
        """Call it with what the function returned."""
        if not (self._replica.is_traced or tf.is_tensor(values)):
            values = keras.ops.convert_to_tensor(values)
        self.needs_all_rows = isinstance(values, tf.Tensor) and self._is_of_batch(values)
        return self.needs_all_rows

    def _is_of_batch(self, values: Any) -> bool:
        replica, function = self._replica, self._function
        if values.shape.rank == 0:
            return replica.depends_on_rows(values) or not replica.is_traced
        if not all(isinstance(leaf, tf.Tensor) and leaf.dtype != tf.string for leaf in self._arguments):
            return False
        if not replica.is_traced:
            axes = tf.nest.flatten(getattr(self.owner, "_fn_kwargs", {}).get("axis"))
            return not is_from_keras(function) or function is keras.losses.circle or 0 in axes
        if function is keras.losses.ctc or not replica.flow.crosses_rows(values, self._since):
            return False
        # Rows that the function has from elsewhere would not match the gathered ones.
        masks = [masking.get_keras_mask(leaf) for leaf in self._arguments]
        logits = [getattr(leaf, "_keras_logits", None) for leaf in self._arguments]
        given = [*self._arguments, *(extra for extra in (*masks, *logits) if extra is not None)]
        return not (replica.is_per_sample(values) and replica.depends_on_rows(values, besides=given))


def gather_with_masks(replica: Replica, value: Any) -> Any:
    def of_leaf(leaf: Any) -> Any:
        whole, mask = replica.gather(leaf), masking.get_keras_mask(leaf)
        # Keras's cross-entropies use these, where a softmax or a sigmoid has left them.
        if getattr(leaf, "_keras_logits", None) is not None:
            whole._keras_logits = replica.gather(leaf._keras_logits)
        if mask is not None:
            masking.set_keras_mask(whole, replica.gather(mask))
        return whole

    return tf.nest.map_structure(of_leaf, value)


@replaces(keras_loss, "scale_loss_for_distribution")
def _scale(stock: Function, value: Any) -> Any:
    return value if current() or is_one_process() else stock(value)


@replaces(keras_loss, "unscale_loss_for_distribution")
def _unscale(stock: Function, value: Any) -> Any:
    replica = current()
    return replica.to_mean(tf.convert_to_tensor(value)) if replica else stock(value)


@replaces(keras_loss, "reduce_weighted_values")
def _reduce(
    stock: Function,
    values: Any,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: str | None = "sum_over_batch_size",
    dtype: Any = None,
) -> Any:
    """Divide by the count of the whole batch, where Keras divides by the replica's own."""
    replica = current()
    if replica is None:
        return stock(values, sample_weight, mask, reduction, dtype)
    values = keras.ops.convert_to_tensor(values, dtype=dtype)
    is_unreduced = reduction in (None, "none")
    # The script may add an unreduced loss that is a sum to other sums.
    is_plain_sum = is_unreduced and values.shape.rank == 0 and replica.growth(values) == 1
    if replica.trial and not is_plain_sum and replica.trial.rejects(values):
        return values
    if is_unreduced:
        return stock(values, sample_weight, mask, reduction, dtype)
    if values.shape.rank == 0:
        return replica.from_mean(stock(values, sample_weight, mask, reduction, dtype))

    weighted = stock(values, sample_weight, mask, "none", dtype)
    total = keras.ops.sum(weighted)
    if reduction == "sum":
        is_own = replica.depends_on_rows(total) or not replica.is_traced
        return replica.from_part(total) if is_own else replica.from_mean(total)
    size = tf.cast(tf.size(weighted), tf.float64)
    if reduction == "mean_with_sample_weight" and (sample_weight is not None or mask is not None):
        if sample_weight is not None:
            sample_weight = keras.ops.convert_to_tensor(sample_weight, dtype=values.dtype)
        count = tf.reduce_sum(tf.cast(keras_loss.apply_mask(sample_weight, mask, values.dtype, "sum"), tf.float64))
    elif mask is not None:
        kept = tf.cast(mask, tf.float64)
        count = tf.math.divide_no_nan(size * tf.reduce_sum(kept), tf.cast(tf.size(kept), tf.float64))
    else:
        count = size
    count = replica.context.all_reduce("SUM", tf.stop_gradient(times(count, replica.counts)))
    return replica.from_part(tf.cast(tf.math.divide_no_nan(tf.cast(total, tf.float64), count), total.dtype))


@replaces(keras.losses.Loss, "__call__")
def _call_loss(stock: Function, loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    """A loss that reduces the batch itself or compares its rows, such as Dice or Circle, gets the whole batch."""
    replica = current()
    if replica is None:
        return stock(loss, y_true, y_pred, sample_weight)
    with Trial(replica, loss, getattr(loss, "fn", loss.call), (y_true, y_pred)) as trial:
        value = stock(loss, y_true, y_pred, sample_weight)
    if not trial.needs_all_rows:
        return value
    whole = gather_with_masks(replica, (y_true, y_pred, sample_weight))
    with as_one_process():
        value = stock(loss, *whole)
    # With no graph to tell, it has rows if it is as long as the batch.
    has_rows = replica.is_per_sample(value) and (replica.is_traced or len(value) == len(tf.nest.flatten(whole[1])[0]))
    return replica.own_rows(value) if has_rows else replica.from_mean(value)


@replaces(keras.Model, "_aggregate_additional_loss")
def _additional_loss(stock: Function, model: Any, loss: Any) -> Any:
    replica, value = current(), stock(model, loss)
    if replica is None:
        return value
    _check_growth(replica, value)
    return replica.from_mean(replica.as_mean(value))


@replaces(keras.layers.Layer, "add_loss")
def _add_loss(stock: Function, layer: Any, loss: Any) -> Any:
    replica = current()
    if replica and not replica.is_traced:
        raise KerasPatchError(
            f"Layer '{layer.name}' adds a loss of its own, which tfrun can combine across workers only in a traced "
            "step. Compile without `run_eagerly=True`, or debug with one worker."
        )
    return stock(layer, loss)


def _with_own_losses(stock: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
    """A worker's replicas share each layer, and would otherwise clear and read each other's added losses."""
    replica = current()
    if replica is None:
        return stock(layer, *args, **kwargs)
    shared, vars(layer)["_losses"] = layer._losses, replica.added_losses.setdefault(id(layer), [])
    try:
        return stock(layer, *args, **kwargs)
    finally:
        vars(layer)["_losses"] = shared


for _name in ("add_loss", "_get_own_losses", "_clear_losses"):
    replaces(keras.layers.Layer, _name)(_with_own_losses)


def _check_growth(replica: Replica, loss: Any) -> float:
    growth = replica.growth(loss)
    if growth not in (0, 1):
        raise KerasPatchError(
            f"The loss of {type(replica.model).__name__} is neither a mean nor a sum over the batch: it may add a sum "
            "to a mean or to a regularizer. The workers' gradients cannot be combined into its gradient. Reduce every "
            "term over the batch with a mean, or compute it in a `keras.losses.Loss`."
        )
    if replica.counted_replicas and growth == 0 and graphs.is_divided_by(loss, replica.context.num_replicas_in_sync):
        raise KerasPatchError(
            f"The loss of {type(replica.model).__name__} is a mean that a helper divides by `num_replicas_in_sync`, "
            "but tfrun averages the workers' gradients. Leave out that division."
        )
    return growth


def _watch_replica_count(owner: Any) -> None:
    """In a step that is not known to scale its own loss, helpers must not scale it either."""
    stock = owner.num_replicas_in_sync.fget

    def count(self: Any) -> Any:
        replica = current()
        if is_one_process() or (replica and not replica.scales_own_loss):
            caller = sys._getframe(1).f_globals.get("__name__") or ""
            # That is `compute_average_loss` or `scale_regularization_loss`.
            if caller.startswith("tensorflow.python.ops.nn_impl"):
                return 1
            if replica and not caller.startswith(("tensorflow.", "keras.", f"{__package__}.")):
                replica.counted_replicas = True
        return stock(self)

    owner.num_replicas_in_sync = property(count)


_watch_replica_count(tf.distribute.Strategy)
_watch_replica_count(tf.distribute.ReplicaContext)


@replaces(tf.GradientTape, "gradient")
def _gradient(
    stock: Function, tape: Any, target: Any, sources: Any, output_gradients: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Give the script's own step the gradients of the whole batch, be its loss a mean or a sum."""
    replica = current()
    # A gradient with respect to the inputs, as for a gradient penalty, is the replica's own affair.
    weights, losses = tf.nest.flatten(sources), tf.nest.flatten(target)
    is_for_weights = all(isinstance(leaf, (keras.Variable, tf.Variable)) for leaf in weights)
    if not replica or output_gradients is not None or replica.scales_own_loss or not is_for_weights:
        gradients = stock(tape, target, sources, output_gradients, *args, **kwargs)
        return replica.mark_own_gradients(gradients) if replica and is_for_weights else gradients

    def seed(loss: Any) -> Any:
        """Undo for a sum the averaging that its gradients will get."""
        return replica.from_part(tf.ones_like(loss)) if _check_growth(replica, loss) == 1 else tf.ones_like(loss)

    if all(isinstance(loss, tf.Tensor) for loss in losses):
        output_gradients = [seed(loss) for loss in losses]
    gradients = stock(tape, target, sources, output_gradients, *args, **kwargs)
    # Replicas cannot exchange values in a loop or a `cond`. The optimizer combines what is left.
    is_inner = replica.is_vectorizing or tf.compat.v1.get_default_graph() is not replica.graph
    if is_inner or not (replica.has_own_step and replica.is_traced):
        return replica.mark_own_gradients(gradients)
    return tf.nest.pack_sequence_as(gradients, combined(replica, tf.nest.flatten(gradients), weights))


@replaces(parallel_for, "_pfor_impl")
def _vectorize(stock: Function, *args: Any, **kwargs: Any) -> Any:
    replica = current()
    if replica is None:
        return stock(*args, **kwargs)
    before, replica.is_vectorizing = replica.is_vectorizing, True
    try:
        return stock(*args, **kwargs)
    finally:
        replica.is_vectorizing = before


@replaces(ctc_ops, "ctc_loss_dense")
def _ctc(stock: Function, *args: Any, **kwargs: Any) -> Any:
    """It gives each row's loss from that row alone, by a path that `Flow` cannot follow."""
    replica, values = current(), stock(*args, **kwargs)
    if replica and replica.is_traced:
        replica.flow.add_rows(values)
    return values
