"""Sets up `_tfrun_hook` in a task's process.

Python imports this file because the agent puts its folder on PYTHONPATH. It undoes that, and loads the
sitecustomize that it stood in front of, so the script finds its process as it would without tfrun.
It may be loaded by any Python 3 that a task's command starts.
"""

import os
import sys

from _tfrun_hook import (  # type: ignore[import-not-found]
    debugger,
    errors,
    gpu_check,
    import_report,
    keras_patch,
    progress,
    saved_code,
    server_interface,
    stacks,
)


def _become_fork_server(settings: str) -> "tuple[str, object]":
    """Return only in a forked process, with the path for its reports, and what to call just before the script."""
    try:
        import json

        payload = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        source = os.path.join(payload, "fork_server.py")
        with open(source, "rb") as file:
            names = {"__file__": source, "__name__": "tfrun_fork_server"}
            exec(compile(file.read(), source, "exec"), names)
        last_step = names["serve"](json.loads(settings))  # type: ignore[operator]
        return os.environ.pop("TFRUN_REPORT"), last_step
    except BaseException:
        # Python would only print the error, and go on to run the script.
        os._exit(1)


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


_report_path, _last_step = os.environ.pop("TFRUN_REPORT", ""), None
# The framework's top-level modules.
_modules = os.environ.pop("TFRUN_MODULES", "").split(",")
try:
    _step_aside()
finally:
    if "TFRUN_WARM" in os.environ:
        _report_path, _last_step = _become_fork_server(os.environ.pop("TFRUN_WARM"))
    elif _report_path:
        import_report.install(_report_path, _modules)
    saved_code.install()
    if _report_path:
        _passed_on = {name: os.environ[name] for name in ("TFRUN_GPUS", "TFRUN_ATTACHABLE") if name in os.environ}
        errors.install(_report_path, int(os.environ["RANK"]) if os.environ.pop("TFRUN_IS_RANK", "") else None)
        debugger.install(_report_path + ".stacks", bool(os.environ.pop("TFRUN_ATTACHABLE", "")))
        server_interface.install()
        progress.install(_report_path)
        _peer_key = os.environ.pop("TFRUN_PEER_KEY", "")
        if _modules[0] == "torch":
            from _tfrun_hook import lone_training, pytorch_launchers, pytorch_libraries, pytorch_setup

            pytorch_launchers.install(dict(_passed_on, TFRUN_REPORT=_report_path, TFRUN_MODULES=",".join(_modules)))
            pytorch_setup.install()
            pytorch_libraries.install()
            lone_training.install(_report_path, "torch")
        elif _modules[0] == "jax":
            from _tfrun_hook import jax_setup, lone_training

            jax_setup.install(_report_path, _peer_key)
            lone_training.install(_report_path, "jax")
        elif "SLURM_JOB_ID" in os.environ:
            from _tfrun_hook import slurm_resolver

            slurm_resolver.install()
        if os.environ.get("TFRUN_GPUS"):
            gpu_check.install(os.environ.pop("TFRUN_GPUS"), _modules[0])
        if not os.environ.get("TFRUN_NO_KERAS_PATCH"):
            keras_patch.install()
        try:  # noqa: SIM105 - contextlib is not loaded yet
            stacks.install(_report_path + ".stacks", watches_main_thread=_modules[0] == "torch")
        except (OSError, RuntimeError):
            pass  # `stacks` then says that it cannot see this task.
    if callable(_last_step):
        _last_step()
