"""Where tf-yarn 0.7 defined this."""

from tf_yarn.tensorflow import KerasExperiment

__all__ = ["KerasExperiment"]
