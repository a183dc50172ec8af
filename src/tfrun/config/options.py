"""Every option of a job, once. Flags, job file keys, the JSON Schema and Python's arguments all come from here."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from tfrun.config import host_values, pod_values, shell_values, values, yarn_values
from tfrun.config.backends import (
    BACKENDS,
    CLUSTER_OPTIONS,
    ENVIRONMENT_OPTIONS,
    HOST_OPTIONS,
    IMAGE_OPTIONS,
    KUBERNETES_OPTIONS,
    LOCAL,
    QUEUE_OPTIONS,
    SLURM_OPTIONS,
    SSH_OPTIONS,
    YARN_OPTIONS,
)
from tfrun.config.values import Kind, choice, list_of, per_role
from tfrun.frameworks import FRAMEWORKS


def _backends() -> Kind:
    return choice(*BACKENDS, **{alias: name for name, kind in BACKENDS.items() for alias in kind.aliases})


# The table is read anew each time, since a test adds a row to it.
BACKEND = replace(_backends(), read=lambda value, base: _backends().read(value, base))
PARAMETERS = values.pairs(values.ANY_TEXT, "K=V", r"\w+", "letters, digits and _")

Path = str | os.PathLike[str]
Duration = str | float


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    section: str
    # Its spellings on the command line, besides `--its-name`. None if it is no flag.
    flags: tuple[str, ...] | None = ()
    default: Any = None
    # Its group in the table of backends, if not all of them honour it.
    only: str = ""
    in_files: bool = True


def _option(section: str, kind: Kind, help: str, **more: Any) -> Any:
    return field(default=None, metadata={"option": Option(kind, help, section, **more)})


def _only(group: str, kind: Kind, help: str, **more: Any) -> Any:
    """An option that only the backends with this group honour. The group is also its heading in `--help`."""
    return _option(group, kind, help, only=group, **more)


_on_kubernetes = partial(_only, KUBERNETES_OPTIONS)
_on_yarn = partial(_only, YARN_OPTIONS)
_on_clusters = partial(_only, CLUSTER_OPTIONS)

WHAT, TASKS, WHERE = "What to run", "Tasks", "Where"
DATA, FAULTS = "Variables, packages and data", "Faults and time limits"


@dataclass(kw_only=True)
class Role:
    """One role's settings, which win over the job's own."""

    count: int | None = _option(TASKS, values.COUNT, "How many tasks. Default: as for `workers`, or 1 of another role.")
    cpus: float | str | None = _option(TASKS, values.CORES, "Cores for each task.")
    memory: str | None = _option(TASKS, values.SIZE, "Memory for each task, such as 4Gi.")
    gpus: int | None = _option(TASKS, values.COUNT, "GPUs for each task.")
    script: Path | None = _option(WHAT, values.FILE, "A script in place of the job's program.")
    module: str | None = _option(WHAT, values.TEXT, "A module in place of the job's program.")
    command: Sequence[str] | str | None = _option(
        WHAT, shell_values.COMMAND, "A command in place of the job's program."
    )
    args: Sequence[Any] | str | None = _option(WHAT, shell_values.WORDS, "Arguments in place of the job's.")
    env: Mapping[str, Any] | None = _option(DATA, values.VARIABLES, "Variables, over the job's.")
    env_file: Sequence[Path] | Path | None = _option(DATA, list_of(values.FILE), "Files of K=V lines.")
    node_label: str | None = _on_yarn(yarn_values.NODE_LABEL, "Run on the nodes with this label.")
    environment: Path | None = _only(
        ENVIRONMENT_OPTIONS, yarn_values.ENVIRONMENT, "A ready environment in place of the job's."
    )
    pip: Sequence[str] | str | None = _only(
        ENVIRONMENT_OPTIONS, list_of(values.TEXT, "SPEC"), "Packages in place of the job's."
    )
    requirements: Sequence[Path] | Path | None = _only(
        ENVIRONMENT_OPTIONS, list_of(values.FILE), "Requirements in place of the job's."
    )


@dataclass(kw_only=True)
class Job:
    """The options of `tfrun run`. One left at None comes from the project's tfrun.yaml, or takes its default."""

    script: Path | None = _option(WHAT, values.FILE, "The Python script that every task runs.", flags=None)
    module: str | None = _option(WHAT, values.NAME, "Run a module, as `python -m` does.", flags=("-m",))
    command: Sequence[str] | str | None = _option(
        WHAT, shell_values.COMMAND, "Any command, run with no shell.", flags=None
    )
    args: Sequence[Any] | str | None = _option(WHAT, shell_values.WORDS, "The program's arguments.", flags=None)
    file: Path | None = _option(
        WHAT, values.FILE, "Read a job file or a TFJob; - is stdin.", flags=("-f",), in_files=False
    )
    param: Mapping[str, Any] | None = _option(
        WHAT, PARAMETERS, "Set a parameter of an OpenShift Template.", flags=("-p",), in_files=False
    )
    framework: str | None = _option(
        WHAT, choice(*FRAMEWORKS, torch="pytorch"), "Default: from the script's imports, or else tensorflow."
    )
    profile: str | None = _option(WHAT, values.NAME, "Use a profile of the project's tfrun.yaml.", in_files=False)
    name: str | None = _option(WHAT, values.JOB_NAME, "The job's name. Default: the script's, with a suffix.")
    if_exists: str | None = _option(
        WHAT, choice("fail", "attach", "replace"), "What to do if the name is in use.", default="fail"
    )

    label: Mapping[str, str] | None = _option(
        WHAT, pod_values.LABELS, "Label the job, and on Kubernetes every object of it."
    )
    notify: str | None = _option(
        WHAT, values.WEBHOOK, "Post to this webhook, such as Slack's, at the end and at a hang."
    )
    hold: Duration | None = _option(
        WHAT, values.DURATION_OR_NEVER, "Keep its machines and imports this long, for the next run with --hold."
    )

    workers: int | None = _option(
        TASKS,
        values.COUNT,
        "How many workers. Default: 2, or one for each GPU here, or 1 if the code shows no sign of distribution.",
        flags=("-w",),
    )
    procs: int | None = _option(
        TASKS, values.POSITIVE_COUNT, "Processes a task, for PyTorch. Default: one a GPU, or 1."
    )
    ps: int | None = _option(TASKS, values.COUNT, "How many parameter servers.")
    chief: bool | None = _option(TASKS, values.SWITCH, "Add a chief, besides the workers.")
    evaluator: bool | None = _option(TASKS, values.SWITCH, "Add an evaluator.")
    evaluator_in_cluster: bool | None = _option(
        TASKS, values.SWITCH, "List the evaluator in TF_CONFIG's cluster. Default: yes, unless there is a ps."
    )
    tensorboard: bool | None = _option(TASKS, values.SWITCH, "Run TensorBoard on the outputs.")
    stock_ps: bool | None = _option(TASKS, values.SWITCH, "Run a standard server in the ps tasks.")
    cluster_flags: bool | None = _option(
        TASKS, values.SWITCH, "Append --ps_hosts=, --worker_hosts=, --job_name= and --task_index=."
    )
    no_keras_patch: bool | None = _option(TASKS, values.SWITCH, "Leave Keras 3 as it is.")
    cpus: float | str | Mapping[str, float] | None = _option(
        TASKS, per_role(values.CORES), "Cores a task: 4 for the chief and workers, or ps=8 for a role."
    )
    memory: str | Mapping[str, str] | None = _option(TASKS, per_role(values.SIZE), "Memory a task, such as 4Gi.")
    gpus: int | Mapping[str, int] | None = _option(
        TASKS,
        per_role(values.COUNT),
        "GPUs a task. Default: none on a cluster; this machine's are shared out.",
    )
    roles: Mapping[str, Role | Mapping[str, Any]] | None = None

    env: Mapping[str, Any] | None = _option(
        DATA, values.VARIABLES, "Set a variable. A bare K passes on your own.", flags=("-e",)
    )
    env_file: Sequence[Path] | Path | None = _option(DATA, list_of(values.FILE), "Set variables from K=V lines.")
    pip: Sequence[str] | str | None = _option(DATA, list_of(values.TEXT, "SPEC"), "Install a package for the tasks.")
    requirements: Sequence[Path] | Path | None = _option(
        DATA, list_of(values.FILE), "Install a requirements file for the tasks.", flags=("-r",)
    )
    pip_index: str | None = _option(DATA, values.TEXT, "The URL of the package index. Default: pip's own.")
    python: Path | None = _option(DATA, values.PROGRAM, "The tasks' Python. Default: `python` on the PATH.")
    input: Mapping[str, Path] | None = _option(DATA, values.INPUTS, "Bring data, as NAME in TFRUN_INPUT_DIR.")
    store: Path | None = _option(DATA, values.LOCATION, "Keep outputs and logs under STORE/JOB/.")
    log_format: str | None = _option(
        DATA, choice("text", "json"), "How tasks write to a cluster's own logs.", default="text"
    )
    resume: Path | None = _option(DATA, values.SOURCE, "Start with a copy of that job's outputs, or that folder's.")
    project: Path | None = _option(DATA, values.PATH, "The project's folder. Default: tfrun.yaml's, or this one.")
    include: Sequence[Path] | Path | None = _option(DATA, list_of(values.PATH), "Count this as part of the project.")
    exclude: Sequence[str] | str | None = _option(
        DATA, list_of(values.TEXT, "PATTERN"), "Leave this out of the project, as in .gitignore."
    )

    max_restarts: int | None = _option(FAULTS, values.COUNT, "Restarts after crashes.", default=3)
    retry_errors: bool | None = _option(FAULTS, values.SWITCH, "Restart after the script's own errors too.")
    retry_on: Sequence[int] | int | None = _option(FAULTS, list_of(values.EXIT_CODE), "Restart on this exit code.")
    no_warm: bool | None = _option(FAULTS, values.SWITCH, "Have every start of a task import the framework anew.")
    timeout: Duration | None = _option(FAULTS, values.LIMIT, "Fail this long after the first start.")
    start_timeout: Duration | None = _option(
        FAULTS, values.LIMIT, "Fail if some tasks wait this long for the others.", default=1800.0
    )
    hang_timeout: Duration | None = _option(FAULTS, values.LIMIT, "Restart after this long with no progress.")
    evaluator_timeout: Duration | None = _option(
        FAULTS, values.DURATION, "How long the evaluator may go on after training.", default=300.0
    )
    grace: Duration | None = _option(FAULTS, values.DURATION, "From SIGTERM to SIGKILL.", default=5.0)

    backend: str | None = _option(WHERE, BACKEND, "Where to run; also TFRUN_BACKEND.", flags=("-b",), default=LOCAL)
    image: str | None = _option(WHERE, values.NAME, "The container image.", flags=("-i",), only=IMAGE_OPTIONS)
    namespace: str | None = _option(WHERE, values.NAME, "The namespace.", flags=("-n",), only=KUBERNETES_OPTIONS)
    context: str | None = _option(WHERE, values.NAME, "The kubeconfig context.", only=KUBERNETES_OPTIONS)
    queue: str | None = _option(
        WHERE, host_values.LINE, "The queue, or Slurm's partition, to wait in.", only=QUEUE_OPTIONS
    )

    registry: str | None = _on_kubernetes(values.NAME, "Take the default image from this registry.")
    mount: Sequence[str] | str | None = _on_kubernetes(list_of(pod_values.MOUNT), "Mount a volume claim.")
    secret: Sequence[str] | str | None = _on_kubernetes(
        list_of(pod_values.SECRET), "A Secret's keys as variables or, with a path, as files."
    )
    service_account: str | None = _on_kubernetes(pod_values.OBJECT_NAME, "Run as this account, with its token.")
    pull_secret: Sequence[str] | str | None = _on_kubernetes(
        list_of(pod_values.OBJECT_NAME), "A Secret for pulling the image."
    )
    node_selector: Mapping[str, str] | None = _on_kubernetes(pod_values.LABELS, "Run on nodes with this label.")
    toleration: Sequence[str] | str | None = _on_kubernetes(list_of(pod_values.TOLERATION), "Tolerate this taint.")
    priority_class: str | None = _on_kubernetes(pod_values.OBJECT_NAME, "The pods' PriorityClass.")
    annotation: Mapping[str, str] | None = _on_kubernetes(pod_values.ANNOTATIONS, "Annotate every pod.")
    open_port: Sequence[int] | int | None = _on_kubernetes(
        list_of(pod_values.PORT), "Let others reach this TCP port of the job's pods."
    )
    disk: str | None = _on_kubernetes(values.SIZE, "Local disk for each task: its packages, inputs and outputs.")
    pod_file: Path | None = _on_kubernetes(values.FILE, "A Pod to lay over the tasks' pods.")
    no_agent: bool | None = _on_kubernetes(values.SWITCH, "Plain pods, for any image. Nothing is restarted.")
    max_output_size: str | None = _on_kubernetes(
        values.SIZE, "The most outputs to hold when there is no --store.", default=5 * 2**30
    )
    keep: Duration | None = _on_kubernetes(
        values.DURATION_OR_NEVER, "Drop the outputs this long after the end, when there is no --store. Default: never."
    )
    ttl: Duration | None = _on_kubernetes(
        values.LIMIT, "How long after that the job's objects and logs are removed.", default=7 * 86400.0
    )

    max_project_size: str | None = _on_clusters(values.SIZE, "The most code to send.", default=100 * 2**20)
    # Kubernetes takes a minute and a half to replace a supervisor whose node has died, and tasks should outlast that.
    lost_timeout: Duration | None = _on_clusters(
        values.DURATION, "How long a task may be out of touch before it is replaced.", default=120.0
    )

    node_label: str | Mapping[str, str] | None = _on_yarn(
        per_role(yarn_values.NODE_LABEL), "Run the chief and workers, or a role, on the nodes with this label."
    )
    environment: Path | Mapping[str, Path] | None = _only(
        ENVIRONMENT_OPTIONS,
        per_role(yarn_values.ENVIRONMENT, everyone=True),
        "A ready pex, conda-pack or venv archive, or node:FOLDER for one that the nodes have.",
    )
    ship_python: Path | None = _only(
        ENVIRONMENT_OPTIONS, values.PATH, "Ship this relocatable Linux Python, not the local one."
    )
    node_python: str | None = _only(
        ENVIRONMENT_OPTIONS, yarn_values.NODE_PATH, "Use this Python of the nodes, and ship only packages."
    )
    name_node: Sequence[str] | str | None = _on_yarn(
        list_of(yarn_values.FILE_SYSTEM), "Get a delegation token for this file system too."
    )
    keytab: Path | None = _on_yarn(values.FILE, "Log in with this keytab, and renew tokens; also TFRUN_KEYTAB.")
    principal: str | None = _on_yarn(values.NAME, "The keytab's principal; also TFRUN_PRINCIPAL.")
    view_acl: Sequence[str] | str | None = _on_yarn(list_of(yarn_values.GRANTEE), "Let them see the application.")
    modify_acl: Sequence[str] | str | None = _on_yarn(list_of(yarn_values.GRANTEE), "Let them kill the application.")
    master_memory: str | None = _on_yarn(values.SIZE, "Memory for the ApplicationMaster.", default=2**30)

    login: str | None = _only(SLURM_OPTIONS, host_values.HOST, "Submit through this login node, by ssh.")
    account: str | None = _only(SLURM_OPTIONS, host_values.LINE, "The account to charge.")
    time: Duration | None = _only(
        SLURM_OPTIONS, host_values.TIME, "One allocation's limit. Default: 4h, or the queue's own if that is less."
    )
    sbatch: Sequence[str] | str | None = _only(SLURM_OPTIONS, host_values.SBATCH, "Any other option of sbatch.")
    hosts: Sequence[str] | str | None = _only(SSH_OPTIONS, host_values.HOSTS, "The machines, as ssh takes them.")
    interface: str | None = _only(HOST_OPTIONS, values.NAME, "The network interface by which tasks meet.")
    setup: str | None = _only(
        HOST_OPTIONS, shell_values.SHELL_LINES, "Shell commands to run first, such as `module load cuda`."
    )


def _options_of(cls: type[Job] | type[Role]) -> dict[str, Option]:
    return {each.name: each.metadata["option"] for each in fields(cls) if each.metadata}


JOB_OPTIONS = _options_of(Job)
ROLE_OPTIONS = _options_of(Role)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(options: Job | Role) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None}
