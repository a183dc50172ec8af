"""The part of `tf_yarn` that tasks need: the names that programs import, and the running of an experiment."""
