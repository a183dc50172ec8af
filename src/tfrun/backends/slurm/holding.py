"""Running a job in a held allocation, which is asked for if there is none."""

from __future__ import annotations

from collections.abc import Callable

from tfrun.backends.remote import drafting
from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.layout import TAKEN_FILE
from tfrun.backends.remote.link import Link
from tfrun.backends.slurm import commands
from tfrun.backends.slurm.host.layout import BATCH_SCRIPT, VARIABLES_FILE
from tfrun.runtime.retry import Backoff

# The last job's supervisor may still be leaving.
_HANDOVER_S = 3.0


def take(link: Link, hold_dir: str, run_dir: str, holder_script: str, sbatch: Callable[[str], None]) -> bool:
    """Run the job in the held allocation, submitting one if there is none. Return False if that is busy or ending.

    `sbatch` submits the batch script in a folder. Raises StoreError.
    """
    hold, run_id = link.store(hold_dir), run_dir.rpartition("/")[2].encode()
    link.store(run_dir).write(VARIABLES_FILE, commands.ask(link, "env", "-0").encode())
    for _ in Backoff(0.02, 0.5, growth=2, timeout_s=_HANDOVER_S):
        active = [job for job in commands.jobs_in(link, hold_dir) if not job.has_ended]
        # An allocation outlives its release, which removes the script, by a few seconds.
        if not active or BATCH_SCRIPT not in (link.call("names", hold_dir) or ()):
            hold.write(TAKEN_FILE, run_id)
            hold.write(layout.START_SCRIPT, drafting.start_script().encode())
            hold.write(BATCH_SCRIPT, holder_script.encode())
            sbatch(hold_dir)
            return True
        if not active[-1].is_ending and hold.claim(TAKEN_FILE, run_id) == run_id:
            return True
    return False
