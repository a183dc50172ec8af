import pytest

from tests.unit.files import write


@pytest.fixture
def script():
    return write("train.py")
