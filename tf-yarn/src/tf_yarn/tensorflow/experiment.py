"""Where tf-yarn 0.7 defined this."""

from tf_yarn.tensorflow import Experiment

__all__ = ["Experiment"]
