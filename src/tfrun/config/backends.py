"""The table of backends. Code outside `tfrun.backends` goes by these traits, and never by a backend's name."""

from __future__ import annotations

from typing import NamedTuple

LOCAL, KUBERNETES, YARN, SLURM, SSH = "local", "kubernetes", "yarn", "slurm", "ssh"
# The groups of options that only some backends honour. Most are also headings in `--help`.
CLUSTER_OPTIONS, KUBERNETES_OPTIONS, YARN_OPTIONS = "Every cluster", "Kubernetes", "YARN"
SLURM_OPTIONS, SSH_OPTIONS, HOST_OPTIONS, ENVIRONMENT_OPTIONS = "Slurm", "SSH", "Slurm and SSH", "YARN and SSH"
IMAGE_OPTIONS, QUEUE_OPTIONS = "Kubernetes and Slurm", "Kubernetes, YARN and Slurm"


class BackendKind(NamedTuple):
    # As in "jobs on Kubernetes".
    title: str
    # Its subclass of backends.base.Backend, as MODULE:CLASS. It is imported when first needed.
    implementation: str
    aliases: tuple[str, ...] = ()
    option_groups: tuple[str, ...] = ()
    # Its tasks run on this machine, in the user's own folder and Python, and Ctrl-C on `run` cancels its jobs.
    is_local: bool = False
    # Its tasks run in container images.
    runs_images: bool = False
    # It sends the user's Python environment to its tasks.
    ships_python: bool = False
    # It takes `--hold`.
    holds: bool = False


BACKENDS = {
    LOCAL: BackendKind("this machine", "tfrun.backends.local.backend:LocalBackend", is_local=True, holds=True),
    KUBERNETES: BackendKind(
        "Kubernetes",
        "tfrun.backends.kubernetes.backend:KubernetesBackend",
        aliases=("k8s",),
        option_groups=(CLUSTER_OPTIONS, KUBERNETES_OPTIONS, IMAGE_OPTIONS, QUEUE_OPTIONS),
        runs_images=True,
        holds=True,
    ),
    YARN: BackendKind(
        "YARN",
        "tfrun.backends.yarn.backend:YarnBackend",
        option_groups=(CLUSTER_OPTIONS, YARN_OPTIONS, ENVIRONMENT_OPTIONS, QUEUE_OPTIONS),
        ships_python=True,
        holds=True,
    ),
    SLURM: BackendKind(
        "Slurm",
        "tfrun.backends.slurm.backend:SlurmBackend",
        option_groups=(CLUSTER_OPTIONS, SLURM_OPTIONS, HOST_OPTIONS, IMAGE_OPTIONS, QUEUE_OPTIONS),
        holds=True,
    ),
    SSH: BackendKind(
        "SSH",
        "tfrun.backends.ssh.backend:SshBackend",
        option_groups=(CLUSTER_OPTIONS, SSH_OPTIONS, HOST_OPTIONS, ENVIRONMENT_OPTIONS),
        holds=True,
    ),
}
