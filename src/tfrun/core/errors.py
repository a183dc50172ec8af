"""Expected failures. The command line prints them without a traceback and exits with their code."""

from __future__ import annotations


class TfrunError(Exception):
    """The base of every error that tfrun raises on purpose."""

    exit_code = 1


class BadInput(TfrunError, ValueError):
    """Something that the user wrote is wrong. Nothing was started."""

    exit_code = 2

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class NoSuchJob(BadInput):
    """No job has that name."""


class NameInUse(BadInput):
    """Another job already has that name."""


class BackendError(TfrunError):
    """The backend could not be reached, or refused."""

    exit_code = 3


def missing_extra(who: str, package: str | None, extra: str) -> str:
    return f"{who} needs {package}. In a clone of tfrun, run: pip install '.[{extra}]'"
