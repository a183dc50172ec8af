"""Runs every case of programs/ in one real job, and compares each worker's results with one unpatched process's."""

import pickle
import shutil
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import describe, texts
from tests.keras.comparing import assert_same
from tests.keras.versions import NEWEST, OLDEST, variables_for

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(1800)]

REFUSALS = {
    "refuses_a_mean_that_a_helper_scales": "a helper divides by `num_replicas_in_sync`",
    "refuses_a_model_from_outside_the_scope": "Model 'early' was created outside `strategy.scope()`",
    "refuses_an_optimizer_in_a_cond": "give the optimizer `gradient_accumulation_steps`",
    "refuses_a_stateful_rnn": "Layer 'memory' has `stateful=True`",
    "refuses_a_sum_added_to_a_mean": "The loss of OwnStep is neither a mean nor a sum",
    "refuses_a_tf_variable_set_from_the_batch": "centre:0' is set from the batch",
    "refuses_an_own_step_run_eagerly": "OwnStep has its own `train_step`",
    "refuses_an_embedding_run_eagerly": "Sequential has an embedding",
    "refuses_gradients_divided_by_the_rows": "Divided scales its gradients by the size of the batch",
    **{
        f"refuses_gradients_from_a_loop_clipped_by_{way}": "Looped clips gradients that are of one worker's rows"
        for way in ("global_norm", "norm", "value")
    },
    "refuses_state_set_from_the_batch": "/peak' is set from the batch",
}
_one_process = {}


def run_cases(folder, version, workers, replicas):
    job = tfrun.submit(
        tfrun.Job(
            script="run_cases.py",
            args=[str(folder), str(replicas)],
            workers=workers,
            env=variables_for(version),
            max_restarts=0,
            no_keras_patch=not replicas,
        )
    )
    try:
        job.wait()
        assert job.status().state == "Succeeded", describe(job)
        assert sum("is patched" in text for text in texts(job)) == (1 if replicas else 0)
    finally:
        job.delete()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(workers)]


@pytest.mark.parametrize(
    ("version", "workers", "replicas"),
    [
        pytest.param(NEWEST, 3, 1, id="newest, three workers"),
        pytest.param(NEWEST, 2, 1, id="newest, two workers"),
        pytest.param(NEWEST, 2, 2, id="newest, two replicas in each worker"),
        pytest.param(NEWEST, 1, 1, id="newest, one worker"),
        pytest.param(OLDEST, 2, 1, id="oldest, two workers"),
        pytest.param(OLDEST, 3, 1, id="oldest, three workers"),
    ],
)
@pytest.mark.thorough(
    cases=["newest, two workers", "newest, two replicas in each worker", "newest, one worker", "oldest, three workers"]
)
def test_workers_equal_one_process(tmp_path, version, workers, replicas):
    shutil.copytree(Path(__file__).with_name("programs"), ".", dirs_exist_ok=True)
    if version not in _one_process:
        (_one_process[version],) = run_cases(tmp_path / "alone", version, 1, 0)
    expected, failures = _one_process[version], []

    for rank, results in enumerate(run_cases(tmp_path / "job", version, workers, replicas)):
        assert (results.pop("version"), results.pop("replicas")) == (version, workers * replicas)
        assert set(results) > set(REFUSALS)
        for case, found in results.items():
            try:
                if case not in REFUSALS:
                    assert_same(case, found, expected[case])
                elif workers > 1:
                    kind, text, steps = found
                    assert (kind, steps) == ("KerasPatchError", 0)
                    assert REFUSALS[case] in text
            except (AssertionError, TypeError, ValueError) as error:
                failures.append(f"{case} on worker {rank}: {error}\n{found if case in REFUSALS else ''}")

    assert not failures, "\n".join(failures)
