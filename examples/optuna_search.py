"""Optuna chooses each trial's values from the results so far, and tfrun runs the trial. Run it as it is:

python examples/optuna_search.py [TRIALS]

It needs `pip install optuna`. With TFRUN_BACKEND set, the trials run on that cluster.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import tfrun

if TYPE_CHECKING:
    import optuna


def train(rate: float) -> None:
    """Fit y = 3x by gradient descent. Put your own training here."""
    weight = 0.0
    for step in range(1, 21):
        weight -= rate * 2 * (weight - 3)
        tfrun.report(step=step, total_steps=20, loss=(weight - 3) ** 2)


def objective(trial: optuna.Trial) -> float:
    rate = trial.suggest_float("rate", 1e-4, 0.5, log=True)
    job = tfrun.submit(tfrun.Job(script=__file__, args=["--train", str(rate)], workers=1, label={"study": "line"}))
    status = job.wait()
    if status.state != "Succeeded":
        raise tfrun.JobFailed(status)
    return job.metrics()[-1]["loss"]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(float(sys.argv[2]))
    else:
        import optuna  # Here, so that the tasks do not need it.

        study = optuna.create_study(direction="minimize")
        trials = int(sys.argv[1]) if sys.argv[1:] else 12
        study.optimize(objective, n_trials=trials, n_jobs=2, catch=(tfrun.JobFailed,))
        print(f"best: rate {study.best_params['rate']}, loss {study.best_value}")
