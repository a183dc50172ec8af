import pytest

from tfrun.config.search_space import draw, filled
from tfrun.core.errors import BadInput


def test_a_grid_gives_every_combination_once_with_values_as_typed():
    assert draw(["lr=1e-3, 0.10,1e-3", "act=on,no"], [], None, "seed") == [
        {"lr": lr, "act": act} for lr in ("1e-3", "0.10") for act in ("on", "no")
    ]


def test_draws_are_in_range_and_more_trials_keep_the_earlier_ones():
    ranges = ["lr=1e-5:1e-1:log", "layers=2:4", "drop=0:1"]
    drawn = draw([], ranges, 200, "seed")

    assert draw([], ranges, 5, "seed") == drawn[:5] != draw([], ranges, 5, "other")
    assert {each["layers"] for each in drawn} == {"2", "3", "4"}
    assert all(1e-5 <= float(each["lr"]) <= 1e-1 and 0 < float(each["drop"]) <= 1 for each in drawn)
    assert 70 < sum(float(each["lr"]) < 1e-3 for each in drawn) < 130


def test_neighbouring_whole_bounds_give_whole_numbers():
    assert {each["layers"] for each in draw([], ["layers=1:2"], 20, "seed")} == {"1", "2"}


@pytest.mark.parametrize("written", ["decay=0.9999:0.99999", "decay=0.9999:0.99999:log"])
def test_a_narrow_range_gives_as_many_trials_as_were_asked_for(written):
    values = [float(each["decay"]) for each in draw([], [written], 20, "seed")]
    assert len(values) == 20 and all(0.9999 < value < 0.99999 for value in values)


def test_only_the_varied_names_are_filled_in_and_only_once():
    assert filled('{"lr": {lr}} ${lr} {output_dir} {b}', {"lr": "{b}", "b": "2"}) == '{"lr": {b}} ${lr} {output_dir} 2'


@pytest.mark.parametrize(
    ("grids", "ranges", "trials", "said"),
    [
        ([], [], None, "needs something to vary"),
        (["lr"], [], None, "Write it as K=A,B"),
        (["lr=1,,2"], [], None, "empty value"),
        (["lr=1"], ["lr=1:2"], 2, "varied twice"),
        (["output_dir=a"], [], None, "own folder"),
        ([], ["lr=1:2"], None, "go together"),
        ([], ["lr=1-2"], 2, "not a range"),
        ([], ["lr=0:1:log"], 2, "over 0"),
        ([], ["lr=nan:1"], 2, "under HIGH"),
        (["a=1,2"], ["lr=0:1"], 200, "400 trials"),
    ],
)
def test_a_bad_space_is_explained(grids, ranges, trials, said):
    with pytest.raises(BadInput, match=said):
        draw(grids, ranges, trials, "seed")
