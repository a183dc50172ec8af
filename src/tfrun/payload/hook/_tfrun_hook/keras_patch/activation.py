"""Checks that this Keras is one that the patch knows, and applies the patch."""

from __future__ import annotations

import importlib
import re
from typing import Any

import keras

from .patching import Function, KerasPatchError, replaces, strategy_of

OLDEST, NEWEST = (3, 10), (3, 16)

# The private names that the patch replaces or calls, by module.
_NEEDED = {
    "keras": "Model._make_function Model._maybe_symbolic_build Model._aggregate_additional_loss Model._flatten_layers "
    "layers.Layer._get_own_losses layers.Layer._clear_losses "
    "Variable._direct_assign layers.BatchNormalization._moments optimizers.LossScaleOptimizer._tf_apply "
    "optimizers.LossScaleOptimizer._common_apply callbacks.ModelCheckpoint._save_model "
    "callbacks.BackupAndRestore._save_model optimizers.Optimizer._backend_update_step "
    "optimizers.Optimizer._apply_weight_decay optimizers.Optimizer._backend_increment_gradient_accumulators "
    "optimizers.Optimizer._overwrite_model_variables_with_average_value",
    "keras.src.backend.tensorflow.trainer": "TFEpochIterator._get_iterator TFEpochIterator.reset",
    "keras.src.backend.common.symbolic_scope": "in_symbolic_scope",
    "keras.src.backend.common.global_state": "GLOBAL_STATE_TRACKER",
    "keras.src.random.seed_generator": "global_seed_generator",
    "keras.src.backend.common.masking": "get_keras_mask set_keras_mask",
    "keras.src.losses.loss": "reduce_weighted_values apply_mask squeeze_or_expand_to_same_rank "
    "scale_loss_for_distribution unscale_loss_for_distribution",
    "keras.src.export.saved_model": "_list_variables_used_by_fns",
    "keras.src.saving.saving_api": "save_model load_model",
    "keras.src.saving.saving_lib": "get_attr_skipset",
    "tensorflow.python.distribute.mirrored_run": "_MirroredReplicaContext._merge_call",
    "tensorflow.python.ops.ctc_ops": "ctc_loss_dense",
    "tensorflow.python.ops.parallel_for.control_flow_ops": "_pfor_impl",
    "tensorflow.python.distribute.values": "SyncOnReadVariable._get_cross_replica",
}
_PARTS = ("losses", "metrics", "optimizers", "layers", "saving", "loading", "trainer")


def _is_missing(module: str, dotted: str) -> bool:
    try:
        found: Any = importlib.import_module(module)
        for name in dotted.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        return True
    return False


def _obstacle() -> str | None:
    version = tuple(int(number) for number in re.findall(r"\d+", keras.__version__)[:2])
    if not OLDEST <= version <= NEWEST:
        return f"this is Keras {keras.__version__}"
    for module, names in _NEEDED.items():
        for name in names.split():
            if _is_missing(module, name):
                return f"this build of Keras {keras.__version__} has no {module}.{name}"
    return None


def _refuse_to_run(obstacle: str) -> None:
    def refuse(stock: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
        strategy = strategy_of(model)
        if strategy is None or strategy.extended._num_workers == 1:
            return stock(model, *args, **kwargs)
        oldest, newest = ("{}.{}".format(*version) for version in (OLDEST, NEWEST))
        raise KerasPatchError(
            f"tfrun makes `{stock.__name__}` work under MultiWorkerMirroredStrategy for Keras {oldest} to {newest}, "
            f"and {obstacle}. Install one of those (pip install 'keras>={oldest},<{NEWEST[0]}.{NEWEST[1] + 1}'), or "
            "use tf-keras with TF_USE_LEGACY_KERAS=1. --no-keras-patch runs Keras as it is."
        )

    for name in ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"):
        replaces(keras.Model, name)(refuse)


def activate() -> None:
    obstacle = _obstacle()
    if obstacle:
        _refuse_to_run(obstacle)
    else:
        # Each part applies its patches as it is imported.
        for part in _PARTS:
            importlib.import_module(f".{part}", __package__)
