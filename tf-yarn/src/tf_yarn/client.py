"""Where tf-yarn 0.7 defined these."""

from tfrun.payload.experiments.names import RunFailed, get_safe_experiment_fn

__all__ = ["RunFailed", "get_safe_experiment_fn"]
