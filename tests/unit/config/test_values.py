from datetime import timedelta
from pathlib import Path

import numpy
import pytest

from tfrun.config import shell_values, values
from tfrun.config.values import BadValue

KINDS = {
    **{name.lower(): kind for name, kind in vars(values).items() if isinstance(kind, values.Kind)},
    "words": shell_values.WORDS,
    "cores_by_role": values.per_role(values.CORES),
}


@pytest.mark.parametrize(
    ("kind", "written", "read"),
    [
        ("size", "4Gi", 4 * 2**30),
        ("size", "4G", 4 * 10**9),
        ("size", "1.5 GiB", 3 * 2**29),
        ("size", "512mb", 512 * 10**6),
        ("size", "8.3G", 8_300_000_000),
        ("cores", "500m", 0.5),
        ("cores", ".5", 0.5),
        ("cores", 4, 4),
        ("count", " 010 ", 10),
        ("count", 0, 0),
        ("switch", "No", False),
        ("switch", True, True),
        ("duration", "90", 90),
        ("duration", "1h 30m", 5400),
        ("duration", "250ms", 0.25),
        ("duration", "0", 0),
        ("duration", timedelta(minutes=15), 900),
        ("limit", "None", None),
        ("words", "--title 'a b' #1", ["--title", "a b", "#1"]),
        ("words", ["a b", 3, Path("x")], ["a b", "3", "x"]),
        ("file", "../a.py", "/base/a.py"),
        ("program", "python3", "python3"),
        ("program", "env/python", "/base/job/env/python"),
        ("location", "s3://bucket/a", "s3://bucket/a"),
        ("location", "file:///data", "/data"),
        ("variables", ["A=b=c", "B=", {"C": 1}], {"A": "b=c", "B": "", "C": "1"}),
        ("cores_by_role", ["Worker=1", "4", {"ps": 8}], {"chief": 4, "master": 4, "worker": 1, "ps": 8}),
    ],
)
def test_values_as_people_write_them(kind, written, read):
    assert KINDS[kind].read(written, "/base/job") == read


@pytest.mark.parametrize(
    ("kind", "written", "message"),
    [
        ("size", "4x", "'4x' is not a size. Write it like 512Mi, 4Gi or 4G."),
        ("size", 4096, "'4096' has no unit. Write it like 512Mi, 4Gi or 4G."),
        ("size", "1,5G", "'1,5G' is not a size. Write it like 512Mi, 4Gi or 4G."),
        ("size", "0Gi", "a size of 0 leaves no room. Write it like 512Mi or 4Gi."),
        ("cores", "0", "'0' is not a number of cores. Write it like 4, 0.5 or 500m."),
        ("count", "-1", "'-1' is not a whole number from 0 up. Write it like 4."),
        ("count", 2.5, "'2.5' is not a whole number from 0 up. Write it like 4."),
        ("count", True, "'True' is not a whole number from 0 up. Write it like 4."),
        ("switch", "2", "'2' is neither true nor false. Write one of those."),
        ("duration", "1:30", "'1:30' is not a duration. Write it like 90s, 15m or 2h."),
        ("duration", "1 30", "'1 30' is not a duration. Write it like 90s, 15m or 2h."),
        ("duration", float("inf"), "'inf' is not a duration. Write it like 90s, 15m or 2h."),
        ("limit", "0s", "a limit of 0 would stop the job at once. For no limit, write none."),
        ("text", " ", "it is empty. Give a value, or leave it out."),
        ("text", "a\0", "it holds a NUL character, which no process can be given. Remove it."),
        ("text", {"a": 1}, "expected one value, but found a mapping. If it is meant as text, put it in quotes."),
        ("words", "echo 'a", "no closing quotation. Close the quote, or write a list of words."),
        ("cores_by_role", "wroker=2", "TensorFlow has no role 'wroker'. Did you mean worker?"),
        ("variables", "1A=secret", "'1A' is not a usable name. Use letters, digits and _, and no digit first."),
        ("variables", "NEVER_SET", "'NEVER_SET' has no '=', and no such variable is set. Write it as K=V."),
    ],
)
def test_bad_value_is_refused_with_the_fix(kind, written, message):
    with pytest.raises(BadValue) as caught:
        KINDS[kind].read(written, "/base")
    assert str(caught.value) == message


@pytest.mark.parametrize("name", ["../x", "-x", "a b", "a\n", "x" * 64, "", "é"])
def test_job_name_cannot_be_a_path_or_a_flag(name):
    assert not values.is_job_name(name)


def test_bare_variable_passes_on_the_callers_own(monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    assert values.VARIABLES.read("TOKEN", "") == {"TOKEN": "abc"}


def test_numpys_numbers_are_read_as_they_print():
    assert [values.text(each) for each in (numpy.float32(0.1), numpy.int64(4))] == ["0.1", "4"]
