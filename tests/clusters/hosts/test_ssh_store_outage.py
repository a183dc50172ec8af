"""A real S3 store that is out of reach when a job ends."""

import contextlib
import select
import socket
import socketserver
import threading
import time

import pytest

from tests.clusters.hosts_cluster import layout
from tests.conformance.jobs import ends, wait_for_line, wait_until

# Well past the agent's quick tries, which take about 30 s.
OUTAGE_S = 60


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the cluster's S3. While it is down, it drops them."""

    daemon_threads, is_down = True, False

    def finish_request(self, client, address):
        with contextlib.suppress(OSError), socket.create_connection((layout.LOGIN_ADDRESS, layout.S3_PORT)) as store:
            other = {client: store, store: client}
            while True:
                for end in select.select(other, [], [])[0]:
                    if self.is_down or not (data := end.recv(2**16)):
                        return
                    other[end].sendall(data)


@pytest.fixture
def relay():
    with Relay((layout.LOGIN_ADDRESS, 0), None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.thorough
def test_a_job_that_finishes_in_an_outage_succeeds_when_the_store_is_back(jobs, backend, relay):
    options, store = backend.named_store("remote")
    options["env"] = {**options["env"], "AWS_ENDPOINT_URL": "http://{}:{}".format(*relay.server_address)}
    job = jobs.start('hold(); (OUTPUTS / "model").write_text("weights")', workers=1, timeout="40s", **options)
    wait_for_line(job, "holding", "worker-0")
    relay.is_down = True
    jobs.go(job, "worker-0")

    wait_until(job.status, lambda status: status.unsaved_tasks)
    time.sleep(OUTAGE_S)
    assert job.status().state == "Running"
    relay.is_down = False

    assert ends(job, "Succeeded").unsaved_tasks == ()
    assert store.read(f"{job.name}/outputs/model") == b"weights"
