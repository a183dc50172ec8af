"""The kinds of value that only YARN options take."""

from __future__ import annotations

import re
from typing import Any

from tfrun.config.values import LOCATION, STRING, URL, BadValue, Kind, text

# Before the folder of an environment that the nodes already have.
ON_NODES = "node:"


def _matching(pattern: str, metavar: str, example: str) -> Kind:
    def read(value: Any, base: str) -> str:
        if not re.fullmatch(pattern, text(value)):
            raise BadValue(f"{text(value)!r} cannot be used here. Write it like {example}.", value)
        return text(value)

    return Kind(read, STRING, metavar)


def _environment(value: Any, base: str) -> str:
    if text(value).startswith(ON_NODES):
        return ON_NODES + str(NODE_PATH.read(text(value).removeprefix(ON_NODES), base))
    return str(LOCATION.read(value, base))


NODE_PATH = _matching(r"/.+", "PATH", "/opt/python3.11, from the root")
NODE_LABEL = _matching(r"([A-Za-z0-9][\w-]{0,254})?", "LABEL", "gpu, in letters, digits, dashes and underscores")
GRANTEE = _matching(r"\*|@?[^\s,@*][^\s,]*", "USER|@GROUP|*", "alice, @analysts or *, one at a time")
FILE_SYSTEM = _matching(URL + r"\S*", "URL", "hdfs://warehouse")
ENVIRONMENT = Kind(_environment, STRING, "ARCHIVE")
