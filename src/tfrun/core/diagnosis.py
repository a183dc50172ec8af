"""Known deaths and the way out of each. To teach tfrun another, add a row."""

from __future__ import annotations

import re

from tfrun.core.causes import Failure

_LEGACY_KERAS = (
    "Either train with tf-keras (pip install tf-keras, and add -e TF_USE_LEGACY_KERAS=1, and use tf.keras), "
    "or keep Keras 3's layers in a training loop of your own, as `tfrun init` writes one."
)

# A pattern to find in the failure's text, and advice that may quote the pattern's groups. The first wins.
_RULES = (
    (
        r"unsupported type \(<class 'tensorflow\.python\.distribute\.values\.PerReplica'>\)"
        r"|Attempt to convert a value \(PerReplica:",
        f"Keras 3's fit() does not work under MultiWorkerMirroredStrategy. {_LEGACY_KERAS}",
    ),
    (
        r"(?s)/keras/src/.*pass this dataset to\s+ClusterCoordinator\.create_per_worker_dataset",
        f"Keras 3's fit() does not work under ParameterServerStrategy. {_LEGACY_KERAS}",
    ),
    (
        r"Keras cannot be imported|No module named 'tf_keras'",
        "TF_USE_LEGACY_KERAS=1 needs the tf-keras package, of the same version as TensorFlow. "
        "Install it, or add --pip tf-keras.",
    ),
    (
        r"ModuleNotFoundError: No module named '(\w+)",
        r"The task's Python cannot import \1. Install its package, add it with --pip, "
        "or choose another Python with --python.",
    ),
    (
        r"Disallowed task type found in cluster spec",
        "This strategy knows only chief, worker, ps and evaluator. If the job has a master, make it a chief.",
    ),
)


def advice_for(failure: Failure) -> str | None:
    """The next step for a known failure. For any other there is none: tfrun does not guess."""
    text = "\n".join((failure.traceback, failure.message, failure.last_lines))
    for pattern, advice in _RULES:
        match = re.search(pattern, text)
        if match:
            return match.expand(advice)
    return None
