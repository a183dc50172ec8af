"""The `tfrun/…` annotations of a TFJob that are also options of `run`."""

from __future__ import annotations

from collections.abc import Mapping

from tfrun.config.layers import Layer
from tfrun.config.options import JOB_OPTIONS
from tfrun.config.values import DURATION, EXIT_CODE, SWITCH, BadValue, Kind

EXIT_CODES = Kind(lambda text, base: [EXIT_CODE.read(code, base) for code in text.split(",")], {}, "")
EVALUATOR_IN_CLUSTER, KERAS_PATCH, RETRY_ON = "tfrun/evaluator-in-cluster", "tfrun/keras-patch", "tfrun/retry-on"
# It has no option, and goes straight into the policy.
LINGER = "linger"
# The options whose annotation takes the same text as their flag, and that annotation.
AS_TYPED = {
    name: "tfrun/" + name.replace("_", "-")
    for name in ("hang_timeout", "start_timeout", "evaluator_timeout", "log_format")
}
_OPTIONS = {
    KERAS_PATCH: ("no_keras_patch", Kind(lambda text, base: not SWITCH.read(text, base), {}, "")),
    RETRY_ON: ("retry_on", EXIT_CODES),
    EVALUATOR_IN_CLUSTER: ("evaluator_in_cluster", JOB_OPTIONS["evaluator_in_cluster"].kind),
    "tfrun/linger": (LINGER, DURATION),
    **{key: (name, JOB_OPTIONS[name].kind) for name, key in AS_TYPED.items()},
}
# A run with no operator always has agents.
HONOURED = (*_OPTIONS, "tfrun/agent")


def read_annotations(annotations: Mapping[str, str]) -> tuple[Layer, list[str]]:
    """The options that they set, and the problems of values that cannot be read."""
    options: Layer = {}
    problems = []
    for key, (name, kind) in _OPTIONS.items():
        try:
            if key in annotations:
                options[name] = kind.read(annotations[key], "")
        except BadValue as error:
            problems.append(f"{key}: {error}")
    return options, problems
