"""Writing a user's files into the test's own folder, and reading what is wrong with them."""

import textwrap
from pathlib import Path

import pytest

from tfrun.core.errors import BadInput


def write(name, content="pass\n"):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return str(path)


def problems(read, *args, **kwargs):
    with pytest.raises(BadInput) as caught:
        read(*args, **kwargs)
    return list(caught.value.problems)
