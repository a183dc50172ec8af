"""Cases that write and read files. They too must return the same on every worker as in one process."""

import contextlib
import glob
import os
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from world import BATCH, X, Y, batches, case_list, fitted

CASES, case = case_list()


def writers(folder):
    return [
        keras.callbacks.ModelCheckpoint(f"{folder}/best.keras", "loss", save_best_only=True),
        keras.callbacks.ModelCheckpoint(folder + "/{epoch}.weights.h5", save_weights_only=True),
        keras.callbacks.CSVLogger(f"{folder}/log.csv"),
        keras.callbacks.TensorBoard(f"{folder}/board", write_graph=False),
        keras.callbacks.BackupAndRestore(f"{folder}/backup"),
    ]


def written_and_loaded(world, folder, chiefs_folder, callbacks):
    model = world.model(metrics=["accuracy"])
    fitted(model, callbacks=callbacks)
    model.load_weights(f"{folder}/1.weights.h5")
    with world.scope():
        best = keras.models.load_model(f"{folder}/best.keras")
    resumed = fitted(best, epochs=1)
    log = np.loadtxt(f"{chiefs_folder}/log.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
    events = glob.glob(f"{world.shared}/**/train/events*", recursive=True)
    others = glob.glob(f"{world.shared}/disk-[1-9]/*")
    return model.get_weights(), resumed, log, len(events), len(others), os.path.exists(f"{chiefs_folder}/backup")


@case
def callbacks_that_write_to_a_shared_folder(world):
    return written_and_loaded(world, world.shared, world.shared, writers(world.shared))


@case
def callbacks_that_write_to_separate_disks(world):
    return written_and_loaded(world, world.own, f"{world.shared}/disk-0", writers(world.own))


@case
def callbacks_that_write_only_on_the_chief(world):
    """In the scope, any variable that saving or loading made would wait for the other workers."""
    with world.scope():
        callbacks = writers(world.own) if world.is_chief else []
        return written_and_loaded(world, world.own, f"{world.shared}/disk-0", callbacks)


@case
def saving_by_all_or_by_the_chief(world):
    model, loaded = world.model(metrics=["accuracy"]), []
    fitted(model, epochs=1)
    for folder in (world.shared, world.own):
        for name, is_saver in (("all", True), ("chief", world.is_chief)):
            if is_saver:
                model.save(f"{folder}/{name}.keras")
                model.save_weights(f"{folder}/{name}.weights.h5")
            copy = keras.saving.load_model(f"{folder}/{name}.keras")
            loaded.append(copy.get_weights())
            copy.set_weights([0 * weight for weight in copy.get_weights()])
            copy.load_weights(f"{folder}/{name}.weights.h5")
            loaded.append(copy.get_weights())
    model.export(f"{world.shared}/export", verbose=False)
    exported = tf.saved_model.load(f"{world.shared}/export")
    served = exported.serve(X).numpy()
    if world.is_chief:
        model.export(f"{world.own}/export", verbose=False)
        model.save(f"{world.own}/alone.keras")
        np.testing.assert_allclose(keras.saving.load_model(f"{world.own}/alone.keras")(X), served, rtol=1e-5)
        np.testing.assert_allclose(model.predict(X, verbose=0), served, rtol=1e-5)
    world.wait_for_all()
    return loaded, served, len(glob.glob(f"{world.shared}/**/.*partial", recursive=True))


@case
def every_worker_exports_the_same_variables(world):
    """A shared folder, or a store, may get the index from one worker and the data from another."""
    model = world.model(*(keras.layers.Dense(3) for _ in range(4)), keras.layers.BatchNormalization(), metrics=["mae"])
    fitted(model, epochs=1)
    model.export(f"{world.own}/export", verbose=False)
    world.wait_for_all()
    return len({path.read_bytes() for path in Path(world.shared).glob("disk-*/export/variables/*")})


@case
def a_refused_save_names_the_path_that_was_given(world):
    model, path, named = world.model(), f"{world.shared}/no-extension", []
    for save in (model.save, model.save_weights):
        try:
            save(path)
        except ValueError as error:
            named.append(path in str(error))
    assert named == [True, True]
    return len(named)


class Noise(keras.layers.Identity):
    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x))


class Interrupt(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@case
def a_backup_restores_all_that_training_depends_on(world):
    """Only the chief's disk has the backup. One process with stock Keras would fail this, and just skips it."""

    def train(*more):
        keras.utils.set_random_seed(1)
        with world.scope():
            random = keras.layers.Dropout(0.3), Noise()
        callbacks = [
            keras.callbacks.BackupAndRestore(f"{world.own}/backup"),
            keras.callbacks.ReduceLROnPlateau("loss", patience=2, min_delta=1),
            keras.callbacks.CSVLogger(f"{world.own}/log.csv"),
        ]
        dataset = batches().unbatch().shuffle(99).batch(BATCH).repeat()
        return fitted(world.model(*random), dataset, epochs=4, steps_per_epoch=2, callbacks=[*callbacks, *more])

    if not world.is_distributed:
        return 2, 4
    left_alone = train()
    try:
        train(Interrupt())
    except InterruptedError:
        resumed = train()
    np.testing.assert_equal(resumed["weights"], left_alone["weights"])
    with open(f"{world.shared}/disk-0/log.csv") as log:
        return len(resumed["history"]["loss"]), len(log.readlines()) - 1


@case
def a_backup_restores_the_optimizers_of_an_own_step(world):
    """The workers are interrupted, and must end like one process that is left alone."""

    def train(*more):
        keras.utils.set_random_seed(1)
        backup = keras.callbacks.BackupAndRestore(f"{world.own}/backup")
        return fitted(world.model_with_two_optimizers(), epochs=3, callbacks=[backup, *more])

    if world.is_distributed:
        with contextlib.suppress(InterruptedError):
            train(Interrupt())
    return train()["weights"]


@case
def a_kill_in_mid_save_leaves_the_last_backup(world):
    def train(model):
        backup = keras.callbacks.BackupAndRestore(f"{world.shared}/backup", delete_checkpoint=False)
        return fitted(model, X, Y, epochs=3, shuffle=False, callbacks=[backup])

    class Torn(keras.layers.Identity):
        saves = 0

        def save_own_variables(self, store):
            self.saves += 1
            if self.saves == 3:
                # The files as a kill would leave them at this moment.
                os.system(f"cp -a {world.shared}/backup {world.shared}/killed")

    first = train(world.model(Torn()))
    if not world.is_distributed:
        return first["weights"], 1
    if world.is_chief:
        os.rename(f"{world.shared}/backup", f"{world.shared}/whole")
        os.rename(f"{world.shared}/killed", f"{world.shared}/backup")
    resumed = train(world.model(Torn()))
    return resumed["weights"], len(resumed["history"]["loss"])
