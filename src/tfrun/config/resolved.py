"""A job's options once they are read, merged and given their defaults. `options.py` says what each means."""

from __future__ import annotations

from typing import TypedDict

from tfrun.config.layers import Layer
from tfrun.config.options import JOB_OPTIONS


class Mount(TypedDict):
    claim: str
    path: str
    read_only: bool


class SecretUse(TypedDict):
    name: str
    # Where its keys are files. With none they are variables.
    path: str | None


class Options:
    """Paths are absolute, sizes are bytes and times are seconds. What is set for each role is in the JobSpec."""

    name: str | None
    if_exists: str
    hold: float | None
    notify: str | None
    backend: str
    project: str
    python: str | None
    tensorboard: bool | None
    pip: list[str] | None
    requirements: list[str] | None
    pip_index: str | None
    input: dict[str, str] | None
    store: str | None
    resume: str | None
    include: list[str] | None
    exclude: list[str] | None
    max_restarts: int
    retry_errors: bool | None
    retry_on: list[int] | None
    start_timeout: float | None
    queue: str | None
    max_project_size: int
    lost_timeout: float

    image: str | None
    namespace: str | None
    registry: str | None
    mount: list[Mount] | None
    secret: list[SecretUse] | None
    service_account: str | None
    pull_secret: list[str] | None
    node_selector: dict[str, str] | None
    toleration: list[dict[str, str]] | None
    priority_class: str | None
    label: dict[str, str] | None
    annotation: dict[str, str] | None
    open_port: list[int] | None
    disk: int | None
    pod_file: str | None
    no_agent: bool | None
    max_output_size: int
    keep: float | None
    ttl: float | None

    ship_python: str | None
    node_python: str | None
    name_node: list[str] | None
    keytab: str | None
    principal: str | None
    view_acl: list[str] | None
    modify_acl: list[str] | None
    master_memory: int

    login: str | None
    account: str | None
    time: float | None
    # The words of each option.
    sbatch: list[list[str]] | None
    interface: str | None
    setup: str | None

    def __init__(self, settings: Layer) -> None:
        for name in self.__annotations__:
            setattr(self, name, settings.get(name, JOB_OPTIONS[name].default))
