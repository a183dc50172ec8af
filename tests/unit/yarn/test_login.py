"""What is found wrong with a keytab before Java is started."""

from pathlib import Path

import pytest

from tfrun.backends.yarn.login import keytab_of
from tfrun.core.errors import BadInput


@pytest.fixture(autouse=True)
def _keytabs(monkeypatch):
    for name in ("TFRUN_KEYTAB", "TFRUN_PRINCIPAL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("mine.keytab", "team.keytab"):
        Path(name).write_bytes(b"\x05\x02")
    Path("password.txt").write_text("hunter2")


def test_options_win_over_the_variables(monkeypatch):
    assert keytab_of({"keytab": None}) is None

    monkeypatch.setenv("TFRUN_KEYTAB", "team.keytab")
    monkeypatch.setenv("TFRUN_PRINCIPAL", "team")

    assert keytab_of({}) == (str(Path.cwd() / "team.keytab"), "team")
    assert keytab_of({"keytab": "mine.keytab", "principal": "me"}) == (str(Path.cwd() / "mine.keytab"), "me")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"principal": "me"}, "me has no keytab. Add --keytab"),
        ({"keytab": "mine.keytab"}, "mine.keytab has no principal. Add --principal"),
        ({"keytab": "gone", "principal": "me"}, "gone cannot be read: No such file"),
        ({"keytab": ".", "principal": "me"}, "cannot be read: Is a directory"),
        ({"keytab": "password.txt", "principal": "me"}, "password.txt is not a keytab"),
    ],
)
def test_a_keytab_that_cannot_work_is_refused(settings, problem):
    with pytest.raises(BadInput, match=problem):
        keytab_of(settings)
