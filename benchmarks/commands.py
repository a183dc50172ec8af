"""Commands that need no TensorFlow, each from its start to its exit: an empty job, a loud one, and `status`."""

from __future__ import annotations

import os
import re
import subprocess
import time
from pathlib import Path

from benchmarks.launchers import OURS, TORCHRUN, TORCHX, command
from benchmarks.measuring import BenchError, Samples, descendants, in_turn, peak_mib, run, tail, timed, workspace

BARE, HELP, INTO_A_FILE, UNBUFFERED = "python -c pass", "tfrun --help", "into a file", "into a file, unbuffered"
_LINES, _JOBS = 1_000_000, (1000, 10_000)
# A command that takes a fraction of a second can afford more runs, and needs them.
_QUICK_REPEATS = 5
_LOUD = "import sys\nfor step in range(int(sys.argv[1])):\n    print(f'step {step}: loss 0.1234, accuracy 0.9876')\n"


def empty_script(samples: Samples, runs: int) -> None:
    with workspace():
        Path("empty.py").touch()
        for turn, name in in_turn((BARE, HELP, OURS, TORCHX, TORCHRUN), runs + 1):
            for _ in range(_QUICK_REPEATS if turn and name in (BARE, HELP, OURS) else 1):
                taken_s = timed(name.split() if name in (BARE, HELP) else command(name, "empty.py", 2))
                if turn:  # The first warms the caches.
                    samples.add(name, taken_s)


def million_lines(samples: Samples, runs: int) -> None:
    starts = {OURS: ["tfrun", "-w", "1"], INTO_A_FILE: ["python"], UNBUFFERED: ["python", "-u"]}
    for _, name in in_turn(list(starts), runs):
        with workspace():
            Path("loud.py").write_text(_LOUD)
            samples.add(name, timed([*starts[name], "loud.py", str(_LINES)]))
            if name == OURS:
                texts = (Path("../output").read_text(), run("tfrun", "logs"))
                samples.add("lost", max(_LINES - len(set(re.findall(r"step (\d+):", text))) for text in texts))
    for millions in (1, 3):
        samples.add(f"peak at {millions} million", _peak_mib_printing(millions * _LINES))


def _peak_mib_printing(lines: int) -> float:
    """The peaks of all the job's processes, added up. Watching them takes time, so this run is not timed."""
    with workspace(), open("../output", "wb") as output:
        Path("loud.py").write_text(_LOUD)
        peaks: dict[int, float] = {}
        job = subprocess.Popen(["tfrun", "-w", "1", "loud.py", str(lines)], stdout=output, stderr=output)
        while job.poll() is None:
            # The last reading counts, because a process shows its parent's memory until its exec.
            peaks.update({each.pid: peak for each in descendants() if (peak := peak_mib(each.pid))})
            time.sleep(0.05)
        if job.returncode:
            raise BenchError(f"the job that prints {lines} lines failed:\n{tail('../output')}")
        return sum(peaks.values())


def status(samples: Samples, runs: int) -> None:
    with workspace():
        Path("empty.py").touch()
        run("tfrun", "--name", "finished-0", "-w", "2", "empty.py")
        record = Path(os.environ["TFRUN_HOME"], "jobs/finished-0")
        documents = {each.name: each.read_text() for each in record.glob("*.json")}
        homes = {f"{count} jobs": Path(f"../home-{count}").resolve() for count in _JOBS}
        for count, (name, home) in zip(_JOBS, homes.items(), strict=True):
            for job in (f"finished-{number}" for number in range(count)):
                (home / "jobs" / job).mkdir(parents=True)
                for document, text in documents.items():
                    (home / "jobs" / job / document).write_text(text.replace("finished-0", job))
            os.environ["TFRUN_HOME"] = str(home)
            time.sleep(0.1)
            samples.add(f"{name}, the first time", timed(["tfrun", "status"]))
            if (listed := run("tfrun", "status").count("Succeeded")) != count:
                raise BenchError(f"`tfrun status` listed {listed} finished jobs of {count}.")
        for _, name in in_turn((*homes, HELP), runs * _QUICK_REPEATS):
            os.environ["TFRUN_HOME"] = str(homes.get(name, "../home"))
            samples.add(name, timed(HELP.split() if name == HELP else ["tfrun", "status"]))
