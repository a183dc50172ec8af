"""Hosts with only SSH, Python 3.8 and a disk of their own."""

import os
import re
import shlex
from pathlib import Path

import pytest

import tfrun
from tests.clusters.hosts_cluster import layout, lifecycle
from tests.clusters.hosts_harness import HOSTS, shell
from tests.conformance.jobs import copy_example, ends, texts, wait_for_line, wait_until, write_script
from tests.faults.running import assert_pass
from tests.framework_environment import framework_python
from tests.local.commands import cli, cli_json
from tests.unit.packing.tiny import install, make_venv
from tfrun.backends.remote.link import link_to

WORKERS = ("worker-0", "worker-1")


def cache_of(backend, host):
    listing = shell("ssh", host, "ls", "-i", f'"{backend.root}/cache"')
    return {line.split()[1].partition("-")[0]: line for line in listing.splitlines()}


def test_the_environment_is_sent_once_and_delete_leaves_nothing(jobs, backend, tmp_path):
    make_venv(tmp_path / "venv")
    install("tiny", code="WHERE = __file__", prefix=tmp_path / "venv")
    options = {"environment": None, "python": tmp_path / "venv/bin/python", "hosts": "n1,n2"}
    first = jobs.start("import tiny; print(tiny.WHERE, sys.prefix); meet()", **options)
    ends(first, "Succeeded")
    before = cache_of(backend, "n2")
    second = jobs.start("import tiny; print(tiny.WHERE, sys.prefix); meet()", **options)
    ends(second, "Succeeded")

    assert texts(second) == texts(first) and texts(first)[0].count(f"{backend.root}/cache/") == 2
    assert (len(before), cache_of(backend, "n2")) == (3, before)
    first.delete()
    assert cache_of(backend, "n2") == before
    second.delete()
    assert backend.files() == []


def test_the_job_outlives_the_laptops_connections_and_another_machine_finds_it(jobs, monkeypatch, tmp_path):
    job = jobs.start("print(os.environ['LOADED']); hold()", hosts="n3,n2", setup='export LOADED="it\'s $USER"')
    wait_for_line(job, "holding", *WORKERS)
    for host in ("n3", "n2"):
        for session in link_to(host, job.backend.setup)._idle:
            session.close()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TFRUN_HOME", str(tmp_path / "elsewhere"))
        assert cli_json("status", "--hosts", "n3,n2", job.name)["state"] == "Running"
    jobs.go(job, *WORKERS)
    ends(job, "Succeeded")

    assert texts(job, "worker-1") == ["it's alice", "holding"]
    assert [each["name"] for each in cli_json("status", "-b", "ssh")] == [job.name]


def test_hosts_that_share_only_a_public_network_need_its_interface_named(jobs, backend):
    hosts = ["n1", layout.OUTSIDER]
    with pytest.raises(tfrun.BadInput, match=r"share no private network.* --interface eth1"):
        jobs.start("pass", hosts=hosts)
    with pytest.raises(tfrun.BadInput, match="far has no IPv4 address on eth0"):
        jobs.start("pass", hosts=hosts, interface="eth0")
    assert backend.files() == []

    named = ends(jobs.start("meet()", hosts=hosts, interface="eth1"), "Succeeded")
    usual = ends(jobs.start("meet()"), "Succeeded")
    assert [task.host for task in named.tasks] == [layout.PUBLIC[host] for host in hosts]
    assert [task.host for task in usual.tasks] == [layout.NODES[host] for host in HOSTS[:2]]


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--hosts", f"n1,{layout.NODES['n2']}"], 3, "Host key verification failed"),
        (["--hosts", "n1,nobody@n2"], 3, "cannot log in to nobody@n2"),
        (
            ["--hosts", "n1,n2", "--gpus", "1"],
            2,
            "no host has room for worker-0: n1 has 0 GPUs free, n2 has 0 GPUs free",
        ),
        ([], 2, "--hosts a,b"),
    ],
)
def test_a_refusal_says_why_and_leaves_nothing(backend, flags, code, said):
    assert said in cli("-b", "ssh", *flags, "--environment", "node:/usr", write_script("pass"), code=code).stderr
    assert (backend.files(), tfrun.jobs()) == ([], [])


def test_hosts_that_share_a_home_folder_share_their_outputs_and_the_users_files_there_stay(jobs, monkeypatch, tmp_path):
    monkeypatch.setenv("TFRUN_REMOTE_DIR", str(tmp_path / "nfs"))
    own = ["nfs/cache", "nfs/cache/models", "nfs/empty", "nfs/runs", "nfs/runs/old"]
    for name in own:
        (tmp_path / name).mkdir(parents=True)
        os.utime(tmp_path / name, (0, 0))
    job = jobs.start("print(OUTPUTS); meet()")
    ends(job, "Succeeded")

    assert texts(job) == [f"{tmp_path}/nfs/.tfrun/ssh/{job.name}/outputs"] * 2
    assert (tmp_path / "nfs/.tfrun").stat().st_mode & 0o077 == 0
    job.delete()
    assert [str(path.relative_to(tmp_path)) for path in sorted((tmp_path / "nfs").rglob("*"))] == own


def test_outputs_that_a_host_could_not_save_are_named_and_not_pruned(jobs, backend):
    job = jobs.start("hold()", hosts="n1,n2", max_restarts=0)
    wait_for_line(job, "holding", *WORKERS)
    agent = backend.agent(job.name, "worker-1")
    agent.suspend()
    cli("exec", job.name, "worker-1", "--", "sh", "-c", 'echo the only copy > "$TFRUN_OUTPUT_DIR/model"')
    agent.kill()
    assert job.cancel().ended

    assert cli_json("prune", "-b", "ssh", "--older-than", "0s")["kept"] == [job.name]
    host, _, folder = cli("fetch", job.name).stdout.splitlines()[-1].strip().partition(":")
    assert shell("ssh", host, "cat", shlex.quote(f"{folder}/model")) == "the only copy"


def test_a_store_in_the_home_is_in_that_of_the_hosts(jobs, monkeypatch):
    name = f"runs-{os.urandom(4).hex()}"
    theirs = link_to("n1").call("resolve", "~")
    monkeypatch.setattr(os.path, "expanduser", lambda path: re.sub("^~", "/Users/me", path))
    job = jobs.start("pass", hosts="n1", workers=1, store=f"~/{name}")

    assert ends(job, "Succeeded").outputs.endswith(f"{theirs}/{name}/{job.name}/outputs")
    shell("ssh", "n1", "rm", "-r", name)


@pytest.mark.alone
def test_the_tasks_of_a_lost_host_move_with_their_outputs_and_a_lost_first_host_keeps_them(jobs, backend):
    source = """
        print(os.uname().nodename, *sorted(path.name for path in OUTPUTS.iterdir()))
        (OUTPUTS / f"{TASK}.{ATTEMPT}").write_text("saved")
        meet()
        hold()
    """
    job = jobs.start(source, lost_timeout="8s", max_restarts=0)
    wait_until(job.outputs, lambda names: len(names) == 2)
    lifecycle.power("off", "n2")
    try:
        wait_for_line(job, "holding", *WORKERS, attempt=2)
        wait_until(job.outputs, lambda names: len(names) == 4)
        lifecycle.power("off", "n1")
        assert "cannot log in to n1" in cli("status", job.name, code=3).stderr
    finally:
        for host in ("n1", "n2"):
            backend.power_on(host)

    assert texts(job, "worker-1", attempt=2)[0] == "n3 worker-0.1 worker-1.1"
    status = job.wait()
    assert (status.state, status.cause.kind, len(os.listdir(job.fetch()))) == ("Failed", "lost", 4)
    assert f"--resume {job.name}" in status.advice
    job.delete()
    assert backend.files() == []


@pytest.mark.frameworks
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("framework", "procs"), [("jax", 1), ("pytorch", 2)], ids=["jax", "pytorch"])
@pytest.mark.thorough(cases=["jax"])
def test_an_example_trains_across_hosts(jobs, framework, procs):
    environment = f"node:{Path(framework_python()).parents[1]}"
    job = jobs.submit(
        script=copy_example(f"circle_{framework}.py"),
        args=["--epochs", 1],
        environment=environment,
        workers=2,
        procs=procs,
    )
    ends(job, "Succeeded")

    assert sum("epoch 1/1" in text for text in texts(job)) == 2 * procs


def test_doctor_checks_each_host_and_their_network(backend):
    assert "10.77.0.11, 10.77.0.12" in cli("doctor", "--hosts", "n1,n2").stdout
    said = cli("doctor", "--hosts", f"n1,{layout.OUTSIDER}", "--setup", "false", code=3).stdout
    assert "--interface eth1" in said and "Correct --setup." in said
    assert backend.files() == []


def test_setup_runs_once_on_each_host_and_a_failure_on_any_is_the_cause(jobs, tmp_path):
    runs = tmp_path / "runs"
    setup = f"uname -n >> {shlex.quote(str(runs))}; [ $(uname -n) = n1 ] || {{ echo no cuda here; false; }}"
    job = jobs.start("pass", hosts="n1,n2", setup=setup)
    status = ends(job, "Failed")

    assert status.cause.message == "it could not start: --setup exited with code 1 on n2."
    assert "no cuda here" in cli("why", job.name).stdout
    assert sorted(runs.read_text().split()) == ["n1", "n2"]
    jobs.assert_nothing_left(job)


def test_a_setup_that_never_ends_on_one_host_meets_the_start_timeout(jobs):
    job = jobs.start("pass", hosts="n1,n2", setup="[ $(uname -n) = n1 ] || sleep 600", start_timeout="2s")
    assert "--setup has not ended on n2" in ends(job, "Failed").cause.message
    job.delete()


def test_cancel_does_not_wait_for_setup(jobs):
    job = jobs.start("pass", hosts="n1,n2", setup="sleep 600")
    assert job.cancel().state == "Cancelled"
    jobs.assert_nothing_left(job)


def test_a_few_cases_of_the_fault_matrix():
    assert_pass(
        *(f"ssh/{case}" for case in ("kill_daemon/running", "kill_supervisor/failing", "kill_agent/restarting"))
    )


@pytest.mark.thorough
def test_a_holds_gpu_is_kept_from_other_jobs_until_its_release(jobs, tmp_path, monkeypatch):
    # The client's own look at the hosts does not run --setup, and so sees no GPU.
    monkeypatch.setattr("tfrun.backends.ssh.backend._check_room", lambda *_: None)
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f"#!/bin/sh\ncase $1 in --query-gpu=*) echo '0, GPU-{os.urandom(4).hex()}, 0' ;; esac\n")
    smi.chmod(0o755)
    options = {"hosts": "n1", "setup": f"PATH={shlex.quote(str(tmp_path))}:$PATH", "workers": 1, "gpus": 1}

    ends(jobs.start("", hold="2m", **options), "Succeeded")
    other = jobs.start("", **options)
    wait_until(other.status, lambda status: "0 GPUs free" in status.detail)

    ends(jobs.start("", hold="2m", **options), "Succeeded")
    assert other.status().state == "Pending"
    cli("release")
    ends(other, "Succeeded")
