"""The default image: TensorFlow's own, in the version that the user has."""

from __future__ import annotations

import re
import subprocess
import sys

_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-macos", "tensorflow-aarch64")
_PRINT_VERSION = f"""
from importlib import metadata
for name in {_DISTRIBUTIONS}:
    for found in metadata.distributions(name=name):
        print(found.version)
"""


def tensorflow_version(python: str | None) -> str | None:
    """The version that `python` would run with, or else ours. Never imports TensorFlow."""
    for interpreter in dict.fromkeys(filter(None, [python, sys.executable])):
        try:
            printed = subprocess.run([interpreter, "-c", _PRINT_VERSION], capture_output=True, text=True).stdout
        except OSError:
            continue
        match = re.match(r"\d+\.\d+\.\d+(rc\d+)?", printed)
        if match:
            return match.group()
    return None


def default_image(version: str | None, with_gpus: bool, registry: str | None) -> str:
    name = f"tensorflow/tensorflow:{version or 'latest'}{'-gpu' if with_gpus else ''}"
    return f"{registry.rstrip('/')}/{name}" if registry else name
