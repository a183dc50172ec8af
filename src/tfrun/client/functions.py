"""Running a Python function as a job."""

from __future__ import annotations

import io
import linecache
import os
import pickle
import sys
import tempfile
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any

from tfrun.backends.base import CALL_INPUT
from tfrun.client.handle import Handle
from tfrun.config.layers import Pairs, job_and_roles
from tfrun.config.plan import Plan, kind_of, make_plan, name_from, read_settings, role_counts, with_suffix
from tfrun.core.cluster import WORKER, task_name
from tfrun.core.errors import BadInput, TfrunError
from tfrun.core.job import PAYLOAD
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER
from tfrun.payload.call_function import RESULT_FILE

_OTHER_PROGRAMS = ("script", "module", "command")
_NO_FILE = "<dynamic-code>"


def plan_call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], options: Pairs) -> Plan:
    if not callable(function):
        raise BadInput(f"tfrun.run takes a function, not {function!r}. For a script, use tfrun.submit(tfrun.Job(...)).")
    # These would be taken apart into letters or keys.
    if isinstance(args, str | bytes | Mapping) or not isinstance(args, Iterable):
        raise BadInput(
            f"args: expected a list of arguments, but found one {type(args).__name__}. Write args=[value], "
            "or give named arguments as kwargs."
        )
    if os.environ.get("TFRUN_LOADING_CALL"):
        raise BadInput(
            "a task called tfrun.run while importing its module. Put that call under `if __name__ == '__main__':`."
        )
    for name, _ in options:
        if name in _OTHER_PROGRAMS:
            raise BadInput(f"{name}: tfrun.run runs the function. For a {name}, use tfrun.submit(tfrun.Job(...)).")
    settings = read_settings(options, as_flags=False)
    counts = role_counts(settings)
    chief = task_name(next((role for role in (CHIEF, MASTER) if role in counts), WORKER), 0)
    for holder in job_and_roles(settings):
        holder.pop("program", None)
        holder.pop("args", None)
    name = getattr(function, "__name__", "function")
    settings["program"] = {
        "kind": PAYLOAD,
        "target": "call_function",
        "args": [CALL_INPUT, chief],
        "place": "",
        "shown": f"tfrun.run({name})",
    }
    if kind_of(settings).is_local:
        # A pickled function loads only in the Python that made it, which a notebook's PATH may not give.
        settings.setdefault("python", sys.executable)
    plan = make_plan(settings, os.getcwd(), pickle_for_tasks(function, function))
    if not plan.options.name:
        plan.spec = replace(plan.spec, name=with_suffix(name_from(name)))
    origin: dict[str, Any] = {
        "python": tuple(sys.version_info[:2]),
        "path": [os.path.abspath(folder) for folder in sys.path],
    }
    files: set[str] = set()
    call = pickle_for_tasks((function, tuple(args), dict(kwargs)), function, files)
    # A notebook's cells are in no file, so a traceback finds their lines only here.
    origin["cells"] = {name: linecache.getlines(name) for name in files if not os.path.exists(name)}
    plan.call = pickle.dumps(origin, 4) + call
    return plan


def pickle_for_tasks(value: object, function: Callable[..., Any], files: set[str] | None = None) -> bytes:
    """Pickle `value`, which is or holds `function`. `files` gets the file names of its code. Raises BadInput."""
    import cloudpickle

    def reduce_code(code: CodeType) -> tuple[Any, ...]:
        """cloudpickle's own drops the file's name, which tracebacks need."""
        rebuild, parts = cloudpickle.Pickler.dispatch_table[CodeType](code)
        if files is None:
            return rebuild, parts
        files.add(code.co_filename)
        return rebuild, tuple(code.co_filename if part == _NO_FILE else part for part in parts)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        dispatch_table = ChainMap({CodeType: reduce_code}, cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

    try:
        Pickler(pickled := io.BytesIO()).dump(value)
        return pickled.getvalue()
    except Exception as error:
        raise BadInput(
            f"{getattr(function, '__name__', function)} cannot be sent to the tasks: {error}. Make models, data sets, "
            "files and locks inside the function, not as its arguments or as globals that it uses."
        ) from error


def result_of(job: Handle) -> Any:
    job.bring_home()
    with tempfile.TemporaryFile() as file:
        if not job.read_output(RESULT_FILE, file):
            raise TfrunError(f"{job.name} succeeded, but its chief exited before the function returned.")
        file.seek(0)
        return pickle.load(file)
