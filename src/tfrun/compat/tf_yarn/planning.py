"""From the arguments of `run_on_yarn` to a plan."""

from __future__ import annotations

import importlib.metadata
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tfrun.backends.base import CALL_INPUT
from tfrun.client.functions import pickle_for_tasks
from tfrun.compat.tf_yarn import workspace
from tfrun.compat.tf_yarn.arguments import ALL_REDUCE_MODULES, Arguments
from tfrun.config.backends import BACKENDS, YARN, BackendKind
from tfrun.config.layers import Layer, job_and_roles, lay_over
from tfrun.config.plan import Plan, make_plan, name_from, read_options, read_settings, with_suffix
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.job import PAYLOAD, Program
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.frameworks.tensorflow.cluster import EVALUATOR, TENSORFLOW_ROLES
from tfrun.payload.experiments import tracking
from tfrun.payload.experiments.call import Call, python_version
from tfrun.payload.experiments.estimators import MONITORED
from tfrun.payload.experiments.placing import archive_suffix
from tfrun.payload.experiments.specs import MIB, NodeLabel, TaskSpec

_PROGRAM = Program(PAYLOAD, "run_experiment", (CALL_INPUT,))
_LOG_CONF_NAME = ".tf-yarn-log.conf"
# Twice the time for which Estimator's evaluator sleeps by default, so that it gets to the last checkpoint.
_EVALUATOR_TIMEOUT_S = 1200.0
_TENSORBOARD_LINGER_S = 30.0
_NO_LIMIT = 999_999_999
# What tfrun.yaml says of the project's own program does not hold for this one.
_NOT_FROM_FILES = ("program", "args", "name", "if_exists", "stock_ps", "cluster_flags", "resume", "procs")


def plan_run(arguments: Arguments, folder: str, n_try: int = 0) -> Plan:
    """Plan one submission, and make the empty `folder` its tasks' working folder. Raises BadInput."""
    local, remote = workspace.sort_files(_files(arguments))
    inputs = {name: f"file-{number}{archive_suffix(url)}" for number, (name, url) in enumerate(remote.items())}
    call = _call(arguments, inputs)
    settings = _settings(arguments, {inputs[name]: url for name, url in remote.items()}, n_try)
    workspace.fill(folder, local)
    settings.update(framework=TENSORFLOW.name, project=folder, include=[*settings.get("include", ()), folder])
    plan = make_plan(settings, folder)
    plan.spec = replace(plan.spec, name=with_suffix(name_from(arguments.name or "RunOnYarn")))
    plan.call = call.to_bytes()
    plan.warnings += _warnings(arguments, plan)
    if plan.kind.is_local:
        plan.restored_dir = folder
    if board := arguments.present.get(TENSORBOARD):
        linger_s = board.tb_termination_timeout_seconds
        plan.spec = replace(
            plan.spec,
            roles=tuple(replace(role, program=_PROGRAM) for role in plan.spec.roles),
            policy=replace(plan.spec.policy, bystander_linger_s=_TENSORBOARD_LINGER_S if linger_s < 0 else linger_s),
        )
    return plan


def _settings(arguments: Arguments, inputs: Mapping[str, str], n_try: int) -> Layer:
    below = read_settings([], as_flags=False)
    backend_name = below["backend"] if os.environ.get("TFRUN_BACKEND") else YARN
    backend = BACKENDS[backend_name]
    for holder in job_and_roles(below):
        for name in _NOT_FROM_FILES:
            holder.pop(name, None)
    options: dict[str, Any] = {
        "backend": backend_name,
        "env": _variables(arguments, n_try),
        "input": inputs or None,
        "tensorboard": TENSORBOARD in arguments.present,
        "pip": _packages(arguments, backend),
        "evaluator_timeout": below.get("evaluator_timeout", _EVALUATOR_TIMEOUT_S),
    }
    if arguments.max_restarts:
        options.update(
            retry_errors=True, max_restarts=_NO_LIMIT if arguments.max_restarts < 0 else arguments.max_restarts
        )
    if not backend.runs_images:
        # A pickled function loads only in the Python that made it.
        options["python"] = below.get("python", sys.executable)
    if backend.ships_python:
        options.update(_yarn_options(arguments, below))
    own = read_options([pair for pair in options.items() if pair[1] is not None], as_flags=False)
    own["program"] = {"kind": PAYLOAD, "target": _PROGRAM.target, "args": list(_PROGRAM.args), "place": ""}
    own["roles"] = {role: {"count": 0} for role in TENSORFLOW_ROLES}
    for kind, spec in arguments.present.items():
        own["roles"][kind] = _role(spec, arguments, backend, below, kind)
    return lay_over(below, own)


def _role(spec: TaskSpec, arguments: Arguments, backend: BackendKind, below: Layer, kind: str) -> Layer:
    linger_s = spec.tb_termination_timeout_seconds
    variables = {
        "SKEIN_RESOURCE_MEMORY": spec.memory,
        "SKEIN_RESOURCE_VCORES": spec.vcores,
        "TB_MODEL_DIR": spec.tb_model_dir,
        "TB_EXTRA_ARGS": spec.tb_extra_args,
        "TB_TERMINATION_TIMEOUT_SECONDS": None if linger_s < 0 else linger_s,
    }
    role: Layer = {
        "count": spec.instances,
        "memory": spec.memory * MIB,
        "env": {name: str(value) for name, value in variables.items() if value is not None},
    }
    # On this machine the tasks share the cores that there are.
    if not backend.is_local:
        role["cpus"] = float(spec.vcores)
    if backend.runs_images and spec.label is NodeLabel.GPU:
        role["gpus"] = below["roles"].get(kind, {}).get("gpus", 1)
    if backend.ships_python and spec.label.value:
        role["node_label"] = spec.label.value
    if backend.ships_python and (archives := arguments.pyenv_zip_path):
        archive = archives[spec.label] if isinstance(archives, Mapping) else archives
        read = read_options([("roles", {EVALUATOR: {"environment": archive}})], as_flags=False)
        role["environment"] = read["roles"][EVALUATOR]["environment"]
    return role


def _yarn_options(arguments: Arguments, below: Layer) -> dict[str, Any]:
    options: dict[str, Any] = {"queue": arguments.queue, "store": arguments.path_to_log_hdfs}
    # Under Oozie there is no ticket to ask for more tokens with.
    if arguments.file_systems and "HADOOP_TOKEN_FILE_LOCATION" not in os.environ:
        options["name_node"] = arguments.file_systems
    if arguments.acls is None:
        options["view_acl"] = below.get("view_acl", ["*"])
    elif arguments.acls.enable:
        for right in ("view", "modify"):
            users, groups = (getattr(arguments.acls, f"{right}_{who}", None) or () for who in ("users", "groups"))
            options[f"{right}_acl"] = [*users, *(group if group == "*" else f"@{group}" for group in groups)] or None
    return options


def _variables(arguments: Arguments, n_try: int) -> dict[str, Any]:
    env: dict[str, Any] = {**(arguments.env or {}), "TF_YARN_N_TRY": n_try}
    env["LIBHDFS_OPTS"] = f"-Xms64m -Xmx512m {env.get('LIBHDFS_OPTS', '')}".strip()
    if "PEX_ROOT" in os.environ:
        env.setdefault("PEX_ROOT", os.environ["PEX_ROOT"])
    if run_id := tracking.active_run_id():
        env.update(MLFLOW_RUN_ID=run_id, MLFLOW_TRACKING_URI=tracking.get_tracking_uri())
    elif "TF_YARN_USE_MLFLOW" in os.environ:
        env.setdefault("TF_YARN_USE_MLFLOW", os.environ["TF_YARN_USE_MLFLOW"])
    return env


def _packages(arguments: Arguments, backend: BackendKind) -> list[str] | None:
    given = arguments.pip_packages
    if not given:
        return None
    # The tasks' folder is not the caller's, so a path has to be whole.
    packages = [
        os.path.abspath(spec) if os.path.exists(spec) and (os.sep in spec or "." in spec) else spec
        for spec in map(str, [given] if isinstance(given, str) else given)
    ]
    # Elsewhere they are added to an environment that has TensorFlow.
    return [*_own_tensorflow(), *packages] if backend.ships_python else packages


def _own_tensorflow() -> list[str]:
    for name in ("tensorflow-cpu", "tensorflow"):
        for distribution in importlib.metadata.distributions(name=name):
            return [f"{name}=={distribution.version}"]
    return []


def _files(arguments: Arguments) -> dict[str, str]:
    files = dict(arguments.files or {})
    if arguments.log_conf_file:
        files[_LOG_CONF_NAME] = arguments.log_conf_file
    if arguments.cuda_runtime_hdfs_path and "LD_LIBRARY_PATH" in (arguments.env or {}):
        path = arguments.cuda_runtime_hdfs_path
        files["cuda"] = path if "://" in path else f"hdfs://{path}"
    return files


def _call(arguments: Arguments, remote_files: dict[str, str]) -> Call:
    function = pickle_for_tasks(arguments.experiment_fn, arguments.experiment_fn)
    thresholds = arguments.eval_monitor_log_thresholds or {}
    return Call(
        function,
        # cloudpickle names itself only where it has to carry code.
        python=python_version() if b"cloudpickle" in function else None,
        all_reduce=arguments.custom_task_module in ALL_REDUCE_MODULES,
        has_evaluator=EVALUATOR in arguments.present,
        pre_script_hook=arguments.pre_script_hook,
        log_conf_file=_LOG_CONF_NAME if arguments.log_conf_file else None,
        thresholds={name: (low or 0, math.inf if high is None else high) for name, (low, high) in thresholds.items()},
        remote_files=remote_files,
    )


def _warnings(arguments: Arguments, plan: Plan) -> Iterator[str]:
    if arguments.pyenv_zip_path and not plan.kind.ships_python:
        used = "this Python" if plan.kind.is_local else "their image"
        yield f"pyenv_zip_path is for YARN. On the {plan.options.backend} backend the tasks use {used}."
    if arguments.python and arguments.python.split(".")[:2] != python_version().split("."):
        yield f"python: the tasks get Python {python_version()}, which pickles experiment_fn, not {arguments.python}."
    if arguments.skein_client is not None:
        yield "skein_client is not used. For a keytab, set TFRUN_KEYTAB and TFRUN_PRINCIPAL."
    if arguments.cuda_runtime_hdfs_path and "LD_LIBRARY_PATH" not in (arguments.env or {}):
        yield "cuda_runtime_hdfs_path is skipped, because env has no LD_LIBRARY_PATH to find ./cuda by."
    for name in arguments.eval_monitor_log_thresholds or ():
        if name not in MONITORED:
            yield f"eval_monitor_log_thresholds: {name} is not monitored. The metrics are {', '.join(MONITORED)}."
