"""The benchmarks' verdicts, and the table and chart that they are written as."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report
from benchmarks.__main__ import ROWS
from benchmarks.measuring import BenchError, Samples, in_turn
from benchmarks.peers import ROOT
from benchmarks.targets import LINES, Line

QUARTER = Line("m", "row", "ours", "s", "1/4", 0.25, {"A": "a", "B": "b"})
PACE = Line("m", "row", "ours", "a second", "0.98", 0.98, {"A": "a"}, more_is_better=True)
NONE_LOST = Line("m", "row", "ours", "lines", "none", 0, every_run=True)


@pytest.mark.parametrize(
    ("line", "values", "verdict"),
    [
        (QUARTER, {"ours": [1], "a": [4], "b": [40]}, "met"),
        (QUARTER, {"ours": [1], "a": [40], "b": [3]}, "missed"),
        (QUARTER, {"ours": [0.9, 0.9, 2], "a": [4], "b": [5]}, "met, within the spread"),
        (QUARTER, {"ours": [1], "a": [3, 3, 5], "b": [9]}, "missed, within the spread"),
        (QUARTER, {"ours": [1], "a": [40]}, "not measured"),
        (QUARTER, {"a": [4], "b": [4]}, "not measured"),
        (PACE, {"ours": [99], "a": [100]}, "met"),
        (PACE, {"ours": [97], "a": [100]}, "missed"),
        (NONE_LOST, {"ours": [0, 0, 0]}, "met"),
        (NONE_LOST, {"ours": [0, 0, 1]}, "missed"),
    ],
)
def test_a_target_is_judged_against_the_best_rival(line, values, verdict):
    assert line.verdict(values) == verdict


def test_every_row_is_in_the_table():
    assert {line.row for line in LINES} == set(ROWS)


def test_each_run_begins_with_the_next_contender():
    assert "".join(name for _, name in in_turn("abc", 4)) == "abcbcacababc"


def test_a_row_that_is_cut_short_is_reported_from_what_it_saved(tmp_path):
    samples = Samples.begin(tmp_path / "empty.json")
    for name, seconds in [("tfrun", 0.3), ("torchx", 1.0), ("torchrun", 2.5), ("tfrun", 0.5)]:
        samples.add(name, seconds)
    saved = {"empty": Samples.read(samples.path)}

    table = report.markdown(saved)
    assert "| 400 ms (300 to 500) | torchx: 1 s<br>torchrun: 2.5 s | 0.40 | 0.2 of the faster | **missed** |" in table
    assert table.count("not measured") == len(LINES) - 1
    bars = ElementTree.fromstring(chart.svg(saved)).findall("{*}rect[@x]")
    widths = [int(bar.attrib["width"]) for bar in bars]
    assert [2.5 * width / max(widths) for width in widths] == pytest.approx([0.4, 1.0, 2.5], abs=0.01)


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}'])
def test_samples_that_cannot_be_read_are_named(tmp_path, content):
    (tmp_path / "empty.json").write_text(content)
    with pytest.raises(BenchError, match=r"empty\.json is damaged, or of another version"):
        Samples.read(tmp_path / "empty.json")


def test_an_unknown_row_is_refused_before_any_is_run(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--rows", "status,emtpy", "--into", tmp_path / "out"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 2
    assert "there is no row 'emtpy'" in result.stderr
    assert not (tmp_path / "out").exists()
