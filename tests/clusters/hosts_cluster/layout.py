"""The cluster's names, addresses and folders."""

from pathlib import Path

COMMAND = "python -m tests.clusters.hosts_cluster"
STATE = Path("/var/tmp/tfrun-test-hosts")
INIT_RECORD, READY, POWER_SOCKET = STATE / "init", STATE / "ready", STATE / "power"
# The folders that alice must be able to read, and the programs that the installation found.
INSTALLED = STATE / "installed.json"
LOGS, SLURM_CONF, BIN = STATE / "logs", STATE / "slurm.conf", STATE / "bin"

USER, UID, HOME = "alice", 4321, Path("/home/alice")
LOGIN, LOGIN_ADDRESS = "login", "10.77.0.1"
NODES = {f"n{number}": f"10.77.0.{10 + number}" for number in (1, 2, 3)}
# It takes SSH, and shares only a public network with the others. The cluster has no link to the real one.
OUTSIDER = "far"
PUBLIC = {name: f"11.77.0.{number}" for number, name in enumerate([LOGIN, *NODES, OUTSIDER], 1)}
PRIVATE_INTERFACE, PUBLIC_INTERFACE = "eth0", "eth1"
OWN_DISK = Path("/srv")
CPUS_A_NODE, GPUS_A_NODE = 32, 2
S3_PORT = 18333
