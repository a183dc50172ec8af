"""Puts a model's variables under the strategy, and makes them equal on all workers."""

from __future__ import annotations

from typing import Any, Iterable

import keras
import tensorflow as tf

from .patching import Function, KerasPatchError, replaces
from .peers import Peers

_ON_READ = tf.VariableSynchronization.ON_READ


def _as_number(stock: Function, variable: Any) -> Any:
    """`int(optimizer.iterations)` and `float(optimizer.learning_rate)`, which a mirrored variable lacks."""
    if isinstance(variable.value, tf.distribute.DistributedValues) and len(variable.shape) == 0:
        return getattr(variable.numpy(), stock.__name__)()
    return stock(variable)


replaces(keras.Variable, "__int__")(_as_number)
replaces(keras.Variable, "__float__")(_as_number)


def _adopt(strategy: Any, variables: Iterable[Any], is_metric: bool = False) -> None:
    """Recreate in the strategy's scope each variable that was made outside it, as by a `compile` there."""
    for variable in variables:
        old = variable.value
        synchronization = _ON_READ if is_metric and old.aggregation.name == "SUM" else old.synchronization
        if not isinstance(old, tf.distribute.DistributedValues) or synchronization != old.synchronization:
            with strategy.scope():
                variable._value = tf.Variable(
                    tf.zeros(old.shape, old.dtype) if synchronization == _ON_READ else old.read_value(),
                    trainable=old.trainable,
                    name=variable.name,
                    aggregation=old.aggregation,
                    synchronization=synchronization,
                )


def adopt_optimizer(strategy: Any, optimizer: Any, trained: list[Any] | None = None) -> None:
    """With `trained`, also build it for those variables."""
    inner = getattr(optimizer, "inner_optimizer", None)
    if inner is not None:
        adopt_optimizer(strategy, inner)
    optimizer._distribution_strategy = strategy
    _adopt(strategy, optimizer.variables)
    if trained is not None and not optimizer.built:
        with strategy.scope(), keras.name_scope(optimizer.name, caller=optimizer):
            optimizer.build(trained)
        optimizer.built = True


def optimizers_by_place(model: Any) -> dict[str, Any]:
    """All that Keras saves with the model, also those in its lists, dictionaries and layers, by where they are."""
    found: dict[str, Any] = {}

    def search(place: str, value: Any) -> None:
        if isinstance(value, keras.optimizers.Optimizer):
            found[place] = value
        elif isinstance(value, (list, tuple, dict)):
            for index, item in enumerate(value.values() if isinstance(value, dict) else value):
                search(f"{place}/{index}", item)

    for index, layer in enumerate(model._flatten_layers()):
        for name, value in sorted(vars(layer).items()):
            if not name.startswith(("_self_", "_inbound", "_outbound")):
                search(f"{index}/{name}", value)
    return found


def optimizers_of(model: Any) -> list[Any]:
    """Each once, though the model may keep it in several places."""
    return list({id(optimizer): optimizer for optimizer in optimizers_by_place(model).values()}.values())


def _metrics_of(model: Any) -> list[Any]:
    """Those given to `compile` join `model.metrics` only in the first step."""
    compiled = getattr(model, "_compile_metrics", None)
    given = keras.tree.flatten([compiled._user_metrics, compiled._user_weighted_metrics]) if compiled else []
    return [*model.metrics, *(metric for metric in given if isinstance(metric, keras.metrics.Metric))]


def adopt_model(strategy: Any, model: Any) -> None:
    # An optimizer knows a variable by an id that adoption changes.
    built = [optimizer for optimizer in optimizers_of(model) if optimizer.built]
    built += [optimizer.inner_optimizer for optimizer in built if hasattr(optimizer, "inner_optimizer")]
    old_keys = [[optimizer._var_key(variable) for variable in optimizer._trainable_variables] for optimizer in built]
    _adopt(strategy, [variable for metric in _metrics_of(model) for variable in metric.variables], is_metric=True)
    _adopt(strategy, model.variables)
    for optimizer, keys in zip(built, old_keys):
        for table in ("_trainable_variables_indices", "_weight_decay_by_var_key"):
            by_key = getattr(optimizer, table, {})
            for key, variable in zip(keys, optimizer._trainable_variables):
                if key in by_key and key != optimizer._var_key(variable):
                    by_key[optimizer._var_key(variable)] = by_key.pop(key)
    for optimizer in optimizers_of(model):
        adopt_optimizer(strategy, optimizer)


def seed_states(model: Any) -> list[Any]:
    return [generator.state for layer in model._flatten_layers() for generator in layer._seed_generators]


def copy_from_chief(peers: Peers, model: Any, optimizers: Iterable[Any] = ()) -> None:
    if peers.count == 1:
        return
    variables = [*model.weights, *seed_states(model)]
    variables += [variable for optimizer in optimizers for variable in optimizer.variables]
    shapes = [tuple(variable.shape) for variable in variables]
    if peers.broadcast(shapes) != shapes:
        raise KerasPatchError(
            f"Model '{model.name}' has other variables on this worker than on the first. Every worker must build the "
            "same model, and load the same file if it loads one."
        )
    for variable in variables:
        value = peers.broadcast(variable.numpy() if peers.is_chief else None)
        if not peers.is_chief:
            variable.assign(value)


def copy_adapted_state(peers: Peers, model: Any) -> None:
    """What `adapt` computed is not all in variables, and differs if the workers' data did."""
    for layer in model._flatten_layers() if peers.count > 1 else ():
        if isinstance(layer, keras.layers.Normalization) and layer.built:
            layer.finalize_state()
        elif isinstance(layer, keras.layers.Discretization):
            layer.bin_boundaries = peers.broadcast(layer.bin_boundaries and list(layer.bin_boundaries))
        elif isinstance(layer, (keras.layers.StringLookup, keras.layers.IntegerLookup)):
            own = layer.get_vocabulary()
            idf = layer.idf_weights.numpy() if layer.output_mode == "tf_idf" else None
            vocabulary, idf = peers.broadcast((own, idf))
            if vocabulary != own or (idf is not None and not peers.is_chief):
                layer.set_vocabulary(vocabulary, idf)
