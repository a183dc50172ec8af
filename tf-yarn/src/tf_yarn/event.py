"""Some of tf-yarn's examples import this and never use it, so only its names are refused."""


def __getattr__(name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    raise ImportError("tf_yarn.event needs skein's key-value store, which tfrun does not use. Print or write a file.")
