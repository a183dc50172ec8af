"""A task of the chart's test. The chief ends once it has reached the others at the addresses in TF_CONFIG."""

import json
import os
import signal
import socket
import sys
import time

config = json.loads(os.environ["TF_CONFIG"])
role = config["task"]["type"]
addresses = {name: hosts[0].rsplit(":", 1) for name, hosts in config["cluster"].items()}

if role != "chief":
    # The first process of a container gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if socket.has_dualstack_ipv6() else {}
    server = socket.create_server(("", int(addresses[role][1])), **both)
    while True:
        with server.accept()[0] as caller:
            caller.sendall(role.encode())

for name in ("worker", "ps"):
    while True:
        try:
            with socket.create_connection(tuple(addresses[name]), timeout=5) as peer:
                if peer.recv(16).decode() == name:
                    break
        except OSError as error:
            print(f"waiting for {name}: {error}")
        time.sleep(0.5)
    print(f"reached {name}")
