"""Tells the agent of an uncaught exception, of TensorFlow's import, and where each thread is when the agent asks.

Python imports this file because the agent puts its folder on PYTHONPATH. It undoes that, and loads the
sitecustomize that it stood in front of, so the script finds its process as it would without tfrun.
It may be loaded by any Python 3 that a task's command starts.
"""

import os
import sys
import time

_MOST_CHARS = 16000
_MOST_FRAMES = 100
# It can matter that these come before TensorFlow: they bring native libraries like its own, or patch Python.
_LOADED_FIRST = ("torch", "jax", "gevent", "eventlet")


def _shortened(text: str) -> str:
    half = _MOST_CHARS // 2
    return text if len(text) <= _MOST_CHARS else text[:half] + "\n[...]\n" + text[-half:]


def _report(path: str, error: BaseException, raised_at: float) -> None:
    import traceback

    report = {
        "at": raised_at,
        "type": type(error).__name__,
        "text": _shortened(str(error).strip()),
        "traceback": _shortened("".join(traceback.format_exception(type(error), error, error.__traceback__))),
    }
    _send(path, report)


def _send(path: str, report: "dict[str, object]") -> None:
    import json

    # Opening without blocking fails at once if the agent has gone.
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    with open(fd, "w") as pipe:
        pipe.write(json.dumps({"pid": os.getpid(), **report}) + "\n")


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


def _watch_for_tensorflow(path: str) -> None:
    """Report the recipe of runtime/warm.py, or none if the script has done what a warm parent cannot repeat."""
    variables, folders, finders, importer = dict(os.environ), list(sys.path), list(sys.meta_path), __import__

    def recipe() -> "dict[str, object] | None":
        # The finders of six and setuptools only give old names to modules of their own.
        new_finders = [type(finder).__name__ for finder in sys.meta_path if finder not in (*finders, Watcher)]
        is_hooked = __import__ is not importer or set(new_finders) - {"_SixMetaPathImporter", "VendorImporter"}
        if is_hooked or set(folders) - set(sys.path) or any(name in sys.modules for name in _LOADED_FIRST):
            return None
        changed = [name for name in {*variables, *os.environ} if variables.get(name) != os.environ.get(name)]
        return {
            "variables": {name: os.environ.get(name) for name in changed},
            "folders": [os.path.abspath(folder) for folder in sys.path if folder not in folders],
        }

    class Watcher:
        @staticmethod
        def find_spec(name: str, *_: object, **__: object) -> None:
            if name == "tensorflow":
                try:  # noqa: SIM105
                    _send(path, {"recipe": recipe()})
                except Exception:
                    pass  # Restarts are then cold.

    sys.meta_path.insert(0, Watcher)


def _become_warm_parent(settings: str) -> str:
    """Return only in a forked process, with the path for its reports."""
    try:
        import json

        payload = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        source = os.path.join(payload, "warm_parent.py")
        with open(source, "rb") as file:
            names = {"__file__": source, "__name__": "tfrun_warm_parent"}
            exec(compile(file.read(), source, "exec"), names)
        names["serve"](json.loads(settings))  # type: ignore[operator]
        return os.environ.pop("TFRUN_REPORT")
    except BaseException:
        # Python would only print the error, and go on to run the script.
        os._exit(1)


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
    if "TFRUN_WARM" in os.environ:
        _report_path = _become_warm_parent(os.environ.pop("TFRUN_WARM"))
    elif _report_path:
        _watch_for_tensorflow(_report_path)
    if _report_path:
        _install_hook(_report_path)
        try:  # noqa: SIM105 - contextlib is not loaded yet
            _serve_stacks(_report_path + ".stacks")
        except (OSError, RuntimeError):
            pass  # `stacks` then says that it cannot see this task.
