"""TensorBoard on loopback: as a task, on its job's outputs, or for a caller that gives a folder and a port."""

import importlib.util
import os
import runpy
import signal
import sys
import threading


def _end_with_caller() -> None:
    """The caller holds the other end of stdin, so this works even if it is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        sys.exit(f"{sys.executable} has no TensorBoard. Add --pip tensorboard, or install it beside TensorFlow.")
    if sys.argv[1:]:
        threading.Thread(target=_end_with_caller, daemon=True).start()
    folder, port = sys.argv[1:] or (os.environ["TFRUN_OUTPUT_DIR"], os.environ["TFRUN_PORT"])
    sys.argv[1:] = ["--logdir", folder, "--host", "127.0.0.1", "--port", port]
    runpy.run_module("tensorboard.main", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
