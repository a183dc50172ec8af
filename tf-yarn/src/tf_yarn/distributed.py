"""Refused by name."""

raise ImportError("tf_yarn.distributed is not part of tfrun, which runs TensorFlow jobs. Use the original tf-yarn.")
