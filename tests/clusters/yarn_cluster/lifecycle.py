"""Installing, starting, entering and removing a cluster."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator

from ..k8s_cluster.commands import ClusterError
from . import daemons, kerberos, settings, tools, web
from .cluster import Cluster, SecureCluster, is_up, wait_until_writable
from .layout import CACHE, EMPTY_NAMESPACES, LABEL, LABELLED_NODE, USERS, Site


def install(site: Site) -> None:
    with _lock("install"):
        tools.install(site.secure)


def up(site: Site, owner_pid: int = 0) -> None:
    """With an owner, the cluster ends when that process does, however it ends."""
    with _lock(site.folder.name):
        if is_up(site) and set(_hadoop_daemons(site)) <= set(daemons.running(site)):
            return
        _remove(site)
        install(site)
        try:
            _start(site, owner_pid)
        except BaseException:
            daemons.kill(site, *daemons.running(site))
            print(f"The YARN test cluster did not start. Its logs are in {site.folder / 'logs'}.", flush=True)
            raise


def down(site: Site) -> None:
    with _lock(site.folder.name):
        _remove(site)


@contextlib.contextmanager
def started(site: Site) -> Iterator[Cluster]:
    """A cluster that was already up is used and left up."""
    was_up = is_up(site)
    up(site, 0 if was_up else os.getpid())
    try:
        yield connect(site)
    finally:
        if not was_up:
            down(site)


def connect(site: Site) -> Cluster:
    return SecureCluster(site) if site.secure else Cluster(site)


def call(cluster: Cluster, argv: list[str]) -> int:
    """Run a command, or a shell, as a user on the cluster's edge node."""
    env = {name: value for name, value in os.environ.items() if name != "HADOOP_USER_NAME"} | cluster.env
    argv = argv or [env.get("SHELL", "sh")]
    try:
        process = subprocess.Popen(argv, env=env)
    except OSError as error:
        raise ClusterError(f"Could not run {argv[0]}: {error.strerror}") from error
    # Ctrl-C reaches the command too, which needs the cluster while it cleans up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    status = process.wait()
    return 128 - status if status < 0 else status


def _hadoop_daemons(site: Site) -> list[str]:
    return [*site.name_nodes, *site.resource_managers, settings.DATA_NODE, *site.nodes]


def _start(site: Site, owner_pid: int) -> None:
    site.folder.mkdir(mode=0o700)
    site.choose_ports()
    settings.write_all(site)
    daemons.prepare(site, owner_pid)
    for name in site.name_nodes:
        shutil.copytree(EMPTY_NAMESPACES / name, site.folder / name / "data")
    if site.secure:
        kerberos.start(site)
    # All at once: each waits for those that it needs.
    for name in _hadoop_daemons(site):
        daemons.start_hadoop(site, name)

    cluster = connect(site)
    cluster.activate(site.resource_managers[0])
    for name in site.name_nodes:
        wait_until_writable(site, name)
        hdfs = web.Hdfs(site.address(name, "web"))
        for shared in ("/tmp", "/app-logs"):
            hdfs.make_folder(shared, permission="1777")
        for user in USERS:
            hdfs.make_folder(f"/user/{user}", owner=user)
    if not site.secure:
        # Otherwise YARN lends the node to requests with no label.
        cluster.rest("add-node-labels", "POST", {"nodeLabelInfo": [{"name": LABEL, "exclusivity": True}]})
        cluster.rest(f"nodes/{site.address(LABELLED_NODE, 'rpc')}/replace-labels", "POST", labels=LABEL)
    (site.folder / "ready").touch()


def _remove(site: Site) -> None:
    if not os.path.lexists(site.folder):
        return
    # The folder says which processes to end, and anyone can write to its parent.
    if site.folder.lstat().st_uid != os.geteuid():
        raise ClusterError(f"{site.folder} belongs to another user. Remove it, and run this again.")
    daemons.kill(site, *daemons.running(site))
    # What a node has localized is read-only.
    subprocess.run(["chmod", "-R", "u+w", site.folder], check=True)
    shutil.rmtree(site.folder)


@contextlib.contextmanager
def _lock(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
