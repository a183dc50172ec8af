"""Starting a job from the command line and staying with it, through Ctrl-C and a closed terminal."""

from __future__ import annotations

import signal
from dataclasses import replace

from tfrun.cli.common import INTERRUPTED, TIMED_OUT, exit_code, print_json, print_result
from tfrun.client import starting
from tfrun.client.handle import Handle, may_have_outputs
from tfrun.config.plan import Plan
from tfrun.core.errors import BadInput, NoSuchJob
from tfrun.core.ledger import FAILED, SUCCEEDED
from tfrun.core.status import JobStatus
from tfrun.core.units import format_bytes
from tfrun.runtime.debug import suppress
from tfrun.views import report
from tfrun.views.console import BOLD, GREEN, RED, Console
from tfrun.views.live import LiveView, follow


def launch(plan: Plan, detach: bool, dry_run: bool, cancel_on_exit: bool, as_json: bool) -> int:
    if detach and cancel_on_exit:
        raise BadInput("--cancel-on-exit would cancel a job started with --detach at once. Use one of them.")
    console = Console(stdout_reserved=as_json)
    backend, request = starting.render(plan)
    console.warn(*request.warnings)
    if dry_run:
        console.say(f"Would start {plan.spec.name} {request.summary}. Nothing was started.")
        print_result(as_json or not request.text, request.preview, "" if as_json else request.text.rstrip())
        return 0
    if cancel_on_exit:
        interrupt_on_termination()
    job, is_new = starting.start(backend, request, console.say)
    plan.restored_dir = None if is_new else plan.restored_dir
    opening = starting.opening_line(job, request, is_new)
    if detach:
        console.say(f"{opening}\n{how_to_follow(job.name)}")
        if as_json:
            print_json(job.status().to_dict())
        else:
            print(job.name)
        return 0
    owns_job = cancel_on_exit or (plan.kind.is_local and is_new)
    opening += " Ctrl-C stops the job." if owns_job else " Ctrl-C stops only the watching."
    try:
        return watch(job, as_json, opening=opening, owns_job=owns_job, tied=cancel_on_exit, started=is_new)
    except BaseException:
        if cancel_on_exit:
            job.cancel(wait=False)
        raise


def interrupt_on_termination() -> None:
    """Have SIGTERM and a closed terminal do as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def watch(
    job: Handle,
    as_json: bool,
    opening: str = "",
    owns_job: bool = False,
    quietly: bool = False,
    tied: bool = False,
    started: bool = False,
    is_interruptible: bool = True,
    timeout_s: float | None = None,
) -> int:
    """Stay until the job ends, and return the exit code of `run`.

    A `tied` job does not outlive the watching. The held outputs of one that this command `started` are brought home.
    Unless it `is_interruptible`, Ctrl-C is left to the caller.
    """
    console = Console(stdout_reserved=as_json)
    view, unfinished = LiveView(console), TIMED_OUT
    try:
        if opening:
            console.say(opening, BOLD)
        if owns_job:
            status = _follow_cancelling_on_interrupt(job, console, view)
        else:
            status = job.open().wait(timeout_s) if quietly else follow(job, console, view)
    except KeyboardInterrupt:
        if not is_interruptible:
            raise
        status, unfinished = job.cancel() if owns_job else job.status(), INTERRUPTED
    except BrokenPipeError:
        # As after `| head`. Like a closed terminal, that is no reason to lose a training run.
        status = job.cancel() if tied else job.status()
        if not status.ended:
            say_still_running(console, job.name)
            return 128 + signal.SIGPIPE
    except NoSuchJob as error:
        console.say(f"Job {job.name} was deleted.")
        if as_json:
            print_json({"error": {"message": str(error)}})
        return INTERRUPTED
    if started and status.held_bytes and job.bring_home():
        console.say(f"Brought its {format_bytes(status.held_bytes)} of outputs to this machine.")
        status = replace(status, held_bytes=None)
    if not status.ended:
        say_still_running(console, job.name)
    elif not (quietly and status.state == SUCCEEDED):
        headline, _, rest = report.outcome(as_shown(status), view.folded).partition("\n")
        console.say(f"\n{headline}", {SUCCEEDED: GREEN, FAILED: RED}.get(status.state, BOLD))
        console.say(rest)
    if as_json:
        print_json(status.to_dict())
    return exit_code(status.state) if status.ended else unfinished


def as_shown(status: JobStatus) -> JobStatus:
    """The status, with no `outputs` if they are known to be empty, so that `fetch` is not offered."""
    return status if status.outputs is None or may_have_outputs(status) else replace(status, outputs=None)


def say_still_running(console: Console, name: str) -> None:
    console.say(f"\nStopped watching. {name} goes on.\n{how_to_follow(name)}")


def how_to_follow(name: str) -> str:
    return f"Follow it:  tfrun attach {name}\nStop it:    tfrun cancel {name}"


def _follow_cancelling_on_interrupt(job: Handle, console: Console, view: LiveView) -> JobStatus:
    """Follow the job to its end. Ctrl-C cancels it, and the output goes on, since a script prints as it stops."""
    interrupts = 0

    def interrupted(*_: object) -> None:
        nonlocal interrupts
        interrupts += 1
        if interrupts > 2:
            raise SystemExit(INTERRUPTED)
        # The terminal may be gone, or the interrupt may have come in the middle of a write.
        with suppress(OSError, RuntimeError):
            console.say(
                f"\nStopping {job.name}. Ctrl-C again kills it at once." if interrupts == 1 else "\nKilling it."
            )
        job.cancel(wait=False, at_once=interrupts > 1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) is signal.default_int_handler:
            signal.signal(number, interrupted)
    try:
        return follow(job, console, view)
    except BrokenPipeError:
        if not interrupts:
            raise
        # The same Ctrl-C ended the rest of the pipeline, such as `| tee`.
        return job.wait()
