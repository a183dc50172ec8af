"""A progress bar for packing and sending, on a terminal only."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

_WORTH_A_BAR_BYTES = 2 * 2**20


@contextlib.contextmanager
def progress_bar(label: str, total_bytes: int | None) -> Iterator[Callable[[int], object]]:
    """Yield a function that takes the bytes just done. With no total, the bar shows only the count."""
    if not sys.stderr.isatty() or (total_bytes is not None and total_bytes < _WORTH_A_BAR_BYTES):
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

    columns = (TextColumn(label, markup=False), BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total_bytes)
        yield lambda count: bar.advance(task, count)


@contextlib.contextmanager
def activity(label: str) -> Iterator[None]:
    """A spinner and a clock, for work whose size is not known."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (TextColumn(label, markup=False), SpinnerColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.add_task(label, total=None)
        yield
