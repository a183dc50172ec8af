"""Cases that must return the same on every worker as in one process."""

import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from world import BATCH, ROWS, TOKENS, WEIGHTS, X, Y, batches, case_list, fitted, network, sgd

CASES, case = case_list()


@case
def uneven_and_empty_batches_with_stateful_metrics(world):
    with world.scope():
        metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.TruePositives(name="hits")]
    model, steps = world.model(metrics=metrics), []
    note = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.append(dict(logs)))
    result = fitted(model, validation_data=batches(size=7), callbacks=[note])
    return result, steps, model.evaluate(X, Y, batch_size=5, verbose=0), model.predict(X, batch_size=5, verbose=0)


@case
def shuffled_arrays_with_validation_split_and_class_weights(world):
    return fitted(world.model(), X, Y, batch_size=8, validation_split=0.2, class_weight={0: 1.0, 1: 3.0})


@case
def sample_weights_and_other_reductions(world):
    with world.scope():
        inputs = keras.Input((4,))
        model = keras.Model(inputs, [layers.Dense(1, name=name)(inputs) for name in "abc"])
        losses = [keras.losses.Huber(reduction=way) for way in ("sum", "mean_with_sample_weight", "mean")]
        model.compile(sgd(), losses, loss_weights=[0.05, 1, 2], weighted_metrics=[["mae"], [], []])
    return fitted(model, [X], [Y, Y, Y], sample_weight=[WEIGHTS] * 3, batch_size=11, shuffle=False)


@case
def dict_inputs_and_outputs(world):
    with world.scope():
        inputs = {"left": keras.Input((2,), name="left"), "right": keras.Input((2,), name="right")}
        joined = layers.Concatenate()(list(inputs.values()))
        model = keras.Model(inputs, {name: layers.Dense(1, name=name)(joined) for name in ("p", "q")})
        model.compile(keras.optimizers.Adam(0.01), {"p": "mse", "q": "mae"}, metrics={"p": ["mae"]})
    x = {"left": X[:, :2], "right": X[:, 2:]}
    return fitted(model, batches(x, {"p": Y, "q": -Y}, size=11)), model.predict(x, verbose=0)


@case
def masks_and_embeddings(world):
    with world.scope():
        embedding = layers.Embedding(9, 3, mask_zero=True)
        model = keras.Sequential(
            [keras.Input((5,)), embedding, layers.BatchNormalization(), layers.Dense(3, "softmax")]
        )
        model.compile(sgd(), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return fitted(model, batches(TOKENS, TOKENS % 3))


@case
def an_adapted_vocabulary_and_a_recurrent_layer(world):
    texts = tf.constant([" ".join(f"w{token}" for token in row if token) for row in TOKENS])
    with world.scope():
        words = layers.TextVectorization(output_sequence_length=5)
        # As after a split with no seed, the workers count the words differently.
        words.adapt(texts[: ROWS - 9 * world.rank])
        stack = [words, layers.Embedding(10, 3), layers.SimpleRNN(2), layers.Dense(1)]
        model = keras.Sequential([keras.Input((), dtype="string"), *stack])
        model.compile(keras.optimizers.Adam(0.01), "mse")
    history = model.fit(batches(texts, Y), verbose=0).history
    return history, [weight.numpy() for weight in model.trainable_weights]


@case
def a_loss_and_a_metric_that_reduce_the_batch_themselves(world):
    def dice(true, predicted):
        return 1 - 2 * ops.sum(true * predicted) / (ops.sum(true) + ops.sum(predicted))

    def rmse(true, predicted):
        return ops.sqrt(ops.mean(ops.square(true - predicted)))

    return fitted(world.model(loss=dice, metrics=[rmse]))


@case
def losses_and_metrics_across_rows(world):
    def balanced(true, predicted):
        return ops.mean((1 + ops.mean(true) * true) * ops.square(true - predicted), axis=-1)

    unreduced = keras.losses.Circle(gamma=2.0, reduction=None)

    class Across(keras.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred) + ops.mean(unreduced(y[2][:, 0], y_pred[2]))

    with world.scope():
        inputs = keras.Input((4,))
        model = Across(inputs, [layers.Dense(2, "sigmoid", name=name)(inputs) for name in "abc"])
        losses = [keras.losses.Dice(axis=0), balanced, "mse"]
        metrics = [[keras.losses.dice], [keras.metrics.PearsonCorrelation(axis=0)], []]
        model.compile(sgd(), losses, metrics=metrics)
    y = np.abs(X[:, :2])
    return fitted(model, batches(X, (y, y, Y), size=11), epochs=1)


@case
def losses_and_metrics_of_single_rows_gather_nothing(world):
    def gap(true, predicted):
        return ops.max(ops.abs(true - predicted)[:, :1], axis=-1)

    model = world.model(metrics=["accuracy", "mae", "cosine_similarity", keras.losses.Huber(), gap])
    model.evaluate(X, Y, verbose=0)
    traces = getattr(model.test_function, "_traces", {}).values()
    graphs = [function.get_concrete_function().graph for _, function in traces]
    return sum(op.type.startswith("CollectiveGather") for graph in graphs for op in graph.get_operations())


@case
def batch_normalization_in_a_convnet(world):
    """TensorFlow's convolution and pooling fail on an empty batch, which the last one would give most replicas."""
    stack = [layers.Reshape((5, 1, 1)), layers.Conv2D(2, (2, 1)), layers.BatchNormalization(momentum=0.5)]
    model = world.model(*stack, layers.Activation("tanh"), layers.MaxPool2D((2, 1)), layers.Flatten())
    distributed = world.strategy.experimental_distribute_dataset(batches())
    return fitted(model, validation_data=(X, Y)), fitted(model, distributed, steps_per_epoch=3)


@case
def regularizers_constraints_and_added_losses(world):
    class Penalty(layers.Layer):
        def call(self, x):
            self.add_loss(0.1 * ops.mean(ops.square(x)))
            self.add_loss(0.01 * ops.sum(ops.abs(x), axis=1))
            self.add_loss(0.01 * tf.nn.l2_loss(x))
            return x

    with world.scope():
        dense = layers.Dense(3, kernel_regularizer="l2", activity_regularizer="l1", kernel_constraint="max_norm")
    return fitted(world.model(dense, Penalty(activity_regularizer=tf.nn.l2_loss)))


@case
def clipping_weight_decay_and_ema(world):
    options = {"weight_decay": 0.1, "use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 4}
    return fitted(world.model(optimizer=lambda: sgd(global_clipnorm=0.05, **options)))


@case
def gradient_accumulation_with_a_schedule(world):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
    return fitted(
        world.model(optimizer=lambda: keras.optimizers.Adam(schedule, clipvalue=0.02, gradient_accumulation_steps=2))
    )


@case
def loss_scaling_that_overflows_on_one_worker(world):
    model = world.model(optimizer=lambda: keras.optimizers.LossScaleOptimizer(sgd()), loss="mse")
    y = Y.copy()
    y[20] = 1e36
    model.fit(batches(X, y), epochs=2, verbose=0)
    return model.get_weights(), model.optimizer.dynamic_scale.numpy()


@case
def mixed_precision(world):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        return fitted(world.model(loss="mse"))
    finally:
        keras.mixed_precision.set_global_policy("float32")


@case
def steps_per_execution_and_xla(world):
    model = world.model(steps_per_execution=2, jit_compile=True)
    return fitted(model), model.predict(X, batch_size=8, verbose=0)


@case
def run_eagerly(world):
    def worst(true, predicted):
        return np.abs(true.numpy() - predicted.numpy()).max()

    return fitted(world.model(layers.BatchNormalization(), run_eagerly=True, metrics=["accuracy", worst]), epochs=1)


class OwnStep(keras.Sequential):
    def __init__(self, reduce):
        super().__init__(network(layers.BatchNormalization()).layers)
        self.reduce, self.tracker = reduce, keras.metrics.Mean(name="tracked")
        self.build((None, 4))

    @tf.function
    def errors(self, x, y):
        return tf.square(self(x, training=True) - y)[:, 0]

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.reduce(self.errors(*data))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        return {"tracked": self.tracker.result(), "last": loss}


def with_own_step(world, make):
    with world.scope():
        model = make()
        model.compile(sgd())
    return fitted(model)


@case
def own_step_with_a_mean(world):
    return with_own_step(world, lambda: OwnStep(tf.reduce_mean))


@case
def own_step_with_a_sum(world):
    return with_own_step(world, lambda: OwnStep(lambda errors: ops.sum(errors) / BATCH))


@case
def own_step_that_changes_its_gradients(world):
    """It clips, keeps a sum in a variable, and takes a gradient of gradients."""

    class Clipped(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    loss = tf.reduce_mean(tf.square(self(data[0]) - data[1]))
                loss += tf.nn.l2_loss(inner.gradient(loss, self.weights[-2]))
            gradients, norm = tf.clip_by_global_norm(outer.gradient(loss, self.weights), 0.1)
            self.kept.assign_add(gradients[-1])
            self.optimizer.apply([*gradients[:-1], self.kept.read_value()], self.weights)
            return {"loss": loss, "norm": norm}

    with world.scope():
        model = Clipped([keras.Input((5,), dtype="int32"), layers.Embedding(9, 2), layers.Flatten(), layers.Dense(1)])
        model.kept = tf.Variable([0.0], trainable=False)
        model.compile(keras.optimizers.Adam(0.05))
    return fitted(model, batches(TOKENS, Y))


@case
def own_step_that_clips_each_rows_gradient(world):
    class Private(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                losses = tf.square(self(data[0]) - data[1])[:, 0]
            each = tape.jacobian(losses, self.weights)
            self.optimizer.apply([tf.reduce_mean(tf.clip_by_value(rows, -0.1, 0.1), 0) for rows in each], self.weights)
            return {"loss": tf.reduce_mean(losses)}

    return with_own_step(world, lambda: Private([keras.Input((4,)), layers.Dense(1)]))


@case
def own_step_that_clips_after_a_test_of_its_loss(world):
    class Guarded(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(data[0]) - data[1]))
            sound = [tf.where(tf.math.is_finite(loss), each, 0.0) for each in tape.gradient(loss, self.weights)]
            self.optimizer.apply(tf.clip_by_global_norm(sound, 0.3)[0], self.weights)
            return {"loss": loss}

    return with_own_step(world, lambda: Guarded([keras.Input((4,)), layers.Dense(1)]))


class Looped(keras.Sequential):
    """Adds up gradients in a loop, and passes them through `finish`."""

    def __init__(self, finish):
        super().__init__([keras.Input((4,)), layers.Dense(1)])
        self.finish = finish

    def train_step(self, data):
        def add(turn, totals):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(data[0] * tf.cast(turn, "float32")) - data[1]))
            return turn + 1, [total + new for total, new in zip(totals, tape.gradient(loss, self.weights), strict=True)]

        totals = tf.while_loop(lambda turn, _: turn < 3, add, (1, [tf.zeros_like(w) for w in self.weights]))[1]
        self.optimizer.apply(self.finish(totals), self.weights)
        return {"loss": tf.reduce_mean(tf.square(self(data[0]) - data[1]))}


@case
def gradients_from_a_loop_that_the_optimizer_clips(world):
    with world.scope():
        model = Looped(lambda totals: [total / 2 for total in totals])
        model.compile(keras.optimizers.SGD(0.1, global_clipnorm=0.3))
    return fitted(model)


@case
def a_loss_across_rows_keeps_its_logits_beside_a_loop_and_a_second_dtype(world):
    @tf.function
    def steep(x):
        for _ in tf.range(2):
            x *= 6
        return x

    def balanced(true, predicted):
        return (1 + ops.mean(true)) * keras.losses.binary_crossentropy(true, predicted)

    with world.scope():
        hidden = [layers.Dense(3, dtype="float64"), layers.Lambda(steep, output_shape=(3,))]
        model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.SGD(1e-4), balanced)
    return fitted(model, epochs=1)


@case
def a_ctc_loss_function(world):
    def ctc(true, predicted):
        rows = ops.ones_like(true[:, 0], "int32")
        return ops.ctc_loss(ops.cast(true, "int32"), predicted, 2 * rows, 5 * rows)

    with world.scope():
        model = keras.Sequential([keras.Input((5,)), layers.Embedding(9, 4)])
        model.compile(sgd(), ctc)
    return fitted(model, batches(TOKENS, TOKENS[:, :2] % 3 + 1), epochs=1)


@case
def sums_and_means_in_other_forms(world):
    """Each form trains a weight of its own, so that one step checks them all."""

    def rows(errors):
        return tf.cast(tf.shape(errors)[0], "float32")

    def in_a_loop(errors):
        return tf.while_loop(lambda i, _: i < 2, lambda i, total: (i + 1, total + tf.reduce_sum(errors)), (0, 0.0))[1]

    forms = [
        tf.nn.l2_loss,
        lambda e: tf.reduce_sum(e / rows(e)),
        lambda e: e / rows(e),
        lambda e: tf.reduce_sum([e, tf.abs(e)]),
        lambda e: tf.reduce_sum(tf.matmul(e, e, transpose_a=True)),
        lambda e: tf.where(tf.math.is_finite(tf.reduce_sum(e)), tf.reduce_sum(e), 0.0),
        lambda e: tf.cond(tf.reduce_sum(e) < 1e9, lambda: tf.reduce_sum(e), lambda: 0.0),
        in_a_loop,
        tf.function(lambda e: tf.reduce_sum(e), input_signature=[tf.TensorSpec([None, None])]),
        tf.function(lambda e: tf.reduce_sum(tf.reduce_mean(e, 0)), input_signature=[tf.TensorSpec([None, None])]),
        lambda e: tf.nn.compute_average_loss(e[:, 0]) + tf.nn.scale_regularization_loss(tf.reduce_mean(e)),
        lambda e: tf.reduce_mean(tf.reduce_sum(e, 1)) + ops.sum(e) / ops.cast(ops.prod(ops.shape(e)), "float32"),
    ]

    class Forms(keras.Model):
        def __init__(self):
            super().__init__()
            self.scales = [self.add_weight(shape=(4,), initializer="ones") for _ in forms]

        def train_step(self, data):
            with tf.GradientTape() as tape:
                losses = [form(tf.square(data[0] * scale) / 99) for form, scale in zip(forms, self.scales, strict=True)]
            self.optimizer.apply(tape.gradient(losses, self.weights), self.weights)
            return {str(index): tf.reduce_sum(loss) for index, loss in enumerate(losses)}

    return with_own_step(world, Forms)


@case
def own_step_and_metric_from_no_module(world):
    """As `exec` makes them, when its globals have no name."""

    class Nameless(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    def gap(y_true, y_pred):
        return ops.abs(y_true - y_pred)

    Nameless.train_step.__module__ = gap.__module__ = None
    with world.scope():
        model = Nameless(network().layers)
        model.compile(sgd(), "mse", metrics=[gap])
    return fitted(model, epochs=1)


@case
def lookups_that_all_rows_share(world):
    """Adam squares each slice of a sparse gradient, so it matters how the gradient is cut up, and not only its sum."""

    class Placed(layers.Layer):
        def __init__(self):
            super().__init__()
            self.places, self.parities, self.both = (layers.Embedding(9, 4) for _ in range(3))

        def call(self, tokens):
            places = ops.arange(ops.shape(tokens)[1])
            for_each_row = ops.broadcast_to(places, ops.shape(tokens))
            shared = self.places(places) + self.parities(places % 2) + self.both(places)
            return ops.mean(ops.tanh(shared + self.both(tokens) + self.places(for_each_row)), axis=1)

    def cut(tokens, labels):
        return tokens[:, : 3 + tf.shape(tokens)[0] % 3], labels

    with world.scope():
        model = keras.Sequential([keras.Input((None,), dtype="int32"), Placed(), layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.05), "mse")
    return fitted(model, batches(TOKENS, Y).map(cut))


@case
def own_step_written_for_a_strategy(world):
    class Scaled(keras.Sequential):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                predicted = self(x)
                loss = tf.nn.compute_average_loss(tf.abs(predicted - y)[:, 0], global_batch_size=BATCH)
                loss += tf.nn.scale_regularization_loss(tf.nn.l2_loss(self.weights[0])) + self.compute_loss(
                    x, y, predicted
                )
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"one": tf.constant(1.0)}

    with world.scope():
        model = Scaled(network().layers)
        model.compile(sgd(), "mse")
    return fitted(model)


@case
def two_optimizers_and_no_call(world):
    class Adversaries(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker, self.judge = keras.Sequential([layers.Dense(4)]), network()
            self.maker.build((None, 4))

        def compile(self):
            super().compile()
            self.rules = sgd(), sgd()
            self.bce, self.tracker = keras.losses.BinaryCrossentropy(), keras.metrics.Mean(name="judged")

        @tf.function
        def train_step(self, data):
            real = data[0]
            ones = tf.ones((tf.shape(real)[0], 1))
            with tf.GradientTape(persistent=True) as tape:
                fake = self.maker(real)
                judged = self.bce(tf.concat([ones, 0 * ones], 0), self.judge(tf.concat([real, fake], 0)))
                made = self.bce(ones, self.judge(fake))
            for rule, loss, part in zip(self.rules, (judged, made), (self.judge, self.maker), strict=True):
                rule.apply_gradients(
                    zip(tape.gradient(loss, part.trainable_weights), part.trainable_weights, strict=True)
                )
            self.tracker.update_state(judged)
            return {"judged": self.tracker.result()}

    with world.scope():
        model = Adversaries()
    model.compile()
    return fitted(model)


@case
def compiled_outside_the_scope_and_built_by_fit(world):
    with world.scope():
        model = keras.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dense(1, "sigmoid")])
    model.compile(sgd(), "mse", metrics=[keras.metrics.AUC(name="auc")])
    return fitted(model)


@case
def a_layer_built_by_fit_sees_the_global_state(world):
    class Late(layers.Layer):
        def build(self, shape):
            self.inner = layers.Dense(3)
            self.inner.build(shape)

        def call(self, x):
            return self.inner(x) + 0 * keras.random.normal((3,), dtype=self.inner.compute_dtype)

    with world.scope():
        model = keras.Sequential([layers.Dense(2), Late(), layers.Dense(1)])
        model.compile(sgd(), "mse")
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        fitted(model, epochs=1)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    inner = model.layers[1].inner
    number, last = (int(layer.name.partition("_")[2] or 0) for layer in (inner, model.layers[2]))
    return inner.compute_dtype == "bfloat16", number - last


@case
def each_worker_shuffles_differently(world):
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(ROWS, seed=world.rank).batch(BATCH)
    return fitted(world.model(), dataset, epochs=3)


@case
def a_generator_of_growing_sequences(world):
    def generate():
        random = np.random.default_rng(world.rank)
        while True:
            for width in (2, 3, 4):
                rows = random.permutation(ROWS)[:7]
                yield X[rows, :width, None], Y[rows]

    with world.scope():
        model = keras.Sequential([keras.Input((None, 1)), layers.Dense(2), layers.GlobalMaxPool1D(), layers.Dense(1)])
        model.compile(sgd(), "mse")
    return fitted(model, generate(), steps_per_epoch=4)


@case
def a_py_dataset(world):
    class Shuffled(keras.utils.PyDataset):
        random, order = np.random.default_rng(world.rank), np.arange(ROWS)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            rows = self.order[index * BATCH : (index + 1) * BATCH]
            return X[rows], Y[rows]

        def on_epoch_end(self):
            self.order = self.random.permutation(ROWS)

    return fitted(world.model(), Shuffled(), shuffle=False)


@case
def a_dataset_of_files(world):
    paths = [os.path.join(world.own, f"{index}.txt") for index in range(2)]
    for path, rows in zip(paths, (range(20), range(20, ROWS)), strict=True):
        np.savetxt(path, rows, "%d")
    rows = tf.data.TextLineDataset(paths).map(lambda line: tf.strings.to_number(line, tf.int32))
    dataset = rows.map(lambda row: (tf.gather(X, row), tf.gather(Y, row))).batch(BATCH)
    model = world.model()
    return fitted(model, dataset), model.predict(dataset, verbose=0)


@case
def a_dataset_that_is_already_distributed(world):
    model, dataset = world.model(), world.strategy.experimental_distribute_dataset(batches())
    return fitted(model, dataset, epochs=3, steps_per_epoch=3), model.predict(dataset, verbose=0)


@case
def datasets_that_the_script_shards(world):
    count = world.strategy.num_replicas_in_sync
    rows = tf.data.Dataset.from_tensor_slices((X, Y))

    def make(context):
        return rows.shard(context.num_input_pipelines, context.input_pipeline_id).batch(12 // count)

    model = world.model()
    first = fitted(model, world.strategy.distribute_datasets_from_function(make))
    own, common = rows.shard(world.workers, world.rank).batch(12), rows.shard(2, 0).batch(12)
    return first, model.evaluate(own, verbose=0), fitted(model, common)


@case
def the_on_batch_methods(world):
    model = world.model(metrics=["accuracy"])
    trained = [model.train_on_batch(X[:size], Y[:size], sample_weight=WEIGHTS[:size]) for size in (7, 1, 16)]
    return trained, model.test_on_batch(X, Y), model.predict_on_batch(X), model.get_weights()


@case
def callbacks_that_decide(world):
    callbacks = [
        keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=1),
        keras.callbacks.EarlyStopping("loss", patience=3, min_delta=1, restore_best_weights=True),
    ]
    return fitted(world.model(), epochs=9, callbacks=callbacks)


@case
def callbacks_that_only_one_worker_has(world):
    model, callbacks = world.model(), []

    def stop(batch, logs):
        model.stop_training = batch == 1 and int(model.optimizer.iterations) > 3

    if world.is_chief:
        callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch: 0.3 / (epoch + 1)))
    if world.rank == world.workers - 1:
        callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=stop))
    result = fitted(model, epochs=5, callbacks=callbacks)
    return result["weights"], result["history"]["loss"]


@case
def one_worker_sets_the_rate_of_an_optimizer_in_a_list(world):
    model = world.model_with_two_optimizers()

    def set_rate(epoch, logs):
        model.others[0].learning_rate = 0.5 / (epoch + 1)

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=set_rate)] if world.is_chief else []
    return fitted(model, epochs=3, callbacks=callbacks)


@case
def gradients_dropped_for_a_loss_that_is_not_finite(world):
    class Guarded(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(self(data[0]) - data[1])) / tf.cast(tf.shape(data[0])[0], tf.float32)
            is_finite = tf.cast(tf.math.is_finite(loss), tf.float32)
            self.optimizer.apply([gradient * is_finite for gradient in tape.gradient(loss, self.weights)], self.weights)
            return {"loss": loss}

    with world.scope():
        model = Guarded([keras.Input((4,)), layers.Dense(1)])
        model.compile(sgd())
    return fitted(model)["weights"]


@case
def nan_on_one_worker(world):
    x = X.copy()
    x[31] = np.nan
    model = world.model(loss="mse")
    model.fit(batches(x, Y), epochs=3, verbose=0, callbacks=[keras.callbacks.TerminateOnNaN()])
    return int(model.optimizer.iterations)


@case
def dropout_masks_differ_between_replicas(world):
    """With one mask for all replicas, a unit would be kept in multiples of their number."""
    with world.scope():
        model = keras.Sequential(
            [keras.Input((200,)), layers.Dropout(0.5), layers.Dense(1, kernel_initializer="zeros")]
        )
        model.compile(keras.optimizers.SGD(1.0), "mae")
    model.train_on_batch(np.ones((12, 200)), np.ones((12, 1)))
    times_kept = np.round(model.get_weights()[0][:, 0] * 6)
    return {int(times) for times in times_kept} >= {4, 5, 6, 7, 8}


@case
def a_custom_loop_is_left_alone(world):
    """Its loss is scaled by the script, and by Keras for a loss object. Neither may be scaled again."""
    model, mse = world.model(), keras.losses.MeanSquaredError()

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.abs(model(x) - y)[:, 0], global_batch_size=12) + mse(y, model(x))
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    with world.scope():
        model.optimizer.build(model.trainable_weights)
    run = tf.function(lambda batch: world.strategy.run(step, batch))
    for batch in world.strategy.experimental_distribute_dataset(batches(X[:24], Y[:24], size=12)):
        run(batch)
    return model.get_weights()
