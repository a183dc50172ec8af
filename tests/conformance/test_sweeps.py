"""A sweep's trials take turns with no client, and one name stands for them all."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import wait_until, write_script
from tests.local.commands import cli, cli_json

TRIAL = """
    import tfrun
    rate, began = float(sys.argv[1]), time.time()
    if rate == 4:
        raise ValueError("too high")
    time.sleep(1)
    tfrun.report(step=1, loss=(rate - 2) ** 2, began=began, ended=time.time())
    (OUTPUTS / "model").write_text(sys.argv[1])
"""
KERAS_TRIAL = """
    import keras, numpy as np
    keras.utils.set_random_seed(0)
    x = np.random.normal(size=(64, 4)).astype("float32")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(float(sys.argv[1])), "mse")
    history = model.fit(x, x.sum(axis=1), batch_size=16, epochs=5, validation_data=(x, x.sum(axis=1)), verbose=0)
    print(history.history["val_loss"][-1])
    (OUTPUTS / "model").write_text(sys.argv[1])
"""


def job_file(jobs, source, **options):
    settings = jobs.options(script=write_script(source), args=["{lr}"], workers=1, **options)
    Path("sweep.json").write_text(json.dumps(settings, default=str))
    return "-f", "sweep.json"


def test_trials_take_turns_with_no_client_and_the_same_command_runs_only_what_is_missing(jobs):
    how = job_file(jobs, TRIAL)
    name = cli("sweep", "-d", *how, "--grid", "lr=1,2,4").stdout.strip()
    wait_until(lambda: cli_json("status", name), lambda sweep: sweep["state"] == "Succeeded")

    sweep = cli_json("wait", name)
    best, second, failed = sweep["trials"]
    assert [trial["params"] for trial in sweep["trials"]] == [{"lr": "2"}, {"lr": "1"}, {"lr": "4"}]
    assert (sweep["best"], failed["state"], failed["cause"]["exception"]) == (best["name"], "Failed", "ValueError")
    spans = sorted(
        (trial["progress"]["metrics"]["began"], trial["progress"]["metrics"]["ended"]) for trial in (best, second)
    )
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    cli("fetch", name, "got")
    assert Path("got/model").read_text() == "2"

    again = cli_json("sweep", *how, "--grid", "lr=1,2,2.5", "--name", name, "--best", "max:loss")
    assert [trial["params"]["lr"] for trial in again["trials"]] == ["1", "2.5", "2", "4"]
    assert again["trials"][0]["created_at"] == second["created_at"]

    trials = [tfrun.get(trial["name"]) for trial in again["trials"]]
    cli("delete", name)
    assert f"is named {name!r}" in cli("status", name, code=2).stderr
    for trial in trials:
        jobs.assert_nothing_left(trial)


@pytest.mark.thorough("kubernetes", "yarn")
def test_one_name_cancels_the_running_trials_and_those_that_wait(jobs):
    name = cli("sweep", "-d", *job_file(jobs, "hold()"), "--grid", "lr=1,2,3", "--parallel", "2").stdout.strip()

    def states():
        return sorted(trial["state"] for trial in cli_json("status", name)["trials"])

    wait_until(states, ["Pending", "Running", "Running"].__eq__)
    cli("wait", name, "--timeout", "0.5s", code=124)
    assert (cli_json("cancel", name)["state"], states()) == ("Cancelled", ["Cancelled"] * 3)


@pytest.mark.tensorflow
@pytest.mark.thorough("kubernetes", "yarn", "ssh", "slurm")
@pytest.mark.timeout(900)
def test_six_keras_trials_of_which_one_fails_give_the_right_best(jobs):
    how = job_file(jobs, KERAS_TRIAL, tensorflow=True)

    sweep = cli_json("sweep", *how, "--grid", "lr=0.0001,0.001,oops,0.1,0.01,0.003", "--parallel", "2")

    assert [trial["params"]["lr"] for trial in sweep["trials"]] == ["0.1", "0.01", "0.003", "0.001", "0.0001", "oops"]
    assert [trial["state"] for trial in sweep["trials"]] == ["Succeeded"] * 5 + ["Failed"]
    best = sweep["trials"][0]
    printed = [line.text for line in tfrun.get(sweep["best"]).logs() if line.stream == "stdout"]
    assert best["progress"]["metrics"]["val_loss"] == pytest.approx(float(printed[-1]))
    assert (best["progress"]["step"], best["progress"]["total_steps"]) == (20, 20)
    cli("fetch", sweep["name"], "got")
    assert Path("got/model").read_text() == "0.1"
