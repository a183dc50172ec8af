"""The kinds of value that only the options of Slurm and SSH take."""

from __future__ import annotations

import os
import re
import shlex
from typing import Any

from tfrun.config.text_files import read_text, shown
from tfrun.config.values import DURATION, STRING, BadValue, Kind, items_of, text

_STRINGS = {"anyOf": [STRING, {"type": "array", "items": STRING}]}


def _host(value: Any, base: str = "") -> str:
    host = text(value).strip()
    # Brackets belong only around an IPv6 address.
    if re.search(r"[\[\]]", re.sub(r"\[[\w.%]*:[\w.%]*:[\w.:%]*\]", "", host)):
        raise BadValue(f"{host!r} is not a host: tfrun takes no ranges or groups. Name each host.", value)
    if host.isdigit() or not re.fullmatch(r"[\w\[][\w.@:%/\[\]+-]*", host, re.ASCII):
        raise BadValue(f"{host!r} is not a host. Write it as for ssh, like gpu1 or alice@10.0.0.5.", value)
    if re.fullmatch(r"[^:/]+:\d+", host):
        raise BadValue(f"ssh takes no port in {host!r}. Write ssh://{host}, or leave out a count of slots.", value)
    return host


def _hosts(value: Any, base: str) -> list[str]:
    found = []
    for item in items_of(value, may_wrap=True):
        if text(item).startswith("@"):
            found += _hosts_in(os.path.join(base, os.path.expanduser(text(item)[1:])))
        else:
            found += [_host(each) for each in text(item).split(",") if each.strip()]
    if not found:
        raise BadValue("it names no host. Write it like a,b or @FILE.", value)
    return list(dict.fromkeys(found))


def _hosts_in(path: str) -> list[str]:
    found = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # As in a hostfile for MPI, DeepSpeed or Horovod. tfrun finds each host's room itself.
        names = re.sub(r"\s(max[_-])?slots=\d+", "", line.partition("#")[0])
        try:
            found += [_host(each) for each in names.split(",") if each.strip()]
        except BadValue as error:
            raise BadValue(f"{shown(path)}:{number}: {error} Put one on each line.") from error
    return found


def _one_line(value: Any, base: str = "") -> str:
    if not text(value).strip() or re.search(r"[\r\n]", text(value).strip()):
        raise BadValue("a batch script needs this as one line that is not empty. Correct it.", value)
    return text(value).strip()


def _sbatch(value: Any, base: str) -> list[list[str]]:
    """The words of each option. One item may hold several, unless it is `--name=value`, whose value is as typed.

    Quotes around all of such a value are dropped, as in a batch script.
    """
    options: list[list[str]] = []
    for item in items_of(value, may_wrap=True):
        line = _one_line(item)
        try:
            is_as_typed = re.fullmatch(r"""--[\w-]+=(?!"[^"]*"$|'[^']*'$)((?! -).)*""", line)
            words = [line] if is_as_typed else shlex.split(line)
        except ValueError as error:
            raise BadValue(f"{str(error).lower()}. Close the quote.", item) from error
        if not words[0].startswith("-") or words[0].strip("-") == "":
            raise BadValue(f"{line!r} is not an option of sbatch. Write it like --sbatch=--qos=high.", item)
        for word in words:
            options.append([word]) if word.startswith("-") else options[-1].append(word)
    return options


def _time(value: Any, base: str) -> float:
    as_slurm = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", value.strip()) if isinstance(value, str) else None
    if as_slurm:
        seconds = sum(int(part or 0) * unit for part, unit in zip(as_slurm.groups(), (86400, 3600, 60, 1), strict=True))
    else:
        seconds = DURATION.read(value, base)
    if seconds < 60:
        raise BadValue(
            "Slurm's shortest limit is a minute, and a bare number is seconds. Write it like 30m or 4h.", value
        )
    return float(seconds)


HOST = Kind(_host, STRING, "HOST")
HOSTS = Kind(_hosts, _STRINGS, "A,B|@FILE", repeatable=True)
LINE = Kind(_one_line, {"type": ["string", "number"]}, "NAME")
SBATCH = Kind(_sbatch, _STRINGS, "OPTION", repeatable=True)
TIME = Kind(_time, DURATION.schema, "DURATION")
