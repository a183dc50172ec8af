"""On the login node of the test cluster: Slurm and SSH beside what people do by hand, and beside submitit."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path

import submitit

import tfrun
from benchmarks.cluster_restart import Watched
from benchmarks.launchers import OURS, SHELL
from benchmarks.measuring import PROGRAMS, Samples, in_turn, run, wait_for, workspace
from benchmarks.training import FIRST_STEP, latest, of_every_worker
from tests.clusters.hosts_cluster.layout import NODES, OWN_DISK

BARE, SUBMITIT = "sbatch and srun", "submitit"
_FIRST_LINE = "import sys, time; open(sys.argv[1], 'a').write(f'{time.time()}\\n')"
_HOSTS = list(NODES)[:2]


def slurm_start(samples: Samples, runs: int) -> None:
    with _cluster_workspace("cluster") as marks:
        commands = {
            OURS: ["tfrun", "-b", "slurm", "-w", "2", "--sbatch=--nodes=2", "first.py", marks],
            BARE: ["sbatch", "--nodes=2", "-o", "/dev/null", "--wrap", f"srun python first.py {marks}"],
        }
        _first_lines(samples, commands, marks, runs, lambda: not run("squeue", "-h", "--me"))


def ssh_start(samples: Samples, runs: int) -> None:
    with _cluster_workspace(OWN_DISK / f"bench-{os.getpid()}") as marks:
        venv.create("../venv", symlinks=True)
        python, script = os.path.abspath("../venv/bin/python"), os.path.abspath("first.py")
        loop = f"for host in {' '.join(_HOSTS)}; do ssh $host {python} {script} {marks} & done; wait"
        ours = ["tfrun", "-b", "ssh", "--hosts", ",".join(_HOSTS), "--python", python, "-w", "2", "first.py", marks]
        _first_lines(samples, {OURS: ours, SHELL: ["sh", "-c", loop]}, marks, runs, lambda: True)


def slurm_restart(samples: Samples, runs: int) -> None:
    for _, launcher in in_turn((OURS, SUBMITIT), runs):
        with _cluster_workspace("cluster"):
            shutil.copy(PROGRAMS / "train.py", ".")
            (_restart_in_place if launcher == OURS else _requeue)(samples)


@contextlib.contextmanager
def _cluster_workspace(remote_dir: str | Path) -> Iterator[str]:
    with workspace():
        os.environ["TFRUN_REMOTE_DIR"] = os.path.abspath(os.path.join("..", remote_dir))
        Path("first.py").write_text(_FIRST_LINE)
        try:
            yield os.path.abspath("../marks")
        finally:
            for job in tfrun.jobs():
                tfrun.get(job.name).delete()
            run("scancel", "--me")


def _first_lines(
    samples: Samples, commands: dict[str, list[str]], marks: str, runs: int, is_quiet: Callable[[], bool]
) -> None:
    """The first turn of each is not timed. It sends what later ones find there."""

    def both() -> list[float] | None:
        times = Path(marks).read_text().split()
        return list(map(float, times)) if len(times) == 2 else None

    for turn, name in in_turn(list(commands), 3 * runs + 1):
        Path(marks).write_text("")
        # Slurm schedules once a second, so a turn must not always begin at the same point of that.
        time.sleep(turn * 0.37 % 1)
        began = time.time()
        run(*commands[name])
        taken_s = max(wait_for("both first lines", both)) - began
        wait_for("the job's end", is_quiet, every_s=0.2)
        if turn:
            samples.add(name, taken_s)


def _restart_in_place(samples: Samples) -> None:
    name = f"bench-{os.urandom(4).hex()}"
    job = tfrun.Job(name=name, script="train.py", args=[name], workers=2, backend="slurm", sbatch="--nodes=2")
    watched = Watched(tfrun.submit(job))
    first = watched.first_steps(0.0)
    wait_for("the warm parents", watched.parents_are_ready)
    killed_at = time.time()
    os.kill(first[1]["pid"], signal.SIGKILL)
    samples.add(OURS, latest(watched.first_steps(killed_at)) - killed_at)


def _requeue(samples: Samples) -> None:
    """submitit requeues only on Slurm's signal, so it is sent that in place of a kill."""
    marks = Path("../marks").absolute()
    marks.write_text("")

    class Training(submitit.helpers.Checkpointable):
        def __call__(self) -> None:
            place = submitit.JobEnvironment()
            cluster = {"worker": [f"{NODES[host]}:8888" for host in place.hostnames]}
            config = {"cluster": cluster, "task": {"type": "worker", "index": place.global_rank}}
            with marks.open("a") as file:
                print(json.dumps({"at": time.time(), "index": place.global_rank, "event": "begun"}), file=file)
            env = {**os.environ, "TF_CONFIG": json.dumps(config), "BENCH_MARKS": str(marks)}
            subprocess.run(["setpriv", "--pdeathsig=KILL", sys.executable, "train.py"], env=env)

    def marked(event: str, since: float) -> float:
        def look() -> list[dict] | None:
            return of_every_worker([json.loads(line) for line in marks.read_text().splitlines()], event, 2, since)

        return latest(wait_for(f"submitit's {event}", look))

    # The class travels by value, and so must not bring this package's imports with it.
    Training.__module__ = "__main__"
    executor = submitit.SlurmExecutor(folder="../submitit")
    executor.update_parameters(nodes=2, ntasks_per_node=1, time=30)
    job = executor.submit(Training())
    marked(FIRST_STEP, 0.0)
    signalled_at = time.time()
    run("scancel", "--signal=USR2", job.job_id)
    begun_at = marked("begun", signalled_at)
    samples.add("submitit's wait", begun_at - signalled_at)
    samples.add(SUBMITIT, marked(FIRST_STEP, signalled_at) - begun_at)
