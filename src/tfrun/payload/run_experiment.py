"""What every task of a tf-yarn program runs. The argument is the input that holds the pickled call."""

import importlib.util
import os
import sys


def main() -> None:
    # A shipped environment has no tfrun, or another version. The folder above this copy may be a whole
    # site-packages, so it cannot go on the path.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("tfrun", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["tfrun"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["tfrun"])
    sys.path[0] = os.getcwd()

    from tfrun.payload.experiments import task

    task.main()


if __name__ == "__main__":
    main()
