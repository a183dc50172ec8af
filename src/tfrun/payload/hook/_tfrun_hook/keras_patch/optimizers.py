"""Combines the replicas' gradients before the optimizer sees them.

Keras sums them last, after it has clipped, accumulated and checked them for overflow. Here each copy of the variables
is updated from the combined gradients by the optimizer's own single-process code.
"""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer

from . import sparse
from .patching import Function, KerasPatchError, replaces
from .replica import Replica, as_one_process, current, is_one_process, is_only_replica, times
from .variables import adopt_optimizer

_Optimizer, _LossScaleOptimizer = keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer


def _weighted(gradient: Any, weight: Any) -> Any:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(times(gradient.values, weight), gradient.indices, gradient.dense_shape)
    return times(tf.convert_to_tensor(gradient), weight)


def _apply(stock: Function, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    replica = current()
    if not (replica or is_only_replica()) or not len(grads):
        return stock(optimizer, grads, trainable_variables)
    variables = list(optimizer._trainable_variables if trainable_variables is None else trainable_variables)
    for variable in variables:
        if replica and getattr(variable, "overwrite_with_gradient", False):
            raise KerasPatchError(
                f"Variable '{variable.path}' is overwritten by its gradient, as in float8 training, which cannot be "
                "combined across workers. Use a mixed_bfloat16 or mixed_float16 policy."
            )
    present = [index for index, gradient in enumerate(grads) if gradient is not None]
    is_common = replica.follow_from_common([grads[index] for index in present]) if replica else [False] * len(present)
    common = {index: grads[index] for index, is_it in zip(present, is_common) if is_it}
    own = {index: grads[index] for index in present if index not in common}
    if replica and replica.scales_by_own_rows(own.values()):
        raise KerasPatchError(
            f"{type(replica.model).__name__} scales its gradients by the size of the batch, or by a sum over it. The "
            "gradients are those of all workers' rows, and that number is of one worker's. Scale the loss instead."
        )
    if replica and replica.clips_own_part(own.values(), variables):
        raise KerasPatchError(
            f"{type(replica.model).__name__} clips gradients that are of one worker's rows, as those taken in a loop "
            "or a `cond` are. Give the optimizer `global_clipnorm`, `clipnorm` or `clipvalue` instead."
        )
    sizes = _tag_slices(replica, own, variables) if replica else {}

    def update_copy(_: Any, *combined: Any) -> None:
        by_index = dict(zip([*own, *common], combined))
        for index, size in sizes.items():
            by_index[index] = sparse.merged(by_index[index], size)
        with as_one_process():
            stock(optimizer, [by_index.get(index) for index in range(len(grads))], variables)

    def update_all_copies(strategy: Any, weighted: list[Any], ready: list[Any]) -> None:
        with tf.init_scope():
            adopt_optimizer(strategy, optimizer, variables)
        anchor = optimizer._iterations.value
        pairs = [(gradient, anchor) for gradient in weighted]
        combined = _by_dtype(lambda alike: strategy.extended.batch_reduce_to("SUM", alike), pairs, list(own.values()))
        strategy.extended.update(anchor, update_copy, args=(*combined, *ready), group=False)

    weighted = [_weighted(gradient, replica.weight if replica else 1.0) for gradient in own.values()]
    return tf.distribute.get_replica_context().merge_call(update_all_copies, args=(weighted, list(common.values())))


def _by_dtype(reduce: Function, values: list[Any], tensors: list[Any]) -> list[Any]:
    """One exchange takes only one type. Each value has the type of its tensor."""
    reduced: dict[int, Any] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        alike = [index for index, tensor in enumerate(tensors) if tensor.dtype == dtype]
        reduced.update(zip(alike, reduce([values[index] for index in alike])))
    return [reduced[index] for index in range(len(values))]


def _tag_slices(replica: Replica, gradients: dict[int, Any], variables: list[Any]) -> dict[int, int]:
    """Replace the gradients that `sparse.merged` must finish, and return the size that it needs for each."""
    sizes = {}
    for index, gradient in gradients.items():
        if isinstance(gradient, tf.IndexedSlices):
            tagged = sparse.tagged(replica, gradient, variables[index].shape[0])
            if tagged is not None:
                gradients[index], sizes[index] = tagged, variables[index].shape[0]
    return sizes


def combined(replica: Replica, grads: list[Any], variables: list[Any]) -> list[Any]:
    """The gradients of the whole batch, for a step that may clip or otherwise change them before it applies them."""

    def average(*values: Any) -> Any:
        weighted = [_weighted(value, replica.weight) for value in values]
        return _by_dtype(lambda alike: replica.context.all_reduce("SUM", alike), weighted, weighted)

    slices = {index: gradient for index, gradient in enumerate(grads) if isinstance(gradient, tf.IndexedSlices)}
    dense = {index: gradient for index, gradient in enumerate(grads) if gradient is not None and index not in slices}
    sizes = _tag_slices(replica, slices, variables)
    whole: dict[int, Any] = {}
    if dense:
        # For a gradient of these gradients, as in meta-learning.
        differentiable = tf.custom_gradient(lambda *values: (average(*values), average))
        whole.update(zip(dense, differentiable(*dense.values())))
    for index, gradient in zip(slices, average(*slices.values()) if slices else ()):
        whole[index] = sparse.merged(gradient, sizes[index]) if index in sizes else gradient
    replica.mark_combined(whole)
    return [whole.get(index) for index in range(len(grads))]


def _use_in_one_process(owner: Any, name: str, plain: Function) -> None:
    def choose(stock: Function, *args: Any, **kwargs: Any) -> Any:
        return (plain if is_one_process() else stock)(*args, **kwargs)

    replaces(owner, name)(choose)


def _update_step(optimizer: Any, grads: Any, variables: Any, learning_rate: Any) -> None:
    # An optimizer's `update_step` gets TensorFlow's variables, as it does from Keras.
    for gradient, variable in zip(grads, variables):
        optimizer.update_step(gradient, _own_copy(variable), learning_rate)


def _own_copy(variable: Any) -> Any:
    value = variable.value if isinstance(variable, keras.Variable) else variable
    return value._get()


replaces(_Optimizer, "apply")(_apply)
replaces(_LossScaleOptimizer, "apply")(_apply)
_use_in_one_process(_Optimizer, "_backend_update_step", _update_step)
_use_in_one_process(_LossScaleOptimizer, "_tf_apply", _LossScaleOptimizer._common_apply)
for _name in (
    "_apply_weight_decay",
    "_backend_increment_gradient_accumulators",
    "_backend_maybe_overwrite_model_variables",
    "_overwrite_model_variables_with_average_value",
):
    if hasattr(BaseOptimizer, _name):
        _use_in_one_process(_Optimizer, _name, getattr(BaseOptimizer, _name))
