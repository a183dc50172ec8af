"""Expected failures. The command line prints them without a traceback and exits with their code."""

from __future__ import annotations


class TfrunError(Exception):
    """The base of every error that tfrun raises on purpose."""

    exit_code = 1

    def __init__(self, problem: str, fix: str = "") -> None:
        """`tfrun doctor` shows the two apart. With a `fix`, the `problem` has no full stop."""
        super().__init__(f"{problem}. {fix}" if fix else problem)
        self.problem, self.fix = problem, fix


class BadInput(TfrunError, ValueError):
    """Something that the user wrote is wrong. Nothing was started."""

    exit_code = 2

    def __init__(self, *problems: str, fix: str = "") -> None:
        super().__init__("\n".join(problems), fix)
        self.problems = (str(self),) if fix else problems


class NoSuchJob(BadInput):
    """No job has that name."""


class NameInUse(BadInput):
    """Another job already has that name."""


class CannotHold(BadInput):
    """The job could run, but not with `--hold`."""

    def __init__(self, obstacle: str, fix: str = "Leave it out") -> None:
        super().__init__(f"--hold: {obstacle}. {fix}, or give --hold none.")


class BackendError(TfrunError):
    """The backend could not be reached, or refused."""

    exit_code = 3


def missing_extra(who: str, package: str | None, extra: str) -> BackendError:
    return BackendError(f"{who} needs {package}", f"In a clone of tfrun, run: pip install '.[{extra}]'")
