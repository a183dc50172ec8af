"""The supervisor's Platform in one allocation, which ends at its time limit, by preemption, or with a lost node."""

from __future__ import annotations

import math
import os
import time
from pathlib import Path

from tfrun.backends.remote.host import layout, placement
from tfrun.backends.remote.host.hosts import Host, Hosts
from tfrun.backends.slurm.host import nodes
from tfrun.backends.slurm.host.allocation_history import FAILURES_TO_EXCLUDE, AllocationHistory, current, has_saved
from tfrun.backends.slurm.host.layout import HEARTBEAT_FILE
from tfrun.core import causes
from tfrun.core.units import format_duration, name_some
from tfrun.runtime import processes
from tfrun.runtime.debug import suppress
from tfrun.runtime.supervisor.supervisor import Supervisor

# The time for tasks to save is a quarter of the allocation, up to this, or else their `--grace`.
_LONGEST_SAVE_S = 120.0
# For the outputs and the record, after that.
_WIND_UP_S = 10.0
_MOST_FRUITLESS = 2
_HEARTBEAT_S = 5.0
_RETRY_S = 10.0
_LOOK_S = 0.1
_NODES_FAULTS = (causes.CRASH, causes.LOST, causes.HANG)


class Allocation(Hosts):
    def __init__(self, job: layout.RemoteDocument, hosts: list[Host], step_pid: int) -> None:
        super().__init__(job, hosts)
        self._step_pid, self._history = step_pid, AllocationHistory.read()
        self._save_s = 0.0
        self._is_at_limit = self._is_requeued = self._is_cancelled = self._has_left = False

    def attach(self, supervisor: Supervisor) -> None:
        super().attach(supervisor)
        history = self._history
        if history.allocation != current():
            if history.allocation:
                names = name_some([host.name for host in self.hosts])
                supervisor.say(f"Going on as Slurm job {os.environ['SLURM_JOB_ID']}, on {names}.")
            for task in supervisor.slots:
                supervisor.agent_gone(task, "its allocation ended")
            history.allocation, history.began_at = current(), time.time()
            history.save()
        elif history.successor:
            self._leave("its allocation is ending")
        self._beat()
        supervisor.loop.every(_HEARTBEAT_S, self._beat)
        self._watch_time_limit()

    def variables(self, task: str, room: placement.Room) -> dict[str, str]:
        """As if `srun` had started each process, and each task were a node. Scripts read their rank from these."""
        job = self.supervisor.job
        tasks = [name for name, role in job.tasks.items() if role.name not in job.policy.bystanders]
        role, node = job.tasks[task], tasks.index(task) if task in tasks else 0
        procs = 1 if role.own_launcher else role.procs
        cpus = role.cpus or _cpus_asked_for(room)
        own = {
            "PROCID": node * procs,
            "LOCALID": 0,
            "NODEID": node,
            "NTASKS_PER_NODE": procs,
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(tasks) * procs),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(tasks)),
            **({"CPUS_PER_TASK": role.threads(cpus)} if cpus else {}),
        }
        return {**super().variables(task, room), **{f"SLURM_{name}": str(value) for name, value in own.items()}}

    def tick(self) -> None:
        super().tick()
        self._count_failures()
        if self.notice or processes.find(self._step_pid) or self.supervisor.ledger.verdict:
            return
        if any(host.report for host in self.hosts):
            self._leave("its step was ended")
        else:
            said = Path(layout.OWN_LOG).read_text(errors="replace").strip().splitlines()[-3:]
            self.supervisor.give_up(causes.START_FAILED, f"tfrun could not start on its nodes: {' '.join(said)}")

    def has_no_room(self, task: str, reason: str) -> None:
        stopped = [host.name for host in self.hosts if host.report and host.report["left"]]
        if lost := [host.name for host in self.hosts if self.is_lost(host) and host.name not in stopped]:
            self._history.failures.update(dict.fromkeys(lost, FAILURES_TO_EXCLUDE))
            self._leave(f"{name_some(lost)} was lost, and the other nodes have no room for its tasks")
        elif stopped:
            self._leave(f"its step on {name_some(stopped)} was told to stop")
        else:
            super().has_no_room(task, reason)

    def on_host_stopping(self, host: Host) -> None:
        # A preemption with a grace time signals only the step.
        with suppress(OSError):
            if not self.notice and nodes.job_state().is_preempted:
                self._leave("Slurm preempted it")

    def told_to_stop(self) -> None:
        """Handle SIGTERM: ask Slurm why, then resubmit or cancel. Blocks, so that no task's exit is judged first."""
        try:
            found = nodes.job_state()
        except OSError:
            self._leave("Slurm ended its allocation")
            return
        self._is_requeued = found.restarts > int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if found.is_preempted or self._is_requeued or found.left_s == 0 or found.state == "NODE_FAIL":
            self._leave("Slurm preempted it" if found.is_preempted else "Slurm ended its allocation")
        elif not (self.supervisor.ledger.verdict or self._is_cancelled):
            # Slurm signals this process, and so does its keeper.
            self._is_cancelled = True
            self.supervisor.say("It was cancelled with scancel.")
            self.supervisor.cancel()

    def close(self) -> None:
        self._has_left = True
        super().close()
        if self.supervisor.ledger.verdict and self._history.successor:
            with suppress(OSError):
                nodes.slurm("scancel", self._history.successor)

    def _beat(self) -> None:
        with suppress(OSError):
            Path(HEARTBEAT_FILE).touch()

    def _watch_time_limit(self) -> None:
        """Leave the allocation shortly before its time limit. Slurm is asked again then, in case it was extended."""
        found: list[nodes.JobState] = []

        def decide(error: Exception | None) -> None:
            wait_s = _RETRY_S
            if not error:
                whole_s = found[0].left_s + time.time() - self._history.began_at
                save_s = max(min(whole_s / 4, _LONGEST_SAVE_S), self.supervisor.job.policy.grace_s)
                self._save_s = min(save_s, whole_s / 2)
                wait_s = found[0].left_s - self._save_s - _WIND_UP_S
            if wait_s <= 1 and not self.notice:
                self._is_at_limit = True
                self._leave("its allocation's --time is nearly up")
            elif 1 < wait_s < math.inf:
                self.supervisor.loop.later(wait_s, self._watch_time_limit)

        self.supervisor.loop.in_thread(lambda: found.append(nodes.job_state()), decide)

    def _count_failures(self) -> None:
        history = self._history
        for restart in self.supervisor.ledger.history:
            cause = restart.cause
            if restart.attempt > history.counted_attempt:
                history.counted_attempt = restart.attempt
                if cause.kind in _NODES_FAULTS and not cause.peer_lost and cause.task in self.last_host:
                    node = self.hosts[self.last_host[cause.task or ""]].name
                    history.failures[node] = history.failures.get(node, 0) + 1
                history.save()

    def _leave(self, reason: str) -> None:
        """Stop the tasks, and go on in another allocation. That is asked for first, since SIGKILL may come soon."""
        if self.notice or self.supervisor.ledger.verdict:
            return
        self._count_failures()
        history, grace_s = self._history, self._save_s or self.supervisor.job.policy.grace_s
        self.give_notice({"reason": reason, "grace_s": grace_s})
        left_out = []
        if not (self._is_requeued or history.successor):
            takes_turns = bool(self.supervisor.job.trial)
            left_out = history.submit_next(
                self.job["excluded"], takes_turns, self.job["tmpdir"], self.job["overriding"]
            )
        without = f", without {name_some(left_out)}" if left_out else ""
        self.supervisor.say(
            f"The job goes back to the queue{without}, because {reason}. Tasks have {format_duration(grace_s)} to save."
        )
        self._await_tasks()

    def _await_tasks(self) -> None:
        supervisor, history = self.supervisor, self._history
        if supervisor.ledger.verdict or self._has_left:
            return
        if supervisor.ledger.incident or any(slot.taken for slot in supervisor.slots.values()):
            supervisor.loop.later(_LOOK_S, self._await_tasks)
            return
        if self._is_at_limit:
            history.fruitless = 0 if self._has_saved() else history.fruitless + 1
            history.save()
        if history.fruitless >= _MOST_FRUITLESS:
            supervisor.give_up(
                causes.TIMEOUT,
                f"it saved nothing in {_MOST_FRUITLESS} allocations in a row. "
                "Have the script save checkpoints in $TFRUN_OUTPUT_DIR and go on from them, or give it more --time",
            )
            return
        try:
            if not (self._is_requeued or history.successor):
                # Some sites take no submission from a compute node.
                nodes.slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
            supervisor.loop.later(_LOOK_S, self._stop_unless_decided)
        except OSError as error:
            supervisor.give_up(causes.LOST, f"its allocation ended, and Slurm would not give it another: {error}")

    def _stop_unless_decided(self) -> None:
        if not self.supervisor.ledger.verdict:
            self.supervisor.loop.stop()

    def _has_saved(self) -> bool:
        """In its outputs, in a linked input, or at a path that its arguments or variables name."""
        if self.job["shared_outputs"] is None:
            return True  # They are in S3, whose listing has no times.
        words = [word for role in self.supervisor.job.roles for word in (*role.program.args, *role.env.values())]
        paths = filter(os.path.isabs, (os.path.expanduser(word.rpartition("=")[2]) for word in words))
        inputs = self.job["workspace"]["inputs"].values() if self.job["workspace"] else ()
        linked = filter(os.path.isabs, (each.get("path", "") for each in inputs))
        return has_saved([self.job["shared_outputs"], *paths, *linked], self._history.began_at)


def _cpus_asked_for(room: placement.Room) -> int:
    """A task's share of the batch script's --cpus-per-task, or 0 if it has none."""
    cpus = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
    if cpus and room.slots == math.inf:
        # With GPUs, Slurm's tasks are not the job's: all that a node has are shared out.
        return max(cpus * int(os.environ.get("SLURM_NTASKS_PER_NODE", 1)) // max(room.load, 1), 1)
    return cpus
