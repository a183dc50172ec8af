"""The patterns of .gitignore, .tfrunignore and `--exclude`."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable
from typing import Any

from tfrun.core.errors import BadInput
from tfrun.runtime.debug import suppress

# A folder, and the patterns that hold below it.
Rules = list[tuple[str, Any]]

# pathspec also matches what lies under a match, so `!*/` would take back every file or none. Git matches each name
# alone as it walks. These end every path and pattern, which makes pathspec do the same.
_FOLDER_END, _FILE_END = "\x01", "\x02"


def is_ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    """As in git, the last pattern that matches decides, and deeper files come later. Its folders are not looked at."""
    marked = path + (_FOLDER_END if is_folder else _FILE_END)
    for folder, spec in reversed(rules):
        verdict = spec.check_file(marked[len(folder.rstrip("/")) + 1 :]).include
        if verdict is not None:
            return bool(verdict)
    return False


def rules_above(root: str, names: tuple[str, ...]) -> Rules:
    """Those between a repository's top and a project inside it. None hold if they ignore the whole project.

    With .gitignore come the user's own rules for git, which is where private files are often named.
    """
    folders = [root]
    while not os.path.exists(os.path.join(folders[0], ".git")):
        if os.path.dirname(folders[0]) == folders[0]:
            return []
        folders.insert(0, os.path.dirname(folders[0]))
    rules = rules_in(folders[0], _private_files(folders[0])) if ".gitignore" in names else []
    for inner in folders[1:]:
        rules += rules_in(os.path.dirname(inner), names)
        if is_ignored(inner, True, rules):
            return []
    return rules


def _private_files(top: str) -> tuple[str, ...]:
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    chosen = git_output(top, "config", "--path", "core.excludesFile").rstrip("\n")
    return chosen or usual, git_output(top, "rev-parse", "--git-path", "info/exclude").rstrip("\n")


def git_output(folder: str, *arguments: str) -> str:
    """Empty without git, or outside a repository."""
    # A repository's settings could otherwise have git run a program.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    with suppress(OSError):
        return os.fsdecode(subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).stdout)
    return ""


def rules_in(folder: str, names: tuple[str, ...]) -> Rules:
    """Those of the files of these names. Raises BadInput."""
    rules = []
    for path in (os.path.join(folder, name) for name in names):
        # Git takes any bytes, as in a comment.
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
            if "\0" in text:
                raise BadInput(f"{path}: it is not UTF-8 text, so it would leave nothing out. Save it as UTF-8.")
            rules.append((folder, patterns(text.splitlines())))
    return rules


def patterns(lines: Iterable[str]) -> Any:
    from pathspec import GitIgnoreSpec

    usable = []
    for line in filter(None, map(_with_end, lines)):
        # Git passes over a pattern that it cannot read.
        with suppress(ValueError, re.error):
            GitIgnoreSpec.from_lines([line])
            usable.append(line)
    return GitIgnoreSpec.from_lines(usable)


def _with_end(line: str) -> str:
    line = re.sub(r"^(!?)\./", r"\1/", re.sub(r"(?<!\\)\s+$", "", line))
    pattern = re.sub(r"/\*\*$", "/**/*", line.rstrip("/"))
    return pattern and pattern + (_FOLDER_END if line.endswith("/") else f"[{_FOLDER_END}{_FILE_END}]")
