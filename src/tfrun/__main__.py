"""The `tfrun` command."""

import gc
import sys


def main() -> None:
    # Imports make many objects and no garbage, so collecting after every 700 only costs time.
    gc.set_threshold(50_000)
    try:
        # Imported here, so that Ctrl-C during the import gives no traceback either.
        from tfrun.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        # Spares the exit a collection of all that was imported.
        gc.freeze()


if __name__ == "__main__":
    main()
