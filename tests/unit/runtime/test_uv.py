"""uv installs what pip would: nothing that the base Python has, and from pip's own index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.packing.tiny import wheel
from tfrun.runtime import packages


@pytest.fixture(autouse=True)
def _wheels_only(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))


def install(*arguments):
    """Return what each new package says installed it."""
    packages.install(sys.executable, os.path.abspath("overlay"), list(arguments), may_use_uv=True)
    found = Path("overlay").glob("lib/*/site-packages/*.dist-info")
    return {each.name.partition("-")[0]: (each / "INSTALLER").read_text().strip() for each in found}


def test_a_dependency_that_the_base_has_is_not_installed_again_unless_it_is_too_old():
    wheel("click", "999.0", code="NEW = True")
    wheel("psutil", "999.0")
    tiny = wheel("tiny", requires=["click>=999", "psutil"])

    assert install("--no-index", "--find-links=wheels", tiny) == {"tiny": "uv", "click": "uv"}
    subprocess.run(["overlay/bin/python", "-c", "import click, psutil; click.NEW, psutil.Process"], check=True)


def test_pips_settings_are_passed_on_or_else_pip_is_used(monkeypatch):
    wheel("tiny")
    monkeypatch.setenv("PIP_FIND_LINKS", os.path.abspath("wheels"))
    assert install("--no-index", "tiny") == {"tiny": "uv"}
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    assert install("--no-index", "tiny") == {"tiny": "pip"}
