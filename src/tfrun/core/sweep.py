"""A sweep is no more than its trials, each of which carries its name. This is what they add up to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfrun.core.ledger import CANCELLED, FAILED, PENDING, RUNNING, SUCCEEDED
from tfrun.core.status import JobStatus

_USUAL_METRICS = ("val_loss", "loss")


@dataclass(frozen=True)
class Sweep:
    name: str
    trials: tuple[JobStatus, ...]
    # It wins over the `--best` that the trials were submitted with.
    chosen: str = ""

    @property
    def ended(self) -> bool:
        return all(trial.ended for trial in self.trials)

    @property
    def state(self) -> str:
        states = {trial.state for trial in self.trials}
        if not self.ended:
            return PENDING if states == {PENDING} else RUNNING
        return SUCCEEDED if SUCCEEDED in states else CANCELLED if CANCELLED in states else FAILED

    @property
    def criterion(self) -> str:
        """Such as min:loss."""
        known = {name for trial in self.trials if trial.progress for name in trial.progress.metrics}
        usual = next((name for name in _USUAL_METRICS if name in known), _USUAL_METRICS[-1])
        newest_first = sorted(self.trials, key=lambda trial: -trial.created_at)
        return self.chosen or next((trial.best for trial in newest_first if trial.best), f"min:{usual}")

    @property
    def metric(self) -> str:
        return self.criterion.partition(":")[2]

    def value_of(self, trial: JobStatus) -> float | None:
        return trial.progress.metrics.get(self.metric) if trial.progress else None

    @property
    def ranked(self) -> list[JobStatus]:
        """Best first, by the metric's last value. Those that succeeded come before all others."""
        sign = 1 if self.criterion.startswith("min") else -1

        def place(trial: JobStatus) -> tuple[bool, bool, float]:
            value = self.value_of(trial)
            return trial.state != SUCCEEDED, value is None, sign * (value or 0)

        return sorted(self.trials, key=place)

    @property
    def best(self) -> JobStatus | None:
        first = self.ranked[0]
        return first if first.state == SUCCEEDED and self.value_of(first) is not None else None

    def to_dict(self) -> dict[str, Any]:
        best, trials = self.best, [trial.to_dict() for trial in self.ranked]
        return {"name": self.name, "state": self.state, "best": best.name if best else None, "trials": trials}
