"""Held pods: what they keep between jobs, and what they do not."""

import os
from pathlib import Path

import pytest

from tests.conformance.jobs import ends, texts, wait_for_line, wait_until
from tests.local.commands import cli
from tests.unit.packing.tiny import wheel

pytestmark = pytest.mark.thorough

LEAVES_FILES = """
import tiny
places = ["/tmp/left", "/dev/shm/left", os.path.expanduser("~/left"), os.path.dirname(tiny.__file__) + "/left.py"]
print(tiny.VALUE, os.stat(tiny.__file__).st_ctime_ns, os.path.getsize("large.bin"), *filter(os.path.exists, places))
for path in places:
    open(path, "w").close()
"""


def test_packages_and_large_code_stay_until_they_change_and_no_other_file_does(k8s, jobs, monkeypatch):
    def run():
        job = jobs.start(LEAVES_FILES, workers=1, hold="2m", pip=package)
        ends(job, "Succeeded")
        return texts(job)[0].split()

    Path("large.bin").write_bytes(os.urandom(2**21))
    package = wheel("tiny", code="VALUE = 'first'")
    first = run()
    with monkeypatch.context() as patched:
        patched.delattr("tfrun.backends.kubernetes.supervised.submission._send_code")
        assert run() == first
    assert (first[0], first[2:]) == ("first", ["2097152"])

    wheel("tiny", code="VALUE = 'second'")
    assert run()[0] == "second"
    assert len(k8s.objects("pods", "tfrun/hold")) == 1


def test_a_held_pod_that_is_lost_is_replaced_within_the_job_and_serves_the_next(k8s, jobs):
    options = {"workers": 1, "ps": 1, "hold": "2m"}
    job = jobs.start("meet(); hold() if TASK == 'worker-0' else time.sleep(600)", **options)
    wait_for_line(job, "holding", "worker-0")
    k8s.preempt(job, "ps-0")
    jobs.go(job, "worker-0", attempt=2)
    ends(job, "Succeeded", restarts=1)
    pods = {pod["metadata"]["uid"] for pod in k8s.objects("pods", "tfrun/hold")}

    ends(jobs.start("meet()", **options), "Succeeded")
    assert {pod["metadata"]["uid"] for pod in k8s.objects("pods", "tfrun/hold")} == pods
    assert job.status().state == "Succeeded"


def test_pods_that_never_got_a_node_go_with_their_cancelled_job(k8s, jobs):
    job = jobs.start("", workers=1, hold="2m", node_selector={"no": "such"})
    wait_until(job.status, lambda status: status.cause and status.cause.kind == "unschedulable")
    assert job.cancel().state == "Cancelled"
    assert k8s.everything("tfrun/hold") == [] and "HELD" not in cli("status").stdout


def test_a_secret_that_has_changed_gets_new_pods(k8s, jobs):
    def run():
        job = jobs.start("print(os.environ['TOKEN'], os.uname().nodename)", workers=1, hold="2m", secret="keys")
        ends(job, "Succeeded")
        return texts(job)[0].split()

    k8s.kubectl("create", "secret", "generic", "keys", "--from-literal=TOKEN=old")
    assert run() == run()
    k8s.kubectl("patch", "secret", "keys", "-p", '{"stringData": {"TOKEN": "new"}}')
    assert run()[0] == "new"
