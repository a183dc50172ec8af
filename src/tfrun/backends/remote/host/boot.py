"""The `__main__` of the runtime's folder: call `main` of the module that is named, under `tfrun.backends`."""

import importlib
import os
import sys


def main() -> None:
    # It is reached by a link in the current folder, which agents leave.
    sys.path[0] = os.path.realpath(sys.path[0])
    code = importlib.import_module(f"tfrun.backends.{sys.argv[1]}").main(*sys.argv[2:])
    sys.stdout.flush()
    sys.stderr.flush()
    # A thread may still be waiting on the network, and nothing is left for it to do.
    os._exit(code)


if __name__ == "__main__":
    main()
