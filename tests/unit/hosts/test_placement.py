"""Which host, GPUs and address a task gets."""

import os
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from tfrun.backends.remote.host import capacity, service
from tfrun.backends.remote.host.placement import Room, place
from tfrun.backends.ssh.network import choose_addresses
from tfrun.core.errors import BadInput
from tfrun.core.job import Program, RoleSpec
from tfrun.runtime.record.recorder import FolderRecorder

NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=*)
    printf '0, GPU-a{0}, 300\\n1, GPU-b{0}, 20000\\n2, GPU-c{0}, 4\\n3, GPU-d{0}, 0\\n4, GPU-e{0}, [N/A]\\n' ;;
*) echo GPU-a{0} ;;
esac
"""


def worker(**resources):
    return RoleSpec("worker", 1, Program("script", "x"), **resources)


def room(cores=8, **gpus):
    return Room({"cores": cores, "memory_bytes": 2**30, "gpus": gpus, "busy_gpus": 0})


def test_gpus_that_others_use_or_have_claimed_are_left_alone(monkeypatch):
    own = os.getpid()
    Path("nvidia-smi").write_text(NVIDIA_SMI.format(own))
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    with capacity.claim(f"GPU-c{own}"):
        found = capacity.measure(with_gpus=True)

    assert (list(found["gpus"].values()), found["busy_gpus"]) == (["3", "4"], 3)
    assert list(capacity.measure(with_gpus=True)["gpus"].values()) == ["2", "3", "4"]

    reserved = capacity.reserve(f"GPU-d{own}", "mine")
    free = [list(capacity.measure(True, key)["gpus"].values()) for key in ("mine", "theirs", "")]
    for each in reserved:
        each.close()
    assert free == [["3", "2", "4"], ["2", "4"], ["2", "4"]]


def test_tasks_are_spread_and_no_gpu_is_given_twice_even_under_two_names():
    rooms, taken = {0: room(a="0", b="1"), 1: room(a="0", b="1"), 2: room(c="5")}, set()
    assert [place(worker(gpus=1), rooms, taken) for _ in range(4)] == [
        (0, {"a": "0"}),
        (1, {"b": "1"}),
        (2, {"c": "5"}),
        None,
    ]


def test_a_task_stays_on_its_last_host_while_that_has_room():
    rooms = {0: room(cores=2), 1: room(cores=4)}
    assert [place(worker(cpus=2), rooms, set(), liked=1)[0] for _ in range(3)] == [1, 1, 0]
    assert rooms[0].lack(worker(cpus=1), set()) == "has 0 cores left"


def host(boot, **addresses):
    return {"boot": boot, "networks": [[name, int(IPv4Address(each)), 0xFFFFFF00] for name, each in addresses.items()]}


def test_dockers_bridge_and_public_networks_lose_to_a_shared_private_one():
    hosts = {
        "a": host(1, docker0="172.17.0.1", eth0="11.0.0.1", tailscale0="100.64.0.1"),
        "b": host(2, docker0="172.17.0.1", eth0="11.0.0.2", tailscale0="100.64.0.2"),
    }
    probed = []
    assert choose_addresses(hosts, None, lambda each: probed.append(each) or ["100.64.0.2"]) == [
        "100.64.0.1",
        "100.64.0.2",
    ]
    assert probed == ["100.64.0.1"]
    with pytest.raises(BadInput, match="--interface eth0"):
        choose_addresses(hosts, None, lambda each: ["11.0.0.2"])


def test_one_machine_under_any_names_uses_loopback():
    assert choose_addresses(dict.fromkeys("ab", host(1, eth0="11.0.0.1")), None, pytest.fail) == ["127.0.0.1"] * 2


def test_a_far_reader_follows_a_log_through_its_rotations(tmp_path):
    recorder, place, text = FolderRecorder(str(tmp_path), rotate_bytes=200), (0, 0), ""
    for number in range(30):
        recorder.append({"type": "notice", "text": f"<{number}>"})
        while number % 3 == 2 and (read := service.read_log(str(tmp_path), *place))[2]:
            place, text = read[:2], text + read[2]

    assert [text.count(f"<{number}>") for number in range(30)] == [1] * 30
    assert text.count('"header"') > 3
