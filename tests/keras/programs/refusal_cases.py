"""Cases that cannot be right across workers. Each returns the error's text and the number of steps taken."""

import keras
import tensorflow as tf
from keras import layers, ops
from training_cases import Looped, OwnStep
from world import TOKENS, X, Y, batches, case_list, sgd

CASES, case = case_list()


def refusal(world, make, data=None, **options):
    if not world.is_distributed:
        return None
    with world.scope():
        model = make()
        model.compile(sgd(), "mse", **options)
    try:
        model.fit(data or batches(), verbose=0)
    except RuntimeError as error:
        return type(error).__name__, str(error), int(model.optimizer.iterations)


@case
def refuses_a_stateful_rnn(world):
    stack = [keras.Input((4, 1), batch_size=11), layers.SimpleRNN(1, stateful=True, name="memory")]
    return refusal(world, lambda: keras.Sequential(stack), batches(X[..., None], Y, size=11))


@case
def refuses_a_sum_added_to_a_mean(world):
    return refusal(world, lambda: OwnStep(lambda errors: ops.sum(errors) + tf.reduce_mean(errors)))


@case
def refuses_gradients_divided_by_the_rows(world):
    class Divided(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(self(data[0]) - data[1]))
            rows = tf.cast(tf.shape(data[0])[0], tf.float32)
            gradients = [tf.clip_by_norm(gradient / rows, 1.0) for gradient in tape.gradient(loss, self.weights)]
            self.optimizer.apply(gradients, self.weights)
            return {"loss": loss}

    return refusal(world, lambda: Divided([keras.Input((4,)), layers.Dense(1)]))


@case
def refuses_gradients_from_a_loop_clipped_by_global_norm(world):
    return refusal(world, lambda: Looped(lambda totals: tf.clip_by_global_norm(totals, 0.3)[0]))


@case
def refuses_gradients_from_a_loop_clipped_by_norm(world):
    return refusal(world, lambda: Looped(lambda totals: [tf.clip_by_norm(total / 2, 0.3) for total in totals]))


@case
def refuses_gradients_from_a_loop_clipped_by_value(world):
    return refusal(world, lambda: Looped(lambda totals: [ops.clip(total, -0.1, 0.1) for total in totals]))


@case
def refuses_an_own_step_run_eagerly(world):
    return refusal(world, lambda: OwnStep(tf.reduce_mean), run_eagerly=True)


@case
def refuses_an_embedding_run_eagerly(world):
    def make():
        return keras.Sequential([keras.Input((5,)), layers.Embedding(9, 2), layers.Flatten(), layers.Dense(1)])

    return refusal(world, make, batches(TOKENS, Y), run_eagerly=True)


@case
def refuses_state_set_from_the_batch(world):
    class Peak(layers.Layer):
        def build(self, _):
            self.peak = self.add_weight(shape=(), initializer="zeros", trainable=False, name="peak")

        def call(self, x):
            self.peak.assign(ops.max(x))
            return x

    return refusal(world, lambda: keras.Sequential([keras.Input((4,)), Peak(), layers.Dense(1)]))


@case
def refuses_an_optimizer_in_a_cond(world):
    class Sometimes(keras.Sequential):
        def train_step(self, data):
            def apply():
                self.optimizer.apply([tf.ones_like(weight) for weight in self.weights], self.weights)

            tf.cond(self.optimizer.iterations % 2 == 0, apply, lambda: None)

    return refusal(world, lambda: Sometimes([keras.Input((4,)), layers.Dense(1)]))


@case
def refuses_a_model_from_outside_the_scope(world):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)], name="early")
    return refusal(world, lambda: model)


@case
def refuses_a_mean_that_a_helper_scales(world):
    return refusal(world, lambda: OwnStep(lambda errors: tf.reduce_mean(errors) / world.strategy.num_replicas_in_sync))


@case
def refuses_a_tf_variable_set_from_the_batch(world):
    class Centre(layers.Layer):
        def build(self, _):
            self.centre = tf.Variable(0.0, trainable=False, name="centre")

        def call(self, x):
            self.centre.assign_add(tf.reduce_mean(x))
            return x

    return refusal(world, lambda: keras.Sequential([keras.Input((4,)), Centre(), layers.Dense(1)]))
