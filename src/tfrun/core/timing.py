"""Where a job's time goes: waiting for machines, getting them ready, and running the user's program."""

from __future__ import annotations

from dataclasses import dataclass, replace

QUEUED, STARTING, TRAINING = "queued", "starting", "training"


@dataclass(frozen=True)
class Times:
    """The seconds of the phases that are over. The rest of the job's age belongs to `phase`."""

    phase: str = QUEUED
    queued_s: float = 0.0
    starting_s: float = 0.0
    training_s: float = 0.0

    def at(self, age_s: float) -> Times:
        """With the present phase counted too."""
        rest_s = max(age_s - self.queued_s - self.starting_s - self.training_s, 0.0)
        return Times(
            self.phase,
            round(self.queued_s + rest_s * (self.phase == QUEUED), 3),
            round(self.starting_s + rest_s * (self.phase == STARTING), 3),
            round(self.training_s + rest_s * (self.phase == TRAINING), 3),
        )

    def seeing(self, age_s: float, held: bool, placed: bool) -> Times:
        """`held`: the job waits to be launched. `placed`: each task that it waits for has a machine."""
        phase = TRAINING if not held else STARTING if placed else QUEUED
        return self if phase == self.phase else replace(self.at(age_s), phase=phase)
