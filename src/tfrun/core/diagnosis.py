"""Known deaths and the way out of each. To teach tfrun another, add a row, and a capture for its test."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfrun.core.causes import LEFT_EARLY, Failure

# An error from long before a task's end says little about that end.
_LAST_LINES_READ = 10
_LEGACY_KERAS = (
    "Either train with tf-keras (pip install tf-keras, and add -e TF_USE_LEGACY_KERAS=1, and use tf.keras), "
    "or keep Keras 3's layers in a training loop of your own, as `tfrun init` writes one."
)
_EQUAL_STEPS = (
    "Every worker must take the same number of steps: repeat() the dataset, and fix steps_per_epoch or the "
    "length of your loop."
)
_SHARED_FOLDER = (
    "Keep checkpoints in $TFRUN_OUTPUT_DIR. On a cluster, add a --store that every task mounts, "
    "such as pvc://NAME/path."
)


@dataclass(frozen=True)
class Rule:
    name: str
    # To find in the failure's message, and in its traceback or else its last lines.
    pattern: str
    # It may quote the pattern's groups.
    advice: str
    # Must be in what the task logged as well, where the error alone could have many causes.
    logged: str = ""


# The first that matches wins.
RULES = (
    Rule(
        "keras3_collective",
        r"unsupported type \(<class 'tensorflow\.python\.distribute\.values\.PerReplica'>\)"
        r"|Attempt to convert a value \(PerReplica:",
        f"Keras 3's fit() does not work under MultiWorkerMirroredStrategy. {_LEGACY_KERAS}",
    ),
    Rule(
        "keras3_parameter_server",
        r"(?s)/keras/src/.*pass this dataset to\s+ClusterCoordinator\.create_per_worker_dataset",
        f"Keras 3's fit() does not work under ParameterServerStrategy. {_LEGACY_KERAS}",
    ),
    Rule(
        "legacy_keras_missing",
        r"Keras cannot be imported|No module named 'tf_keras'",
        "TF_USE_LEGACY_KERAS=1 needs the tf-keras package, of the same version as TensorFlow. "
        "Install it, or add --pip tf-keras.",
    ),
    Rule(
        "missing_module",
        r"ModuleNotFoundError: No module named '(\w+)",
        r"The task's Python cannot import \1. Install its package, add it with --pip, "
        "or choose another Python with --python. If it is your own code, keep it in the project or add --include.",
    ),
    Rule(
        "gpu_memory",
        r"OOM when allocating [^\n]*?tensor [^\n]*/device:GPU:\d+ by allocator (?!gpu_host)",
        "The GPU's memory is full. Use a smaller batch for each replica, mixed precision, or a GPU with more memory. "
        "--memory does not change it.",
    ),
    Rule(
        "host_memory",
        r"OOM when allocating [^\n]* by allocator (?:cpu|mklcpu|gpu_host)|MemoryError(?:: Unable to allocate|\n|$)",
        "The machine refused an allocation of main memory. Check the shape that was asked for. If it is right, use "
        "smaller batches, stream the data instead of loading it whole, or ask for more with --memory.",
    ),
    Rule(
        "full_disk",
        r"No space left on device",
        "A disk that the task writes to is full. Free some room, keep fewer checkpoints (max_to_keep), or write to "
        "$TFRUN_OUTPUT_DIR with a --store on a larger disk.",
    ),
    Rule(
        "port_taken",
        r"Could not start gRPC server",
        "TensorFlow could not listen at the task's address in TF_CONFIG. Start one server a task, which a strategy "
        "does for you, give any other listener another port, and do not overwrite TF_CONFIG.",
    ),
    Rule(
        "proxy",
        r"^(?:DeadlineExceeded|Unavailable)Error",
        "TensorFlow tried to reach a peer through an HTTP proxy, which refused. Unset http_proxy and https_proxy, "
        "or list the peers' hosts in no_grpc_proxy. gRPC reads neither NO_PROXY nor a *.",
        logged=r"HTTP proxy handshake with \S+ failed",
    ),
    Rule(
        "late_strategy",
        r"Collective ops must be configured at program startup",
        "The strategy was made after TensorFlow had already run something. Make it first, before any tensor, dataset "
        "or model, those made by imported modules too.",
    ),
    Rule(
        "late_setting",
        r"cannot be modified after (?:initialization|being initialized)",
        "Devices and threads are fixed once TensorFlow has started. Move that tf.config call to straight after "
        "`import tensorflow`, before the strategy is made.",
    ),
    Rule(
        "master",
        r"Disallowed task type found in cluster spec",
        "This strategy knows only chief, worker, ps and evaluator. If the job has a master, make it a chief.",
    ),
    Rule(
        "left_early",
        f"^{LEFT_EARLY}",
        f"This happens when workers have unequal numbers of batches, or one leaves its loop alone. {_EQUAL_STEPS}",
    ),
    Rule(
        "out_of_batches",
        r"^OutOfRangeError: End of sequence"
        r"|(?:iterator_ops|input_lib)\.py[^\n]*\n +raise StopIteration\s+StopIteration\s*$",
        f"The task asked for a batch after its dataset had ended. {_EQUAL_STEPS}",
    ),
    Rule(
        "checkpoint_not_shared",
        r"_temp(?:/part-[\w.-]+)?; No such file or directory",
        f"Each task writes its own part of a checkpoint, so all of them need to see one folder. {_SHARED_FOLDER}",
    ),
    Rule(
        "checkpoint_not_found",
        r"TensorSliceReader constructor: Failed to find any matching files",
        "This task sees no checkpoint at that path. If the path is right, another task wrote it to a folder that "
        f"this one does not share. {_SHARED_FOLDER}",
    ),
    Rule(
        "file_system",
        r"File system scheme '(s3|hdfs)' not implemented",
        r"This TensorFlow cannot open \1:// paths. On a cluster, bring data with --input NAME=URL, and write to "
        r"$TFRUN_OUTPUT_DIR with --store \1://…",
    ),
    Rule(
        "native_crash",
        r"^killed by SIGSEGV",
        "Native code crashed. To see the line of Python that called it, run again with -e PYTHONFAULTHANDLER=1",
    ),
)


def diagnose(failure: Failure) -> tuple[Rule, str] | None:
    """The rule that knows this failure, and its advice."""
    last_lines = failure.last_lines.splitlines()[-_LAST_LINES_READ:]
    text = "\n".join([failure.message, *([failure.traceback] if failure.exception else last_lines)])
    for rule in RULES:
        match = re.search(rule.pattern, text)
        if match and re.search(rule.logged, failure.last_lines):
            return rule, match.expand(rule.advice)
    return None


def advice_for(failure: Failure) -> str | None:
    """The next step for a known failure. For any other there is none: tfrun does not guess."""
    found = diagnose(failure)
    return found[1] if found else None
