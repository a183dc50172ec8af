"""The `__main__` of the runtime's archive: start the part that is named, `master` or `agent`."""

import importlib
import os
import sys


def main() -> None:
    code = importlib.import_module(f"tfrun.backends.yarn.container.{sys.argv[1]}").main(sys.argv[2:])
    sys.stdout.flush()
    sys.stderr.flush()
    # Threads may be blocked in calls to Hadoop or to a peer, which no longer matter.
    os._exit(code)


if __name__ == "__main__":
    main()
