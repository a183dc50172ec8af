"""What a job asks of Slurm, and the flags of Slurm and SSH. None of this needs a cluster."""

import json
import os
from pathlib import Path

import pytest

from tests.unit.cli.command import left_behind, tfrun
from tests.unit.config.plans import plan
from tests.unit.files import write
from tfrun.backends.holds import terms_of
from tfrun.backends.remote.host import service
from tfrun.backends.slurm import batch, wording
from tfrun.backends.slurm.commands import SqueueJob
from tfrun.backends.slurm.host import daemon, nodes, preparing, scratch
from tfrun.backends.slurm.host.allocation_history import AllocationHistory, has_saved
from tfrun.backends.slurm.host.layout import HOLDER_VARIABLE
from tfrun.config.plan import read_options
from tfrun.core.errors import BadInput


def directives(*flags):
    Path("train.py").write_text("import torch.distributed")
    done = tfrun("-b", "slurm", "--dry-run", *flags, "train.py")
    assert (done.returncode, done.stdout[:12], left_behind()) == (0, "#!/bin/bash\n", []), done.stderr
    return {line.removeprefix("#SBATCH ") for line in done.stdout.splitlines() if line.startswith("#SBATCH")}


@pytest.mark.parametrize(
    ("flags", "expected", "absent"),
    [
        ("-w 3 --cpus 4 --memory 2Gi", "--ntasks=3 --cpus-per-task=4 --mem-per-cpu=512M --time=04:00:00", "--nodes"),
        ("-w 2 --gpus 8 --time 1-02:00:30", "--nodes=2 --gres=gpu:8 --cpus-per-task=8 --time=26:01:00", "--gpus"),
        ("-w 4 --gpus 1 --memory 1Gi --sbatch=-N2", "-N2 --gres=gpu:2 --mem=2048M --cpus-per-task=2", "--nodes"),
        ("--queue a --account b --gpus 1 --sbatch=--gres=gpu:h100:1", "--partition=a --account=b", "--gres=gpu:1"),
    ],
)
def test_the_shape_of_a_job(flags, expected, absent):
    found = directives(*flags.split())
    assert set(expected.split()) <= found and not any(line.startswith(absent) for line in found)


def test_a_dry_run_as_json_has_the_script_and_no_secret():
    Path("train.py").write_text("")
    done = tfrun("-b", "slurm", "--login", "nowhere", "--dry-run", "-o", "json", "-e", "KEY=hunter2", "train.py")
    assert "#SBATCH --requeue" in json.loads(done.stdout)["script"] and "hunter2" not in done.stdout


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("--comment=two words", [["--comment=two words"]]),
        ("--qos=high --exclusive", [["--qos=high"], ["--exclusive"]]),
        ("-C 'a100|h100' --nice", [["-C", "a100|h100"], ["--nice"]]),
    ],
)
def test_sbatch_options_are_split_only_where_they_are_several(typed, words):
    assert read_options([("sbatch", typed)], as_flags=True)["sbatch"] == words


def test_a_hostfile_as_people_keep_it():
    Path("hosts").write_bytes(b"\xef\xbb\xbf# lab\r\ngpu1 slots=4\r\n\r\n  bob@10.0.0.5  # new\r\ngpu1,ssh://c:22\r\n")
    found = read_options([("hosts", ["@hosts", "d, e,"])], as_flags=True)["hosts"]
    assert found == ["gpu1", "bob@10.0.0.5", "ssh://c:22", "d", "e"]


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("hosts", "-oProxyCommand=x", "is not a host"),
        ("hosts", "a:2222", "Write ssh://a:2222"),
        ("hosts", "@hosts", "hosts:2: '10.0.0.1 gpu1' is not a host"),
        ("hosts", "@missing", "missing: cannot be read"),
        ("hosts", " , ", "names no host"),
        ("login", "a;b", "is not a host"),
        ("time", "30", "a bare number is seconds"),
        ("account", "a\n#SBATCH --qos=x", "one line"),
        ("sbatch", "qos=high", "--sbatch=--qos=high"),
    ],
)
def test_bad_values(option, value, said):
    Path("hosts").write_text("a\n10.0.0.1 gpu1\n")
    with pytest.raises(BadInput, match=said):
        read_options([(option, value)], as_flags=True)


def test_options_that_tfrun_needs_for_itself_are_refused():
    Path("train.py").write_text("")
    done = tfrun("-b", "slurm", "--dry-run", "--sbatch=-o out.txt", "train.py")
    assert (done.returncode, "tfrun keeps the logs" in done.stderr) == (2, True)


@pytest.mark.parametrize("option", ["--dependency=afterok:7", "-d afterok:7", "--job-name=mine", "-Jmine"])
def test_options_that_would_lift_a_sweeps_limit_are_refused_only_there(option):
    assert option in directives(f"--sbatch={option}")
    done = tfrun("sweep", "-b", "slurm", "--dry-run", "--grid", "lr=1,2", f"--sbatch={option}", "train.py", "{lr}")
    assert (done.returncode, "to keep to --parallel" in done.stderr) == (2, True), done.stderr


def test_only_the_variables_that_are_named_are_kept_from_sbatch(monkeypatch):
    for name in ("SBATCH_WAIT", "SBATCH_WAIT_ALL_NODES", "SBATCH_MEM_PER_CPU"):
        monkeypatch.setenv(name, "1")
    _, printed, _ = service.run(["env"], "/", False, dict.fromkeys(["SBATCH_WAIT", "SBATCH_MEM_PER_"]))
    assert [line for line in printed.splitlines() if line.startswith("SBATCH_")] == ["SBATCH_WAIT_ALL_NODES=1"]


@pytest.mark.parametrize("tmpdir", ["", "/users"])
def test_the_next_allocation_gets_none_of_this_ones_variables(monkeypatch, tmpdir):
    kept = {"SLURM_CONF": "1", "SBATCH_WAIT_ALL_NODES": "1", "TMPDIR_OF_DATA": "1"}
    dropped = ("SLURM_JOB_ID", "SBATCH_WAIT", "SBATCH_MEM_PER_CPU", "TFRUN_HOLDER", "CUDA_VISIBLE_DEVICES", "TMPDIR")
    given = []
    monkeypatch.setattr(nodes, "slurm", lambda *argv, env: given.append(env) or "8")
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {**kept, **dict.fromkeys(dropped, "7")})
        AllocationHistory().submit_next("", False, tmpdir, ["SBATCH_WAIT", "SBATCH_MEM_PER_"])
    assert given == [{**kept, "TMPDIR": tmpdir} if tmpdir else kept]


@pytest.mark.parametrize(("can_do_without", "left_out"), [(True, ["n2"]), (False, [])])
def test_a_bad_node_is_left_out_only_if_slurm_agrees(monkeypatch, can_do_without, left_out):
    def sbatch(*argv, env):
        if "--exclude=n2" in argv and not can_do_without:
            raise OSError("Requested node configuration is not available")
        return "8"

    monkeypatch.setattr(nodes, "slurm", sbatch)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    history = AllocationHistory(failures={"n1": 1, "n2": 2})
    assert (history.submit_next("", takes_turns=False), history.successor) == (left_out, "8")


def test_only_what_the_next_allocation_gets_back_counts_as_saved():
    write("outputs/workdir/worker-0/checkpoints/last.pt")
    assert not has_saved(["outputs"], since=0)
    write("outputs/checkpoints/last.pt")
    assert has_saved(["outputs"], since=0)


def test_slurms_notations():
    assert nodes.tasks_a_node("2(x3),1") == [2, 2, 2, 1]
    assert [nodes.seconds(each) for each in ("0:59", "1-02:03:04", "INVALID", "UNLIMITED")] == [
        59,
        93784,
        0,
        float("inf"),
    ]


def test_an_unknown_reason_is_still_shown():
    known, unknown = (
        wording.waiting(SqueueJob("7", "PENDING", "N/A", "", each, "/")) for each in ("Priority", "Novel")
    )
    assert known == "Slurm job 7 is queued: other jobs are ahead of it (Priority); no start is estimated yet"
    assert "queued: (Novel);" in unknown


def test_an_image_file_that_was_built_anew_gets_another_folder_for_its_fork_servers(monkeypatch, tmp_path):
    def held_folder(built_at):
        os.utime(image, (built_at, built_at))
        assert preparing.main() == 0
        return daemon._held_folder()

    image = tmp_path / "a.sif"
    image.touch()
    Path(preparing.ORDER_FILE).write_text(json.dumps({"image": str(image), "mounts": [], "gpus": False, "pip": []}))
    monkeypatch.setattr(preparing.shutil, "which", str)
    monkeypatch.setattr(scratch.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv(HOLDER_VARIABLE, "hold-1")
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    assert held_folder(1) == held_folder(1) != held_folder(2)


def test_another_umask_needs_another_held_allocation():
    def key(umask):
        before = os.umask(umask)
        try:
            return terms_of(plan(backend="slurm", script=script, hold="1m"))["key"]
        finally:
            os.umask(before)

    script = write("train.py")
    assert key(0o22) == key(0o22) != key(0o77)


@pytest.mark.parametrize(("name", "is_kept"), [("SBATCH_PARTITION", False), ("TMPDIR", False), ("SEED", True)])
def test_a_variable_that_an_allocation_keeps_needs_another_held_one(monkeypatch, tmp_path, name, is_kept):
    job = plan(backend="slurm", script=write("train.py"), hold="1m")
    before = terms_of(job)
    monkeypatch.setenv(name, str(tmp_path / "other"))
    assert (terms_of(job) == before) == is_kept


@pytest.mark.parametrize("option", ["--signal=B:TERM@90", "--signal=15", "--signal=B:HUP"])
def test_a_signal_that_would_stop_tfrun_itself_is_refused(option):
    script = write("train.py")
    with pytest.raises(BadInput, match="only USR1 and USR2"):
        batch.users_options(plan(backend="slurm", script=script, sbatch=option))
    for fine in ("--signal=B:USR1@90", "--signal=SIGUSR2", "--signal=HUP@5"):
        assert batch.users_options(plan(backend="slurm", script=script, sbatch=fine))


def test_no_variable_wins_over_a_line_of_the_script():
    unset = batch.overriding_variables(plan(backend="slurm", script=write("train.py"), sbatch="--qos=a -C b"))
    assert {"SBATCH_EXPORT", "SBATCH_OPEN_MODE", "SBATCH_QOS", "SBATCH_TIMELIMIT"} <= set(unset)
    assert "SBATCH_" not in unset


def test_an_option_that_submits_nothing_is_refused():
    with pytest.raises(BadInput, match="--dry-run"):
        batch.users_options(plan(backend="slurm", script=write("train.py"), sbatch="--test-only"))
