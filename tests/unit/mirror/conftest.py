import pytest

from tfrun.runtime.storage import mirror, overwrites, pushing


@pytest.fixture(autouse=True)
def _no_clock(monkeypatch):
    """Nothing depends on how busy the machine is: a push waits for its pass, and a pass for no save."""
    monkeypatch.setattr(mirror, "PASS_TIMEOUT_S", 240)
    monkeypatch.setattr(pushing, "SAVE_TIMEOUT_S", 0)
    monkeypatch.setattr(pushing, "SETTLED_S", 240)
    monkeypatch.setattr(pushing, "LOG_INTERVAL_S", 240)
    monkeypatch.setattr(pushing, "IDLE_S", 480)
    monkeypatch.setattr(overwrites, "MOST_WAIT_S", 0)
    monkeypatch.setattr(overwrites, "HEAD_START_S", 240)
    monkeypatch.setattr(overwrites, "LONGEST_SAVE_S", 480)
