"""Submitting, following and retrying. No signal handler is set, so any thread can call it."""

from __future__ import annotations

import contextlib
import shutil
from collections import deque

from tfrun.backends import home
from tfrun.client import starting
from tfrun.client.handle import Handle
from tfrun.compat.tf_yarn.arguments import Arguments
from tfrun.compat.tf_yarn.planning import plan_run
from tfrun.compat.tf_yarn.timings import Timings
from tfrun.core.errors import BackendError, NoSuchJob, TfrunError
from tfrun.core.ledger import FAILED, SUCCEEDED
from tfrun.core.log import Entry
from tfrun.core.status import JobStatus
from tfrun.payload.experiments import tracking
from tfrun.payload.experiments.names import Metrics, RunFailed
from tfrun.runtime.debug import suppress
from tfrun.views import report
from tfrun.views.console import Console
from tfrun.views.live import LiveView, follow

_LINES_TRACKED = 10_000


class _View(LiveView):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self.timings = Timings()

    def show(self, entry: Entry) -> None:
        self.timings.note(entry)
        super().show(entry)


def run(arguments: Arguments) -> Metrics:
    """Block until a submission has succeeded. Raises RunFailed, BadInput, or BackendError."""
    console, n_try = Console(), 0
    while True:
        is_last = n_try == arguments.nb_retries
        try:
            job = _submit(arguments, n_try, console)
        except BackendError as error:
            if is_last:
                raise
            console.warn(str(error))
        else:
            status, metrics, outcome = _follow_to_end(job, n_try, console)
            if status.state == SUCCEEDED:
                console.say(outcome)
                return metrics
            # Whoever killed the job does not want it back.
            if is_last or status.state != FAILED:
                failure = RunFailed(outcome)
                failure.status = status
                raise failure
            console.say(outcome)
        n_try += 1
        console.say(f"Submitting it again: retry {n_try} of {arguments.nb_retries}.")


def _submit(arguments: Arguments, n_try: int, console: Console) -> Handle:
    folder = home.new_dir(home.WORKSPACES)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        backend, request = starting.render(plan_run(arguments, folder, n_try))
        if n_try == 0:
            console.warn(*request.warnings)
        console.say(f"Starting {request.plan.spec.name} {request.summary}.")
        job, _ = starting.start(backend, request, console.say)
        if request.plan.restored_dir:
            cleanup.pop_all()  # The tasks run in it, and it goes with the job.
        return job


def _follow_to_end(job: Handle, n_try: int, console: Console) -> tuple[JobStatus, Metrics, str]:
    view = _View(console)
    try:
        status = follow(job, console, view)
    except NoSuchJob as error:
        raise RunFailed(f"Job {job.name} was deleted while it ran.") from error
    except BaseException:
        # Nobody would be left to take the result.
        with suppress(TfrunError):
            job.cancel()
        raise
    metrics = view.timings.metrics(status)
    if tracking.use_mlflow():
        _track(job, metrics, view.timings.tensorboard_url, n_try)
    return status, metrics, report.outcome(status, view.folded)


def _track(job: Handle, metrics: Metrics, tensorboard_url: str | None, n_try: int) -> None:
    durations = {"total_training_duration": metrics[0], "total_eval_duration": metrics[1]}
    for name in ("container_duration", "train_eval_time_per_node"):
        durations.update({f"{name}_{key.type}_{key.id}": span for key, span in getattr(metrics, name).items()})
    tracking.log_metrics({f"{name}_{n_try}": span.total_seconds() for name, span in durations.items() if span})
    tags = {"tfrun_job": job.name, "tensorboard_url": tensorboard_url}
    tracking.set_tags({f"{name}_{n_try}": value for name, value in tags.items() if value})
    with suppress(TfrunError):
        tracking.save_text_to_mlflow("\n".join(map(str, deque(job.logs(), _LINES_TRACKED))), f"logs_{n_try}.txt")
