"""What tfrun needs to know of a training framework. `tfrun.frameworks` has one value of this type for each."""

from __future__ import annotations

import re
from typing import Callable, Mapping, NamedTuple

from tfrun.core.cluster import Cluster


class Traits(NamedTuple):
    """What each role of one job does. The Policy has fields of these names, and explains them."""

    trainers: tuple[str, ...]
    deciders: tuple[str, ...]
    restart_alone: tuple[str, ...]
    collective: tuple[str, ...]
    followers: tuple[str, ...]
    expendable: tuple[str, ...]


class Member(NamedTuple):
    """One attempt of one task, as a member of its job."""

    job: str
    task: str
    attempt: int
    cluster: Cluster
    # As in RoleSpec and Policy.
    procs: int = 1
    own_launcher: bool = False
    max_restarts: int = 0


class Errors(NamedTuple):
    """How to read a task's errors. The strings are regular expressions."""

    # An exception only says that a peer was lost if this is found in "TYPE: TEXT".
    lost_peer: str
    # Found in the last lines of a process that the framework aborted because a peer was lost.
    aborted_for_peer: str
    # The start of any line that native code logs, and a whole line that logs an error.
    native_line: str
    native_error: str
    # What comes before the words that say what went wrong.
    preamble: str
    # The exit codes by which a script asks to be started again. The first is never the answer to a SIGTERM.
    restart_codes: tuple[int, ...]
    # The exception types whose own text has the cause and the fix.
    explained: tuple[str, ...]
    # Found in "TYPE: TEXT" of an exception that says that a process of the script's own was killed.
    child_killed: str = "(?!)"

    def only_lost_a_peer(self, exception: str, text: str) -> bool:
        return bool(re.search(self.lost_peer, f"{exception}: {text}"))


class Advice(NamedTuple):
    """A known failure, and the way out of it."""

    name: str
    # To find in the failure's message, and in its traceback or else its last lines.
    pattern: str
    # It may quote the pattern's groups.
    text: str
    # Must be in what the task logged as well, where the error alone could have many causes.
    logged: str = ""
    # For a task that exited 0 too early. The pattern is then to be found where its peer was waiting.
    left_early: bool = False


class Framework(NamedTuple):
    """A named tuple, because importing dataclasses would slow every agent's start."""

    # As in a job's spec, and as people write it.
    name: str
    title: str

    # Besides TensorBoard.
    roles: tuple[str, ...]
    # From the number of tasks of each role.
    traits: Callable[[Mapping[str, int]], Traits]
    # The roles whose addresses every task is given. The second argument is the spec's `evaluator_in_cluster`.
    cluster_roles: Callable[[Mapping[str, int], bool | None], list[str]]
    # Why no task could start with these numbers of tasks and addresses as long as this one.
    size_problems: Callable[[Mapping[str, int], str], list[str]]

    # What tells a task who it is and where its peers are, and every name that this can set.
    variables: Callable[[Member], dict[str, str]]
    variable_names: tuple[str, ...]
    # What keeps a task to this many cores.
    thread_variables: Callable[[int], dict[str, str]]

    errors: Errors
    # The first that matches wins.
    advice: tuple[Advice, ...]
    # Its top-level modules: a fork server imports them ahead, and a stack inside one is taken to wait for peers.
    modules: tuple[str, ...]
    # The folder of its input pipeline's code, and what to call that in a stack.
    input_pipeline: tuple[str, str]

    # The names that pip knows it by, and the default image of a version (None if unknown), with or without GPUs.
    distributions: tuple[str, ...]
    image: Callable[[str | None, bool], str]
    # A library that the GPU image of a version may lack, and the pip requirement that brings it. None if it is whole.
    gpu_library: Callable[[str | None], tuple[str, str] | None] = lambda version: None

    # `variables` as arguments, for `--cluster-flags`.
    flags: Callable[[Cluster, str], list[str]] = lambda cluster, task: []
    # Variables that the user's own win over. The second argument is a folder for caches, which outlives a restart.
    defaults: Callable[[Member, str], dict[str, str]] = lambda member, cache_dir: {}
    # Whether a task runs a process for each GPU.
    has_ranks: bool = False
    # Found in the innermost frame, as "FILE CODE", of a call that may spin a core or a GPU while it waits for peers.
    busy_wait: str = ""
