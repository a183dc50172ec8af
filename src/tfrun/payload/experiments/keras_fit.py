"""Running a `KerasExperiment` through tf.distribute."""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import time
from typing import Any, Iterator

from tfrun.payload.experiments.call import WORK_ENDED, WORK_STARTED, report
from tfrun.payload.experiments.names import KerasExperiment, is_chief

_WEIGHTS_FORMAT = 1
_POLL_S = 1.0


def start_strategy() -> Any:
    import tensorflow as tf

    # With "google", TensorFlow would count on a server that is not there.
    os.environ["TF_CONFIG"] = json.dumps({**json.loads(os.environ["TF_CONFIG"]), "environment": ""})
    return tf.distribute.MultiWorkerMirroredStrategy()


def train(experiment: KerasExperiment, strategy: Any, publishes: bool) -> None:
    """Fit the model. With `publishes`, the chief leaves its weights for the evaluator after each epoch."""
    import tensorflow as tf

    parameters = dict(experiment.train_params)
    for name, function in (("x", experiment.input_data_fn), ("y", experiment.target_data_fn)):
        if function is not None:
            parameters[name] = function()
    if strategy is not None and isinstance(parameters.get("x"), tf.data.Dataset):
        parameters.update(_own_batches(strategy, parameters))
    # Keras 3, which has `ops`, is patched so that one worker can save alone.
    if strategy is not None and not hasattr(tf.keras, "ops"):
        parameters["callbacks"] = _with_chiefs_checkpoints(strategy, list(parameters.get("callbacks") or ()))
    epochs_done = [0]

    def after_epoch(epoch: int, logs: Any) -> None:
        epochs_done.append(epoch + 1)
        _publish(experiment, epochs_done[-1], is_final=False)

    if publishes:
        callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)
        parameters["callbacks"] = [*(parameters.get("callbacks") or ()), callback]
    report(WORK_STARTED)
    experiment.model.fit(**parameters)
    if publishes:
        _publish(experiment, epochs_done[-1], is_final=True)
    report(WORK_ENDED)


def evaluate(experiment: KerasExperiment) -> None:
    """Score the newest weights whenever there are new ones, until those of the finished model."""
    import numpy as np
    import tensorflow as tf

    if experiment.validation_data_fn is None:
        raise ValueError("the evaluator needs a validation_data_fn. Give one, or take 'evaluator' out of task_specs.")
    report(WORK_STARTED)
    summaries = tf.summary.create_file_writer(os.path.join(experiment.model_dir, "eval"))
    for saved in _published(experiment):
        epoch = int(saved["epoch"])
        data = experiment.validation_data_fn()
        inputs = data if isinstance(data, tuple) else (data,)
        if not experiment.model.built:
            experiment.model.evaluate(*inputs, steps=1, verbose=0)
        experiment.model.set_weights([saved[f"arr_{index}"] for index in range(int(saved["count"]))])
        scores = experiment.model.evaluate(*inputs, return_dict=True, verbose=0)
        scalars = {name: float(value) for name, value in scores.items() if np.ndim(value) == 0}
        with summaries.as_default():
            for name, value in scalars.items():
                tf.summary.scalar(name, value, step=epoch)
        report(f"evaluation of epoch {epoch}: " + ", ".join(f"{name} {value:.6g}" for name, value in scalars.items()))
    summaries.close()
    report(WORK_ENDED)


def _own_batches(strategy: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    """Have each worker train on whole batches of its own data set, as under Horovod. Keras would shard it again."""
    import tensorflow as tf

    dataset = parameters["x"]
    steps = parameters.get("steps_per_epoch")
    if not steps and int(dataset.cardinality()) > 0:
        steps, dataset = int(dataset.cardinality()), dataset.repeat()
        # A worker with one batch more would wait for the others for ever.
        counts = strategy.gather(strategy.run(tf.function(lambda: tf.constant([steps]))), axis=0)
        steps = int(min(counts.numpy()))
    if steps and not parameters.get("class_weight"):
        return {"x": strategy.distribute_datasets_from_function(lambda _: dataset), "steps_per_epoch": steps}
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return {"x": parameters["x"].with_options(options)}


def _with_chiefs_checkpoints(strategy: Any, callbacks: list[Any]) -> list[Any]:
    """Under Horovod only rank 0 has a ModelCheckpoint. Here a save is a collective, so the others need one like it.

    Keras has them write to a temporary folder.
    """
    import tensorflow as tf

    checkpoint = tf.keras.callbacks.ModelCheckpoint
    own = [each for each in callbacks if isinstance(each, checkpoint)]
    # A subclass may hold more, which need not pickle.
    settings = [{name: getattr(each, name) for name in vars(checkpoint("name"))} for each in own if is_chief()]
    sent = tf.constant(list(pickle.dumps(settings)), tf.int32)
    # The chief's come first, and `loads` stops at their end.
    chiefs = pickle.loads(bytes(strategy.gather(strategy.run(tf.function(lambda: sent)), axis=0).numpy().tolist()))
    for each in chiefs[len(own) :]:
        callbacks.append(checkpoint("name"))
        vars(callbacks[-1]).update(each)
    return callbacks


def _publish(experiment: KerasExperiment, epoch: int, is_final: bool) -> None:
    import numpy as np
    import tensorflow as tf

    # Reading some weights is a collective, so every worker does it.
    weights = experiment.model.get_weights()
    if not is_chief():
        return
    content = io.BytesIO()
    np.savez(content, *weights, format=_WEIGHTS_FORMAT, epoch=epoch, count=len(weights))
    path = _weights_path(experiment, is_final)
    tf.io.gfile.makedirs(os.path.dirname(path))
    with tf.io.gfile.GFile(f"{path}.partial", "wb") as file:
        file.write(content.getvalue())
    tf.io.gfile.rename(f"{path}.partial", path, overwrite=True)


def _published(experiment: KerasExperiment) -> Iterator[dict[str, Any]]:
    import numpy as np
    import tensorflow as tf

    seen, last = None, None
    while True:
        # Times may be whole seconds, so the final weights are told by their name.
        is_final = tf.io.gfile.exists(_weights_path(experiment, is_final=True))
        path, content = _weights_path(experiment, is_final), b""
        # On HDFS a file is gone for a moment while it is replaced.
        with contextlib.suppress(tf.errors.NotFoundError):
            written_at = tf.io.gfile.stat(path).mtime_nsec
            if is_final or written_at != seen:
                with tf.io.gfile.GFile(path, "rb") as file:
                    content, seen = file.read(), written_at
        if content:
            saved = dict(np.load(io.BytesIO(content)))
            # The final weights are those of the last epoch, unless a callback has put better ones back.
            if last is None or not all(np.array_equal(saved[name], last[name]) for name in saved):
                yield saved
            last = saved
            if is_final:
                return
        time.sleep(_POLL_S)


def _weights_path(experiment: KerasExperiment, is_final: bool) -> str:
    # Named after the job, so that an earlier run's weights are never taken for this one's.
    return os.path.join(experiment.model_dir, os.environ["TFRUN_JOB"], "final.npz" if is_final else "latest.npz")
