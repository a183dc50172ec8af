"""Refused by name."""

raise ImportError("tf_yarn.event needs the key-value store of skein, which tfrun does not use. Print or write a file.")
