"""`tfrun tensorboard`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tfrun.cli.common import INTERRUPTED, find_job, job_arguments, output_option, print_result, where_options

if TYPE_CHECKING:
    from tfrun.client.handle import Handle


@click.command()
@job_arguments("[JOB_OR_STORE]...")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any free one.")
@click.option("--in-job", is_flag=True, help="Tunnel to the one that the job's --tensorboard started.")
@where_options
@output_option
def tensorboard(names: tuple[str, ...], port: int, in_job: bool, as_json: bool) -> int:
    """Open TensorBoard on jobs or stores, during a run or after it.

    \b
    Examples:
      tfrun tensorboard                         the project's latest job
      tfrun tensorboard train-k3x9 train-7fq2   two jobs side by side
      tfrun tensorboard s3://bucket/runs        every job in a store
    """
    import signal
    import time

    from tfrun.client.tensorboard import open_tensorboard
    from tfrun.core.errors import BackendError
    from tfrun.views.console import Console

    targets = [_target(name) for name in dict.fromkeys(names)] or [find_job(None)]
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with open_tensorboard(targets, port, in_job, Console().warn) as board:
            print_result(as_json, {"url": board.url}, f"TensorBoard is at {board.url}  Ctrl-C stops it, and no job.")
            while board.running:
                time.sleep(0.5)
    except KeyboardInterrupt:
        return INTERRUPTED
    if not board.in_job:
        raise BackendError("TensorBoard has stopped by itself. Run this again.")
    Console().say("The job's TensorBoard has ended. One that is installed on this machine can show its outputs.")
    return 0


def _target(name: str) -> Handle | str:
    """The job, folder or URL that a word names. A job wins over the folder that `fetch` made, which is `./NAME`."""
    import os

    from tfrun.core.errors import NoSuchJob

    if "/" in name or name in (os.curdir, os.pardir):
        return name
    try:
        return find_job(name)
    except NoSuchJob:
        if os.path.isdir(name):
            return name
        raise
