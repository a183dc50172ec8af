"""The verb that runs a sweep, and following one."""

from __future__ import annotations

import contextlib
import math
import time
from typing import TYPE_CHECKING, Any

import click

from tfrun.cli.common import INTERRUPTED, TIMED_OUT, exit_code, print_json, print_result
from tfrun.cli.run import starting_options
from tfrun.cli.run_flags import RunCommand
from tfrun.core.errors import BadInput, NoSuchJob

if TYPE_CHECKING:
    from tfrun.client.sweeping import Trials

_POLL_S = (0.2, 5.0)


@click.command(cls=RunCommand, options_metavar="[OPTIONS]")
@click.option("--grid", multiple=True, metavar="K=A,B", help="Try each of these values for {K}.")
@click.option("--random", "ranges", multiple=True, metavar="K=LOW:HIGH[:log]", help="Draw {K} from this range.")
@click.option("--trials", type=click.IntRange(min=1), metavar="N", help="How many draws --random makes.")
@click.option("--parallel", type=click.IntRange(min=1), default=1, metavar="N", help="Trials at a time. Default: 1.")
@click.option("--best", default="", metavar="min|max:METRIC", help="Default: min:val_loss, or else min:loss.")
@starting_options
@click.argument("words", nargs=-1, type=click.Path(), metavar="SCRIPT [ARGS]...", expose_value=False)
@click.pass_context
def sweep(
    context: click.Context,
    /,
    grid: tuple[str, ...],
    ranges: tuple[str, ...],
    trials: int | None,
    parallel: int,
    best: str,
    **how: Any,
) -> int:
    """Run a job for each set of values, and say which did best.

    The same command again runs only the trials that have not succeeded. `status`, `wait`, `attach`, `fetch`,
    `cancel` and `delete` take the sweep's name.

    \b
    Examples:
      tfrun sweep --grid lr=0.1,0.01 --grid layers=2,4 train.py --lr {lr} --layers {layers}
      tfrun sweep --random lr=1e-4:1e-1:log --trials 20 --parallel 4 -b slurm train.py --lr {lr}
    """
    from tfrun.cli.watching import how_to_follow, interrupt_on_termination
    from tfrun.client import sweeping
    from tfrun.config.plan import kind_of, read_settings
    from tfrun.core.units import plural
    from tfrun.views.console import Console

    if how["detach"] and how["cancel_on_exit"]:
        raise BadInput("--cancel-on-exit would cancel a sweep started with --detach at once. Use one of them.")
    settings, as_json = read_settings(context.meta["pairs"], as_flags=True), how["as_json"]
    # That of a job file is meant for single jobs, and would have a finished sweep run again.
    if not any(name == "if_exists" for name, _ in context.meta["pairs"]):
        settings.pop("if_exists", None)
    space, turn = sweeping.Space(grid, ranges, trials), context.with_resource(contextlib.ExitStack())
    draft = sweeping.draft(settings, space, parallel, best, None if how["dry_run"] else turn)
    console, name, missing = Console(stdout_reserved=as_json), draft.trials.name, draft.missing
    console.warn(*dict.fromkeys(warning for request in missing for warning in request.warnings))
    what = f"{plural(len(missing), 'trial')} of {name}, {parallel} at a time, {missing[0].summary}" if missing else ""
    if how["dry_run"]:
        console.say(f"Would start {what}. Nothing was started.")
        listed = [{**each.preview, "params": each.plan.spec.trial and each.plan.spec.trial.params} for each in missing]
        print_json({"name": name, "trials": listed})
        return 0
    if kept := len(draft.trials.handles) - len(missing):
        advice = " To run this command's again, add --if-exists replace." * draft.skips_some
        console.say(f"{name} already has {plural(kept, 'trial')}.{advice}")
    # As with `run`, Ctrl-C leaves alone what an earlier command started.
    owned = draft.trials if how["cancel_on_exit"] else draft.started if kind_of(settings).is_local else None
    if missing:
        at_ctrl_c = f" Ctrl-C stops {'what this command starts' if owned else 'only the watching'}."
        console.say(f"Starting {what}.{'' if how['detach'] else at_ctrl_c}")
    if how["cancel_on_exit"]:
        interrupt_on_termination()
    try:
        draft.start(console.say)
        turn.close()
        if not how["detach"]:
            return follow(draft.trials, as_json, owned, started=True)
    except BaseException as error:
        then = f"which will go on. Give the command again, or: tfrun cancel {name}"
        if owned and (how["cancel_on_exit"] or isinstance(error, KeyboardInterrupt)):
            owned.request_cancel()
            then = "now cancelled."
        if 0 < (count := len(draft.started.handles)) < len(missing):
            console.say(f"Submitted only {count} of {plural(len(missing), 'trial')}, {then}")
        raise
    console.say(how_to_follow(name))
    print_result(as_json, draft.trials.status().to_dict(), "" if as_json else name)
    return 0


def follow(
    trials: Trials, as_json: bool, owned: Trials | None = None, started: bool = False, timeout_s: float | None = None
) -> int:
    """Stay until every trial has ended, and return the sweep's exit code. Ctrl-C cancels those that are `owned`."""
    from tfrun.cli.watching import say_still_running
    from tfrun.runtime.retry import Backoff
    from tfrun.views import sweeps
    from tfrun.views.console import Console, plain

    console, said, code = Console(stdout_reserved=as_json), dict[str, str](), TIMED_OUT
    found, deadline = trials.status(), time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    pauses, handles = Backoff(*_POLL_S), {handle.name: handle for handle in trials.handles}
    try:
        while True:
            for trial in (trial for trial in found.trials if said.get(trial.name, "Pending") != trial.state):
                said[trial.name] = trial.state
                console.say(sweeps.trial_line(trial))
                pauses.reset()
                # What is left of a trial may keep the next from its turn.
                with contextlib.suppress(NoSuchJob):
                    if trial.ended and handles[trial.name].wait().held_bytes and started:
                        handles[trial.name].bring_home()
            running = (trial for trial in found.trials if trial.state == "Running")
            console.show_live([plain(sweeps.trial_line(trial)) for trial in running] if console.can_redraw else [])
            if found.ended or time.monotonic() >= deadline:
                break
            time.sleep(min(pauses.next_pause_s(), max(deadline - time.monotonic(), 0)))
            found = trials.status(found.trials)
    except KeyboardInterrupt:
        code = INTERRUPTED
        if owned:
            owned.stop()
            found = trials.status()
    except NoSuchJob as error:
        console.show_live([])
        print_result(as_json, {"error": {"message": str(error)}}, "")
        console.say(f"Sweep {trials.name} was deleted.")
        return INTERRUPTED
    console.show_live([])
    if found.ended:
        console.say("")
        print_result(as_json, found.to_dict(), sweeps.sweep_report(found))
        return INTERRUPTED if code == INTERRUPTED else exit_code(found.state)
    say_still_running(console, trials.name)
    print_result(as_json, found.to_dict(), "")
    return code
