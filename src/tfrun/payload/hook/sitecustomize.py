"""Tells the agent of an uncaught exception when it is raised, which can be seconds before the process exits.

Python imports this file because the agent puts its folder on PYTHONPATH. It undoes that, and loads the
sitecustomize that it stood in front of, so the script finds its process as it would without tfrun.
It may be loaded by any Python 3 that a task's command starts.
"""

import os
import sys
import time

_MOST_CHARS = 16000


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
