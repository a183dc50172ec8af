"""What is left of a job that Slurm ended without a word to tfrun."""

import errno
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

from tests.unit.files import write
from tfrun.backends import home, recorded
from tfrun.backends.remote.host import agent
from tfrun.backends.remote.host.reserving import ReservingRecorder
from tfrun.backends.slurm.host import scratch
from tfrun.core.errors import BackendError
from tfrun.runtime.record import recorder
from tfrun.runtime.record.documents import write_document


def test_only_this_nodes_folders_of_killed_daemons_are_cleared(tmp_path, monkeypatch):
    def of_dead_daemon(name, node):
        source = f"from {scratch.__name__} import make; print(make({name!r}), end='')"
        env = {**os.environ, "TMPDIR": str(tmp_path), "SLURMD_NODENAME": node}
        return Path(subprocess.check_output([sys.executable, "-c", source], env=env, text=True))

    monkeypatch.setattr(scratch.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    killed, elsewhere = of_dead_daemon("killed", "n1"), of_dead_daemon("elsewhere", "n11")
    live, users = Path(scratch.make("live")), tmp_path / "tfrun-results"
    for folder in (killed, elsewhere, live, users):
        write(folder / "worker-0" / "weights")
        os.utime(folder, (0, 0))
    not_locked_yet = of_dead_daemon("new", "n1")
    link = tmp_path / "tfrun-link.on-n1"
    link.symlink_to(users)
    scratch.clear_abandoned()

    assert set(tmp_path.iterdir()) == {elsewhere, live, users, not_locked_yet, link}
    assert (users / "worker-0" / "weights").exists()


def test_an_agent_keeps_the_folder_of_its_killed_daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    for name in ("HostSite", "Agent"):
        monkeypatch.setattr(agent, name, MagicMock())
    folder = tmp_path / "tfrun-run.on-n1"
    write(folder / "in-use")
    os.utime(folder, (0, 0))
    agent.main("worker-0", "token", str(folder / "worker-0"), "", "", "0", "", "0")
    scratch.clear_abandoned()

    assert folder.exists()


def test_a_job_that_slurm_dropped_from_its_queue_is_not_said_to_have_run(slurm):
    status = slurm.submit().status()

    assert status.state == "Failed" and "it was cancelled in the queue, or" in status.detail
    assert "`sacct` says which" in status.advice


def test_a_setup_that_fails_in_a_later_allocation_is_shown(slurm):
    job = slurm.submit()
    write(f"{job.open().path}/log.jsonl")
    write(f"{job.open().run_dir}/tfrun.log", "no such module\ntfrun: --setup exited with code 1 on n2.\n")
    slurm.lists(job, "FAILED")
    status = job.status()

    assert (status.detail, status.note) == ("it could not go on: --setup exited with code 1 on n2.", "no such module")


def test_cancel_does_not_change_how_a_lost_job_ended(slurm):
    job = slurm.submit()
    job.open().cancel(at_once=False)
    assert job.status().state == "Failed"


def ended_in_store(slurm, tmp_path):
    job = slurm.submit(store=tmp_path / "store")
    slurm.lists(job, "COMPLETED")
    ended = replace(job.status(), state="Succeeded", ended_at=1.0)
    write_document(str(tmp_path / "store" / job.name / "status.json"), ended.to_record())
    return job


def test_an_end_that_only_the_store_had_room_for_counts(slurm, tmp_path):
    job = ended_in_store(slurm, tmp_path)
    slurm.answer("squeue", "")

    assert job.status().state == "Succeeded" and "is full" in job.status().notices[0]


def test_a_record_on_a_shared_disk_may_lag_behind_the_store(slurm, tmp_path):
    job = ended_in_store(slurm, tmp_path)

    assert (job.status().ended, job.status().notices) == (False, ())


def test_a_job_that_ends_as_it_is_asked_about_has_no_full_disk(slurm, tmp_path):
    job = ended_in_store(slurm, tmp_path)
    slurm.answer("squeue", f"cp {tmp_path}/store/{job.name}/status.json {job.open().path}")
    status = job.status()

    assert (status.state, status.notices) == ("Succeeded", ())


def test_the_final_status_has_room_on_a_full_disk_and_names_it(slurm, monkeypatch):
    job = slurm.submit()
    folder, status = job.open().path, job.status()
    before = set(os.listdir(folder)) | {"log.jsonl"}
    own = ReservingRecorder(folder, tasks=1)

    def write_if_room(*arguments):
        if set(os.listdir(folder)) != before:
            raise OSError(errno.ENOSPC, "")
        write_document(*arguments)

    monkeypatch.setattr(recorder, "write_document", write_if_room)
    own.save_status(replace(status, state="Running", ended_at=None))
    own.save_status(replace(status, state="Succeeded"))
    own.close()

    assert job.status().state == "Succeeded" and "No space left on device" in job.status().notices[0]


def test_a_job_is_listed_although_its_client_was_killed_after_sbatch(slurm):
    slurm.answer("sbatch", "kill -KILL $PPID")
    command = [sys.executable, "-m", "tfrun", "-b", "slurm", "--name", "orphan", write("train.py")]
    assert subprocess.run(command).returncode == -9
    assert home.job_names() == ["orphan"]


def test_cancel_does_not_wait_for_setup(slurm):
    job = slurm.submit(setup="sleep 600")
    slurm.lists(job, "RUNNING")
    slurm.answer("scancel", f'echo "$@" > {slurm.bin}/cancelled')
    job.open().cancel(at_once=False)
    assert (slurm.bin / "cancelled").read_text() == "7\n"


def test_a_host_that_stays_away_is_named_once(monkeypatch, capsys):
    monkeypatch.setattr(recorded, "_QUIET_OUTAGE_S", -1, raising=False)
    outage = recorded.Outage(None)
    with outage:
        pass
    for _ in range(2):
        with outage:
            raise BackendError("cannot log in to n3", "See that it is up.")
    assert capsys.readouterr().err == "tfrun: cannot log in to n3. Trying again for 10m.\n"
