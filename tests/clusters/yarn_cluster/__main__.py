"""The test cluster's command line."""

import argparse
import sys

from ..k8s_cluster.commands import ClusterError
from . import lifecycle
from .cluster import Cluster, SecureCluster
from .layout import COMMAND, Site


def main() -> None:
    parser = argparse.ArgumentParser(prog=COMMAND, description="A real YARN and HDFS for tests, on loopback.")
    parser.add_argument("--secure", action="store_true", help="the variant with Kerberos, failover and ViewFS")
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("install", help="fetch its programs")
    verbs.add_parser("up", help="install and start it, and leave it running")
    verbs.add_parser("down", help="remove its processes and files")
    enter = verbs.add_parser("enter", help="run a command, or a shell, as a user on its edge node")
    around = verbs.add_parser("with", help="the same, but start it first and remove it after if it is not up")
    for verb in (enter, around):
        verb.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    args = parser.parse_args()
    if sys.platform != "linux":
        raise ClusterError("The test cluster needs Linux.")

    site = Site.shared(args.secure)
    command = getattr(args, "command", [])
    command = command[1:] if command[:1] == ["--"] else command
    if args.verb == "install":
        lifecycle.install(site)
    elif args.verb == "up":
        lifecycle.up(site)
        this = f"{COMMAND} --secure" if args.secure else COMMAND
        print(f"The YARN test cluster is ready.\n  Use it:     {this} enter -- yarn node -list")
        print(f"  Remove it:  {this} down")
    elif args.verb == "down":
        lifecycle.down(site)
        print("The YARN test cluster is down.")
    elif args.verb == "enter":
        sys.exit(lifecycle.call((SecureCluster if args.secure else Cluster).current(), command))
    else:
        with lifecycle.started(site) as cluster:
            sys.exit(lifecycle.call(cluster, command))


if __name__ == "__main__":
    try:
        main()
    except ClusterError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
