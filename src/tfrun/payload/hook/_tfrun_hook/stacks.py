"""Writes every thread's stack when the agent asks."""

import os
import sys

_MOST_FRAMES = 100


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


class _MainThreadWatch:
    """Tells one long native call from a loop that is always found at the same line.

    Python runs a pending call only between the main thread's instructions. This one is C's, so the script sees nothing.
    """

    def __init__(self) -> None:
        self._marks = [False, False]

    def has_stood_still(self) -> bool:
        """Since the last call. It imports nothing: PyTorch has loaded ctypes."""
        ctypes = sys.modules.get("ctypes")
        if self._marks[0] or not hasattr(ctypes, "pythonapi"):
            return self._marks[0]
        self._marks[:] = [True, False]
        if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyList_Reverse, ctypes.py_object(self._marks)):  # type: ignore[union-attr]
            self._marks[0] = False
        return False


def install(folder: str, watches_main_thread: bool = False) -> None:
    """For runtime/agent/stack_reader.py. A forked process that takes a task's place must call this again."""
    import _signal  # type: ignore[import-not-found]
    import _thread
    import faulthandler

    stem, main_thread = os.path.join(folder, str(os.getpid())), _thread.get_ident()
    started, watch = _thread.allocate_lock(), _MainThreadWatch()

    def _answer_for_stacks() -> None:
        started.release()
        try:
            while True:
                # Read to its end: while the agent has it open, opening it again would pass for another question.
                with open(stem + ".ask", "rb", buffering=0) as question:
                    question.read()
                text = _stacks_text(main_thread, _thread.get_ident())
                if watches_main_thread and watch.has_stood_still():
                    text += "The main thread has run no Python since the last question.\n"
                with open(stem + ".txt", "ab", buffering=0) as file:
                    file.write(text.encode(errors="replace"))
        except Exception:
            pass  # The agent then falls back on the signal.

    # A process that has lost the handler ignores SIGURG, where most signals would end it.
    faulthandler.register(_signal.SIGURG, os.open(stem + ".txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    # A launcher that became this script has made it.
    if not os.path.exists(stem + ".ask"):
        os.mkfifo(stem + ".ask", 0o600)
    # The thread inherits this mask, so that it takes no signal that should wake the script.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))
    try:
        started.acquire()
        _thread.start_new_thread(_answer_for_stacks, ())
        started.acquire()
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
