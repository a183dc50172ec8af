"""Where tf-yarn 0.7 defined this."""

from tf_yarn.tensorflow import run_on_yarn

__all__ = ["run_on_yarn"]
