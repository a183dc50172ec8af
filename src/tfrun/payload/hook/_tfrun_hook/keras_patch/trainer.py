"""The entry points: `fit`, `evaluate`, `predict` and the `*_on_batch` methods. Keras's own loops still drive them."""

from __future__ import annotations

import inspect
import threading
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import trainer as keras_trainer

from . import loading
from .callbacks import coordinated
from .feeding import AgreedAdapter, Feed, mention_different_arrays
from .patching import Function, KerasPatchError, is_multi_worker, replaces, say_once, strategy_of
from .peers import Peers
from .stepping import StepFunction
from .variables import adopt_model, copy_adapted_state, copy_from_chief, optimizers_of

_thread = threading.local()


class _Undistributed:
    """Given to Keras in place of the strategy, so that it leaves the dataset as it is."""

    @staticmethod
    def experimental_distribute_dataset(dataset: Any) -> Any:
        return dataset


def _announce(strategy: Any) -> None:
    if Peers(strategy).is_chief:
        say_once(
            f"Keras {keras.__version__} is patched to work under MultiWorkerMirroredStrategy "
            "(--no-keras-patch turns this off)."
        )


@replaces(keras_trainer.TFEpochIterator, "__init__")
def _make_iterator(stock: Function, iterator: Any, distribute_strategy: Any = None, *args: Any, **kwargs: Any) -> None:
    if not is_multi_worker(distribute_strategy):
        stock(iterator, distribute_strategy, *args, **kwargs)
        return
    stock(iterator, _Undistributed, *args, **kwargs)
    if not getattr(_thread, "is_predicting", False):
        peers = Peers(distribute_strategy)
        mention_different_arrays(peers, (kwargs.get("x"), kwargs.get("y")))
        feed = iterator._distributed_dataset = Feed(distribute_strategy, iterator._distributed_dataset)
        iterator.data_adapter = AgreedAdapter(iterator.data_adapter, feed, peers)
        iterator._num_batches = iterator.data_adapter.num_batches


@replaces(keras.Model, "_maybe_symbolic_build")
def _build(stock: Function, model: Any, iterator: Any = None, data_batch: Any = None) -> None:
    """Leave building to the first step, as one process does. A model with no `call`, such as a GAN, needs that."""
    strategy = strategy_of(model)
    if strategy is None:
        stock(model, iterator, data_batch)
    elif iterator is not None:
        _thread.iterator = iterator
    elif model.train_function is None and model.test_function is None:
        _prepare(strategy, model, with_optimizers=True)


@replaces(keras.Model, "_make_function")
def _make_function(stock: Function, model: Any, step: Function) -> Any:
    strategy = strategy_of(model)
    return stock(model, step) if strategy is None else StepFunction(model, strategy, step)


@replaces(keras.Model, "make_train_function")
def _make_train_function(stock: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    if strategy_of(model) is None and is_multi_worker(getattr(model.optimizer, "_distribution_strategy", None)):
        values = [weight.value for weight in model.trainable_weights]
        if not model.built or not all(isinstance(value, tf.distribute.DistributedValues) for value in values):
            raise KerasPatchError(
                f"Model '{model.name}' was created outside `strategy.scope()`, but its optimizer inside. Create or "
                "load the model in the scope too."
            )
    return stock(model, *args, **kwargs)


def _prepare(strategy: Any, model: Any, with_optimizers: bool) -> None:
    _announce(strategy)
    loading.begin_phase(Peers(strategy))
    adopt_model(strategy, model)
    copy_from_chief(Peers(strategy), model, optimizers_of(model) if with_optimizers else ())
    copy_adapted_state(Peers(strategy), model)


def _run(stock: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    strategy = strategy_of(model)
    if strategy is None or kwargs.get("_use_cached_eval_dataset"):
        return stock(model, *args, **kwargs)
    call = inspect.signature(stock).bind(model, *args, **kwargs)
    is_fit = stock.__name__ == "fit"
    _prepare(strategy, model, with_optimizers=is_fit)
    given, first_epoch = call.arguments.get("callbacks"), call.arguments.get("initial_epoch", 0)
    outer = getattr(_thread, "iterator", None)
    try:
        with coordinated(strategy, model, given, first_epoch, lambda: _thread.iterator) as callbacks:
            call.arguments["callbacks"] = callbacks
            return stock(*call.args, **call.kwargs)
    finally:
        _thread.iterator = outer


replaces(keras.Model, "fit")(_run)
replaces(keras.Model, "evaluate")(_run)


@replaces(keras.Model, "predict")
def _predict(stock: Function, model: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """The worker that calls it predicts every row itself. So the order is the input's, and no peer need join in."""
    strategy = strategy_of(model)
    if strategy is None:
        return stock(model, x, *args, **kwargs)
    _announce(strategy)
    if isinstance(x, tf.distribute.DistributedDataset):
        x = getattr(x, "_original_dataset", None)
        if x is None:
            raise KerasPatchError(
                "`predict` cannot tell the order of the rows in a dataset from `distribute_datasets_from_function`. "
                "Pass it a plain `tf.data.Dataset`."
            )
    before, _thread.is_predicting = getattr(_thread, "is_predicting", False), True
    try:
        return stock(model, x, *args, **kwargs)
    finally:
        _thread.is_predicting = before


@replaces(keras.Model, "make_predict_function")
def _make_predict_function(stock: Function, model: Any, force: bool = False) -> Any:
    if strategy_of(model) is None or (model.predict_function is not None and not force):
        return stock(model, force)
    step = tf.autograph.experimental.do_not_convert(lambda data: model.predict_step(data))
    if not model.run_eagerly:
        step = tf.function(step, reduce_retracing=True, jit_compile=model.jit_compile)

    def present(leaf: Any) -> Any:
        if leaf is None or isinstance(leaf, tf.experimental.Optional):
            return None
        return leaf if tf.is_tensor(leaf) else tf.convert_to_tensor(leaf)

    def predict(batches: list[Any]) -> Any:
        outputs = [step(tf.nest.map_structure(present, batch)) for batch in batches]
        if len(outputs) == 1:
            return outputs[0]
        return tf.nest.map_structure(lambda *parts: keras_trainer.concat(list(parts)), *outputs)

    model.predict_function = predict
    return None
