"""Sets up `_tfrun_hook` in a task's process.

Python imports this file because the agent puts its folder on PYTHONPATH. It undoes that, and loads the
sitecustomize that it stood in front of, so the script finds its process as it would without tfrun.
It may be loaded by any Python 3 that a task's command starts.
"""

import os
import sys

from _tfrun_hook import (  # type: ignore[import-not-found]
    children,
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


def _step_aside(keeps_variable: bool = False) -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if not keeps_variable:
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


def _patch_framework(report_path: str, modules: "list[str]") -> None:
    """What keeps a framework right and its ports closed, and so is for the script's own children too."""
    peer_key = os.environ.pop("TFRUN_PEER_KEY", "")
    children.pass_on({"TFRUN_MODULES": ",".join(modules), **({"TFRUN_PEER_KEY": peer_key} if peer_key else {})})
    server_interface.install()
    if modules[0] == "torch":
        from _tfrun_hook import pytorch_setup

        pytorch_setup.install()
    elif modules[0] == "jax":
        from _tfrun_hook import jax_setup

        jax_setup.install(report_path, peer_key)
    elif "SLURM_JOB_ID" in os.environ:
        from _tfrun_hook import slurm_resolver

        slurm_resolver.install()
    if not os.environ.get("TFRUN_NO_KERAS_PATCH"):
        keras_patch.install()


def _watch_script(report_path: str, modules: "list[str]") -> None:
    own = {name: os.environ[name] for name in ("TFRUN_GPUS", "TFRUN_ATTACHABLE") if name in os.environ}
    errors.install(report_path, int(os.environ["RANK"]) if os.environ.pop("TFRUN_IS_RANK", "") else None)
    debugger.install(report_path + ".stacks", bool(os.environ.pop("TFRUN_ATTACHABLE", "")))
    progress.install(report_path)
    if modules[0] == "torch":
        from _tfrun_hook import pytorch_launchers, pytorch_libraries

        pytorch_launchers.install(dict(own, TFRUN_REPORT=report_path, TFRUN_MODULES=",".join(modules)))
        pytorch_libraries.install()
    if modules[0] in ("torch", "jax"):
        from _tfrun_hook import lone_training

        lone_training.install(report_path, modules[0])
    if os.environ.get("TFRUN_GPUS"):
        gpu_check.install(os.environ.pop("TFRUN_GPUS"), modules[0])
    try:  # noqa: SIM105 - contextlib is not loaded yet
        stacks.install(report_path + ".stacks", watches_main_thread=modules[0] == "torch")
    except (OSError, RuntimeError):
        pass  # `stacks` then says that it cannot see this task.


def _set_up() -> None:
    # A script's children get no path for reports: the script may expect them to fail, or send them SIGTERM.
    report_path, last_step = os.environ.pop("TFRUN_REPORT", ""), None
    # The framework's top-level modules.
    modules = os.environ.pop("TFRUN_MODULES", "").split(",")
    try:
        _step_aside()
    finally:
        if "TFRUN_WARM" in os.environ:
            report_path, last_step = _become_fork_server(os.environ.pop("TFRUN_WARM"))
        elif report_path:
            import_report.install(report_path, modules)
        saved_code.install()
        if modules[0] == "torch" and (not report_path or os.environ.get("TFRUN_IS_RANK") == "torchrun"):
            children.write_whole_lines()
        if report_path:
            _watch_script(report_path, modules)
        if report_path or modules[0]:
            _patch_framework(report_path, modules)
        if callable(last_step):
            last_step()


if children.is_environment_tool() and "TFRUN_WARM" not in os.environ:
    _step_aside(keeps_variable=True)
else:
    _set_up()
