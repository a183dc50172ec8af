"""Where tf-yarn 0.7 defined these."""

from tf_yarn.tensorflow import RunFailed, get_safe_experiment_fn, run_on_yarn

__all__ = ["RunFailed", "get_safe_experiment_fn", "run_on_yarn"]
