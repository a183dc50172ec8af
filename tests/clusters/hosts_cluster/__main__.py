"""The test cluster's command line."""

import argparse
import os
import sys

from ..k8s_cluster.commands import ClusterError
from . import lifecycle
from .layout import COMMAND, NODES


def main() -> None:
    parser = argparse.ArgumentParser(prog=COMMAND, description="Real Slurm and sshd for tests, in namespaces.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("up", help="install and start it, and leave it running")
    verbs.add_parser("down", help="remove its processes and files")
    enter = verbs.add_parser("enter", help="run a command, or a shell, as a user on its login node")
    around = verbs.add_parser("with", help="the same, but start it first and remove it after if it is not up")
    for verb in (enter, around):
        verb.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    args = parser.parse_args()
    if sys.platform != "linux" or os.geteuid():
        raise ClusterError("The test cluster needs Linux, and root.")

    command = getattr(args, "command", [])
    command = command[1:] if command[:1] == ["--"] else command
    if args.verb == "up":
        lifecycle.up()
        print(f"The test cluster is ready. {', '.join(NODES)} run Slurm and take SSH.")
        print(f"  Use it:     {COMMAND} enter\n  Remove it:  {COMMAND} down")
    elif args.verb == "down":
        lifecycle.down()
        print("The test cluster is down.")
    elif args.verb == "enter":
        sys.exit(lifecycle.call(command))
    else:
        with lifecycle.started():
            sys.exit(lifecycle.call(command))


if __name__ == "__main__":
    try:
        main()
    except ClusterError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
