import pytest


@pytest.fixture(autouse=True)
def _no_bug_is_swallowed(caplog):
    """The reconciler survives any exception, and logs a traceback for those that are its own fault."""
    yield
    for record in caplog.get_records("call"):
        if record.exc_info:
            raise record.exc_info[1]
