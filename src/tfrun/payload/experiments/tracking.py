"""MLflow, where it is installed and has a tracking URI. Otherwise these calls do nothing."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
from typing import Any, Callable

_log = logging.getLogger("tf_yarn.mlflow")


def use_mlflow() -> bool:
    if os.environ.get("TF_YARN_USE_MLFLOW") == "False" or importlib.util.find_spec("mlflow") is None:
        return False
    return bool(importlib.import_module("mlflow.tracking").is_tracking_uri_set())


def _optional(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not use_mlflow():
            return None
        try:
            return getattr(importlib.import_module("mlflow"), name)(*args, **kwargs)
        except Exception as error:
            # A tracking server that is down must not end a training run.
            _log.warning("mlflow.%s failed: %s", name, error)
            return None

    return call


set_tag, set_tags = _optional("set_tag"), _optional("set_tags")
log_param, log_params = _optional("log_param"), _optional("log_params")
log_metric, log_metrics = _optional("log_metric"), _optional("log_metrics")
log_artifact, log_artifacts = _optional("log_artifact"), _optional("log_artifacts")
save_text_to_mlflow = _optional("log_text")


def active_run_id() -> str:
    run = _optional("active_run")() or _optional("start_run")()
    return str(run.info.run_id) if run else ""


def get_tracking_uri() -> str:
    return str(_optional("get_tracking_uri")() or "")


def format_key(key: str) -> str:
    return key.replace(":", "_").replace("/", "_")
