"""What a run returns."""

from tfrun.payload.experiments.names import Metrics

__all__ = ["Metrics"]
