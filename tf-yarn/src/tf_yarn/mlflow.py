"""Calls to MLflow that do nothing where it is not set up."""

from tfrun.payload.experiments.tracking import (
    active_run_id,
    format_key,
    get_tracking_uri,
    log_artifact,
    log_artifacts,
    log_metric,
    log_metrics,
    log_param,
    log_params,
    save_text_to_mlflow,
    set_tag,
    set_tags,
    use_mlflow,
)

__all__ = [
    "active_run_id",
    "format_key",
    "get_tracking_uri",
    "log_artifact",
    "log_artifacts",
    "log_metric",
    "log_metrics",
    "log_param",
    "log_params",
    "save_text_to_mlflow",
    "set_tag",
    "set_tags",
    "use_mlflow",
]
