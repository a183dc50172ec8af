"""The `tfrun` command."""

import sys


def main() -> None:
    try:
        # Imported here, so that Ctrl-C during the import gives no traceback either.
        from tfrun.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
