"""TensorBoard on the job's outputs, for `--tensorboard`."""

import os
import sys


def main() -> None:
    port = os.environ["TFRUN_PORT"]
    where = ["--logdir", os.environ["TFRUN_OUTPUT_DIR"], "--host", "127.0.0.1", "--port", port]
    os.execv(sys.executable, [sys.executable, "-m", "tensorboard.main", *where])


if __name__ == "__main__":
    main()
