"""`tfrun.report`. This file is all of tfrun that a task needs for it, so it imports nothing of the rest."""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The agent's pipe. The hook sets it.
VARIABLE = "TFRUN_PROGRESS"
_INTERVAL_S = 0.25
# So many reports are sent however fast they come. Past that, the values are merged and sent at intervals.
_BURST = 200
# With these, a report is written to the pipe in one piece.
_MOST_METRICS, _LONGEST_NAME = 32, 60

# What has not been sent, as it was given: reading a GPU's tensor waits for the GPU.
_pending: "dict[str, Any]" = {}
_state: "dict[str, Any]" = {"due_at": 0.0, "burst": _BURST, "place": (None, None, None), "timer": None, "at_exit": None}


def report(step: "Any" = None, total_steps: "Any" = None, **metrics: "Any") -> None:
    """Say how training is going. Values are numbers, or tensors of one. It does nothing outside a job."""
    if VARIABLE in os.environ:
        note(step, total_steps, metrics, is_stepping=None, may_burst=True)


def note(
    step: "Any", total_steps: "Any", metrics: "dict[str, Any]", is_stepping: "bool | None", may_burst: bool
) -> None:
    """`is_stepping` says whether another step is due at once. None if that is not known."""
    now = time.monotonic()
    _pending.update(metrics)
    last_step, last_total, _ = _state["place"]
    _state["place"] = (
        last_step if step is None else step,
        last_total if total_steps is None else total_steps,
        is_stepping,
    )
    _state["has_news"] = True
    if now >= _state["due_at"] or (may_burst and _state["burst"]):
        _state["burst"] -= now < _state["due_at"]
        _state["due_at"] = now + _INTERVAL_S
        flush()
    elif _state["timer"] != os.getpid():
        _send_later()


def _send_later() -> None:
    import threading

    def send() -> None:
        _state["timer"] = None
        flush()

    _state["timer"] = os.getpid()
    if _state["at_exit"] != os.getpid():
        _state["at_exit"] = os.getpid()
        _flush_at_exit()
    timer = threading.Timer(2 * _INTERVAL_S, send)
    timer.daemon = True
    timer.start()


def _flush_at_exit() -> None:
    import atexit

    atexit.register(flush)
    # A child that multiprocessing has forked leaves by `os._exit`, and runs only that module's own finalizers.
    if "multiprocessing.util" in sys.modules:
        sys.modules["multiprocessing.util"].Finalize(None, flush, exitpriority=0)


def flush() -> None:
    import json

    if not _state.pop("has_news", False):
        return
    step, total_steps, is_stepping = _state["place"]
    given = {name: _pending.pop(name, None) for name in list(_pending)}
    values = {_short(name): _number(value) for name, value in list(given.items())[:_MOST_METRICS]}
    point = {"step": _whole(step), "total_steps": _whole(total_steps), "is_stepping": is_stepping, "time": time.time()}
    point["metrics"] = {name: value for name, value in values.items() if value is not None}
    line = json.dumps({"pid": os.getpid(), "event": "progress", "rank": os.environ.get("LOCAL_RANK", ""), **point})
    try:
        pipe = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, line.encode() + b"\n")
        finally:
            os.close(pipe)
    except (OSError, KeyError):
        pass  # Training must not depend on it.


def _short(name: str) -> str:
    """A checksum takes the place of a long name's middle, so that two names stay two."""
    if len(name) <= _LONGEST_NAME:
        return name
    from binascii import crc32

    end = f"~{crc32(name.encode(errors='backslashreplace')):08x}~{name[-20:]}"
    return name[: _LONGEST_NAME - len(end)] + end


def _number(value: "Any") -> "float | None":
    try:
        return None if isinstance(value, (str, bytes)) else float(value.detach() if hasattr(value, "detach") else value)
    except Exception:
        return None


def _whole(value: "Any") -> "int | None":
    number = _number(value)
    return int(number) if number is not None and abs(number) < 2**63 else None
