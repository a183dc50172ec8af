"""Slurm's refusals and reasons, in plain words and with our own flags."""

from __future__ import annotations

import re
import time

from tfrun.backends.slurm.commands import SqueueJob, last_line
from tfrun.config.plan import Plan
from tfrun.core.errors import BackendError, BadInput, TfrunError
from tfrun.core.units import format_duration

_SIZE = "--workers, --cpus, --memory and --gpus"
_REFUSALS = (
    (r"unrecognized option|invalid option|requires an argument|is ambiguous", "--sbatch", "See `man sbatch`."),
    (r"invalid account|account.* (required|must)", "--account", "`sacctmgr show assoc user=$USER` lists yours."),
    (r"partition name|no partition|this partition|invalid partition", "--queue", "`sinfo` lists the partitions."),
    (r"time limit|MaxWall", "--time", "Ask for less. The job goes on in a new allocation when one ends."),
    (r"MaxSubmit|job submit limit(?!,)", "--queue", "Wait for some of your jobs to end, or use another queue."),
    (r"memory", "--memory", "Ask for less, or use another --queue."),
    (r"gres|gpu", "--gpus", "Ask for fewer, or use a --queue that has GPUs."),
    (r"processors|cpu count|MaxCpu", "--cpus and --workers", "Ask for fewer, or use another --queue."),
    (r"node count|node configuration", _SIZE, "`sinfo -o '%P %D %c %m %G'` shows what each queue's nodes have."),
)
_PACKING = " Each task with GPUs gets a node of its own. To put several on one: --sbatch=--ntasks-per-node=N"
_REASONS = (
    (r"Priority", "other jobs are ahead of it"),
    (r"Resources", "it is next, and waits for nodes to be free"),
    (r"Dependency$", "it waits for another Slurm job to end"),
    (r"DependencyNever", "it waits for a Slurm job that has ended otherwise than it asked, and will never start"),
    (r"BeginTime", "it may not start yet, as after a requeue"),
    (r"JobHeld|launch.failed", "it is held, until `scontrol release`"),
    (r"PartitionTimeLimit|.*MaxWall", "its --time is more than is allowed, so it will never start"),
    (r"Partition(NodeLimit|Config)|BadConstraints|.*PerJob", "it asks for more than is allowed, so it may never start"),
    (r"Partition(Down|Inactive)", "its --queue is closed"),
    (r"InvalidAccount|AccountNotAllowed", "its --account may not use this queue"),
    (r".*maintenance|Reservation", "its --time would run into a reservation, so a shorter one may start sooner"),
    (r"ReqNodeNotAvail|Nodes.required|NodeDown", "nodes that it needs are down or reserved"),
    (r".*(Grp|Max|Limit)", "you or your account are at a limit, until other jobs end"),
    (r"None", "the scheduler has not looked at it yet"),
)


def refusal(plan: Plan, said: str) -> TfrunError:
    lines = [last_line(line) for line in said.strip().splitlines() if not line.startswith("Try ")]
    words = "; ".join(lines[-3:]).replace("Batch job submission failed: ", "").rstrip(".") or "it gave no reason"
    if re.search(r"unable to contact|timed out|configuration source", words, re.IGNORECASE):
        return BackendError(f"Slurm does not answer ({words})", "Try again later.")
    for pattern, flags, fix in _REFUSALS:
        if re.search(pattern, words, re.IGNORECASE):
            has_gpus = flags == _SIZE and sum(bool(role.gpus) for role in plan.spec.tasks.values()) > 1
            also = " (or --sbatch)" * bool(plan.options.sbatch and flags != "--sbatch")
            return BadInput(f"{flags}{also}: Slurm refused the job: {words}. {fix}{_PACKING * has_gpus}")
    flag = "--sbatch: " * bool(plan.options.sbatch)
    return BadInput(f"{flag}Slurm refused the job: {words}. --dry-run prints its batch script.")


def waiting(job: SqueueJob) -> str:
    if job.state == "SUSPENDED":
        return f"Slurm job {job.id} is suspended for another"
    words = next((f"{words} " for pattern, words in _REASONS if re.match(pattern, job.reason)), "")
    wait_s = int(job.start) - time.time() if job.start.isdigit() else 0
    at = time.strftime("%H:%M" if wait_s < 43200 else "%a %d %b %H:%M", time.localtime(time.time() + wait_s))
    start = f"expected to start at {at}, in {format_duration(wait_s)}" if wait_s > 0 else "no start is estimated yet"
    return f"Slurm job {job.id} is queued: {words}({job.reason}); {start}"
