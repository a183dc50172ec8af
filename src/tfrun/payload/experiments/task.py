"""One task of a tf-yarn program: the surroundings that tf-yarn gave it, and then its experiment."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import logging.config
import os
import re
import shutil
import sys
from typing import Any, NoReturn

from tfrun.core.cluster import TENSORBOARD, WORKER, index_of, role_of
from tfrun.frameworks.tensorflow.cluster import CHIEF, EVALUATOR, PS
from tfrun.payload import serve_tensorboard
from tfrun.payload.experiments import estimators, horovod_standin, keras_fit
from tfrun.payload.experiments.call import TASK_ENDED, TASK_STARTED, Call, report
from tfrun.payload.experiments.names import Experiment, KerasExperiment
from tfrun.payload.experiments.placing import place

# Arguments that the task gives itself when it starts again in the same process.
_PREPARED, _ALL_REDUCE = "--prepared", "--all-reduce"
_AFTER_HOOK = 'eval "$TFRUN_HOOK"; unset TFRUN_HOOK; cd "$TFRUN_HOOK_DIR"; exec "${TFRUN_HOOK_COMMAND[@]}"'


def main() -> None:
    script, call_input, *flags = sys.argv
    del sys.argv[1:]
    again = [sys.executable, os.path.abspath(script), call_input, _PREPARED]
    with open(os.path.join(os.environ["TFRUN_INPUT_DIR"], call_input), "rb") as file:
        call = Call.from_bytes(file.read())
    role = role_of(os.environ["TFRUN_TASK"])
    if _PREPARED not in flags:
        report(TASK_STARTED)
        _prepare(call, role)
        if call.pre_script_hook:
            _start_again_after(call.pre_script_hook, again)
    _set_up_python(call)
    if role == TENSORBOARD:
        _serve_tensorboard(call)
    cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
    has_peers = role in (CHIEF, WORKER) and WORKER in cluster and PS not in cluster
    in_scope = has_peers and (call.all_reduce or _ALL_REDUCE in flags)
    strategy = keras_fit.start_strategy() if in_scope else None
    experiment = _make_experiment(call, strategy)
    if isinstance(experiment, Experiment):
        estimators.run(experiment, call, role)
    elif PS in cluster:
        raise ValueError("a KerasExperiment trains by all-reduce. Take 'ps' out of task_specs.")
    elif has_peers and not in_scope:
        # A strategy must be made before TensorFlow's first op, and only now is it known that one is needed.
        _become([*again, _ALL_REDUCE])
    elif role == EVALUATOR:
        keras_fit.evaluate(experiment)
    else:
        keras_fit.train(experiment, strategy, publishes=call.has_evaluator)
    report(TASK_ENDED)


def tf_yarn_config(tf_config: str) -> str:
    """tfrun's TF_CONFIG as tf-yarn wrote it."""
    config = json.loads(tf_config)
    role, cluster = config["task"]["type"], config["cluster"]
    # MultiWorkerMirroredStrategy cannot be made in an evaluator that does not find itself listed.
    if role != EVALUATOR or WORKER not in cluster:
        cluster.pop(EVALUATOR, None)
    return json.dumps({**config, "environment": "google" if role in (CHIEF, WORKER) else ""})


def _prepare(call: Call, role: str) -> None:
    env = os.environ
    env["SKEIN_CONTAINER_ID"] = f"{role}_{index_of(env['TFRUN_TASK'])}"
    container = re.fullmatch(r"container_(?:e\d+_)?(\d+_\d+)_\d+_\d+", env.get("CONTAINER_ID", ""))
    env["SKEIN_APPLICATION_ID"] = f"application_{container[1]}" if container else env["TFRUN_JOB"]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [os.curdir, env.get("PYTHONPATH")]))
    if role != TENSORBOARD:
        env["TF_CONFIG"] = tf_yarn_config(env["TF_CONFIG"])
    for name, source in call.remote_files.items():
        if not os.path.lexists(name):
            # An attempt that is killed half-way must not leave the next one half an archive.
            draft = f"{name}.{os.getpid()}"
            place(os.path.join(env["TFRUN_INPUT_DIR"], source), draft)
            os.rename(draft, name)


def _start_again_after(hook: str, command: list[str]) -> NoReturn:
    """Run the hook in the shell that then becomes Python, since LD_LIBRARY_PATH is read only at a start."""
    os.environ["TFRUN_HOOK"] = hook
    script = f'TFRUN_HOOK_COMMAND=("$@"); TFRUN_HOOK_DIR=$PWD; set --; {_AFTER_HOOK}'
    bash = shutil.which("bash")
    if bash is None:
        raise RuntimeError("pre_script_hook needs bash, which is not on this task's PATH.")
    _become([bash, "-c", script, "pre_script_hook", *command])


def _become(command: list[str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(command[0], command)


def _set_up_python(call: Call) -> None:
    if call.log_conf_file:
        logging.config.fileConfig(call.log_conf_file, disable_existing_loggers=False)
    if importlib.util.find_spec("tf_keras"):
        # tf-yarn's programs were written for Keras 2.
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if call.all_reduce:
        horovod_standin.install()


def _make_experiment(call: Call, strategy: Any = None) -> Experiment | KerasExperiment:
    function = call.load_function()
    with contextlib.nullcontext() if strategy is None else strategy.scope():
        experiment = function()
    if not isinstance(experiment, (Experiment, KerasExperiment)):
        raise ValueError(f"experiment_fn must return an Experiment or a KerasExperiment, not {experiment!r:.100}.")
    return experiment


def _serve_tensorboard(call: Call) -> NoReturn:
    model_dir = os.environ.get("TB_MODEL_DIR")
    if not model_dir:
        experiment = _make_experiment(call)
        model_dir = experiment.estimator.model_dir if isinstance(experiment, Experiment) else experiment.model_dir
    # YARN has no port forwarding, so there it listens on the node's own address.
    host, port = os.environ.get("NM_HOST", "127.0.0.1"), os.environ["TFRUN_PORT"]
    report(f"TensorBoard will listen at http://{host}:{port}/{os.environ['TFRUN_BOARD_TOKEN']}")
    where = [f"--logdir={model_dir}", f"--host={host}", f"--port={port}"]
    _become([sys.executable, serve_tensorboard.__file__, *where, *os.environ.get("TB_EXTRA_ARGS", "").split()])
