"""Tells the agent of an uncaught exception when it is raised, and where each thread is when the agent asks.

Python imports this file because the agent puts its folder on PYTHONPATH. It undoes that, and loads the
sitecustomize that it stood in front of, so the script finds its process as it would without tfrun.
It may be loaded by any Python 3 that a task's command starts.
"""

import os
import sys
import time

_MOST_CHARS = 16000
_MOST_FRAMES = 100


def _shortened(text: str) -> str:
    half = _MOST_CHARS // 2
    return text if len(text) <= _MOST_CHARS else text[:half] + "\n[...]\n" + text[-half:]


def _report(path: str, error: BaseException, raised_at: float) -> None:
    import json
    import traceback

    report = {
        "pid": os.getpid(),
        "at": raised_at,
        "type": type(error).__name__,
        "text": _shortened(str(error).strip()),
        "traceback": _shortened("".join(traceback.format_exception(type(error), error, error.__traceback__))),
    }
    # Opening without blocking fails at once if the agent has gone.
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    with open(fd, "w") as pipe:
        pipe.write(json.dumps(report) + "\n")


def _install_hook(path: str) -> None:
    original = sys.excepthook

    def hook(kind: type, error: BaseException, trace: object) -> None:
        try:
            # Ctrl-C ends the process by its signal, and is judged as one.
            if not isinstance(error, KeyboardInterrupt):
                _report(path, error, time.time())
        except Exception:
            pass  # The agent then reads the traceback from stderr.
        original(kind, error, trace)  # type: ignore[arg-type]

    sys.excepthook = hook


def _stacks_text(main_thread: int, own_thread: int) -> str:
    """In faulthandler's form. It imports nothing, since the script may be stuck in an import."""
    named = getattr(sys.modules.get("threading"), "_active", {})
    lines = []
    for number, top in sorted(sys._current_frames().items(), key=lambda item: item[0] == main_thread):
        if number != own_thread:
            lines.append(f"Thread {number:#x} [{getattr(named.get(number), 'name', '')}] (most recent call first):")
            frame, last = top, len(lines) + _MOST_FRAMES
            while frame and len(lines) < last:
                lines.append(
                    f'  File "{frame.f_code.co_filename}", line {frame.f_lineno or 0} in {frame.f_code.co_name}'
                )
                frame = frame.f_back  # type: ignore[assignment]
    return "\n".join(lines) + "\n"


def _serve_stacks(folder: str) -> None:
    """For runtime/stack_reader.py. A forked process that takes a task's place must call this again."""
    import _signal  # type: ignore[import-not-found]
    import _thread
    import faulthandler

    stem, main_thread = os.path.join(folder, str(os.getpid())), _thread.get_ident()
    started = _thread.allocate_lock()

    def _answer_for_stacks() -> None:
        started.release()
        try:
            while True:
                # Read to its end: while the agent has it open, opening it again would pass for another question.
                with open(stem + ".ask", "rb", buffering=0) as question:
                    question.read()
                with open(stem + ".txt", "ab", buffering=0) as file:
                    file.write(_stacks_text(main_thread, _thread.get_ident()).encode(errors="replace"))
        except Exception:
            pass  # The agent then falls back on the signal.

    # A process that has lost the handler ignores SIGURG, where most signals would end it.
    faulthandler.register(_signal.SIGURG, os.open(stem + ".txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    os.mkfifo(stem + ".ask", 0o600)
    # The thread inherits this mask, so that it takes no signal that should wake the script.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))
    try:
        started.acquire()
        _thread.start_new_thread(_answer_for_stacks, ())
        started.acquire()
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _step_aside() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    rest = [folder for folder in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if folder != here]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


_report_path = os.environ.pop("TFRUN_REPORT", "")
try:
    _step_aside()
finally:
    if _report_path:
        _install_hook(_report_path)
        try:  # noqa: SIM105 - contextlib is not loaded yet
            _serve_stacks(_report_path + ".stacks")
        except (OSError, RuntimeError):
            pass  # `stacks` then says that it cannot see this task.
