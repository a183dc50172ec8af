"""Tasks with several processes. The scripts stand in for PyTorch's, and import nothing of it."""

import json
import os
import signal
import time

import pytest

import tfrun
from tests.conformance.jobs import ends, texts, wait_for_line, wait_until
from tests.unit.files import write

PRELUDE = "import json, os, signal, sys, time\nRANK = int(os.environ['RANK'])\n"


@pytest.fixture
def start(jobs):
    def submit(source, **options):
        script = write("job.py", PRELUDE + source)
        program = {} if "command" in options else {"script": script}
        return jobs.submit(**{"framework": "pytorch", "procs": 2, "max_restarts": 0, **program, **options})

    return submit


def test_each_process_has_torchruns_variables_and_the_chief_comes_first(start):
    job = start("print(json.dumps(dict(os.environ)))", chief=True, workers=1)
    status = ends(job, "Succeeded")

    seen = {text.partition(" ")[0]: json.loads(text.partition(" ")[2]) for text in texts(job)}
    names = ("TFRUN_TASK", "RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    assert {mark: " ".join(env[name] for name in names) for mark, env in seen.items()} == {
        "[rank0]": "chief-0 0 0 0 4 2",
        "[rank1]": "chief-0 1 1 0 4 2",
        "[rank2]": "worker-0 2 0 1 4 2",
        "[rank3]": "worker-0 3 1 1 4 2",
    }
    assert {env["MASTER_PORT"] for env in seen.values()} == {str(status.tasks[0].port)}
    assert not {"TF_CONFIG", "TFRUN_IS_RANK"} & set(seen["[rank3]"])


def test_a_shell_script_that_runs_a_launcher_is_told_its_node(start):
    write("run.sh", "echo ${NODE_RANK:-0} of ${NNODES:-1}\nexit\ntorchrun job.py")
    job = start("", command=["sh", "run.sh"], workers=2)
    ends(job, "Succeeded")

    assert sorted(texts(job)) == ["0 of 2", "1 of 2"]


def test_a_function_returns_the_first_ranks_result(backend):
    def slow_rank():
        time.sleep(int(os.environ["RANK"]))
        return os.environ["RANK"]

    assert tfrun.run(slow_rank, framework="pytorch", procs=2) == "0"


def test_lines_of_two_ranks_never_mix_and_none_is_lost(start):
    job = start(
        "for number in range(3000):\n    os.write(1, b'%d ' % RANK)\n"
        "    os.write(1, b'%d\\n' % number)\nprint('end', end='')"
    )
    ends(job, "Succeeded")

    for rank in (0, 1):
        own = [text for text in texts(job) if text.startswith(f"[rank{rank}]")]
        assert own == [*(f"[rank{rank}] {rank} {number}" for number in range(3000)), f"[rank{rank}] end"]


@pytest.mark.parametrize("command", [None, ["sh", "-c", "python job.py && true"]], ids=["python", "shell"])
@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("raise ValueError('bad')", "error", "ValueError: bad"),
        ("sys.exit(3)", "error", "exited with code 3"),
        ("os.kill(os.getpid(), 9)", "crash", "killed by SIGKILL"),
    ],
    ids=["raise", "exit", "kill"],
)
def test_one_ranks_failure_ends_the_others_and_is_the_cause(start, jobs, command, fault, kind, message):
    source = f"print('from', RANK, file=sys.stderr)\nif RANK == 1:\n    time.sleep(0.5)\n    {fault}\ntime.sleep(1000)"
    job = start(source, **({"command": command} if command else {}))
    cause = ends(job, "Failed").cause

    assert (cause.rank, cause.kind, cause.message) == (1, kind, message)
    assert "from 0" not in cause.last_lines
    jobs.assert_nothing_left(job)


def test_a_stop_lets_a_slow_rank_save_after_a_fast_one_has_gone(start, backend):
    source = """
def save(*_):
    time.sleep(7 * RANK)
    print("saved")
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(1000 * (os.environ["TFRUN_ATTEMPT"] == "1"))
"""
    job = start(source)
    wait_until(lambda: texts(job), lambda lines: len(lines) == 2)
    backend.preempt(job, "worker-0")
    status = ends(job, "Succeeded", restarts=1)

    assert status.history[0].cause.kind == "preempted"
    assert {"[rank0] saved", "[rank1] saved"} <= set(texts(job))


def test_a_rank_that_aborts_after_its_script_has_finished_costs_the_others_nothing(start):
    job = start(
        "import atexit\nif RANK == 1:\n    atexit.register(os.abort)\nelse:\n    time.sleep(6)\n    print('saved')"
    )
    ends(job, "Succeeded")

    assert texts(job) == ["[rank0] saved"]


def test_killing_the_ranks_parent_restarts_them_all(start, backend):
    job = start("print('ready')\ntime.sleep(1000 * (os.environ['TORCHELASTIC_RESTART_COUNT'] == '0'))", max_restarts=1)
    wait_for_line(job, "[rank1] ready", "worker-0")
    backend.signal_process(job, "worker-0", signal.SIGKILL)

    assert ends(job, "Succeeded", restarts=1).history[0].cause.message == "killed by SIGKILL"
