"""Whether this user can run jobs on this cluster. No application is submitted, and only tfrun's own folder is made."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tfrun.backends.base import Check
from tfrun.backends.yarn import admission, login
from tfrun.backends.yarn.container.jvm import HadoopError
from tfrun.backends.yarn.container.launching import RECORDS
from tfrun.backends.yarn.container.tokens import is_secure
from tfrun.backends.yarn.session import Session, open_session
from tfrun.config.layers import Layer
from tfrun.config.scripts import find_python
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.units import format_bytes, name_some, plural
from tfrun.packing import environments

_ASK_ADMINS = "Ask the cluster's admins."


def checks(settings: Layer) -> Iterator[Check]:
    try:
        session = open_session(settings)
    except (BackendError, BadInput) as error:
        yield Check.failed("login", error)
        return
    yield _attempt("login", lambda: _login(session, settings))
    yield _attempt("files", lambda: _files(session))
    yield (cluster := _attempt("cluster", lambda: _cluster(session)))
    yield _memory(session)
    # Each call to a ResourceManager that is down takes a while to fail.
    if cluster.ok:
        yield _attempt("queue", lambda: _queue(session, settings.get("queue")))
    yield _attempt("python", lambda: _python(settings))


def _login(session: Session, settings: Layer) -> Check:
    if not is_secure(session.jvm):
        return Check("login", f"{session.user}, without Kerberos")
    if keytab := login.keytab_of(settings):
        return Check("login", f"{session.user}, with the keytab {keytab[0]}")
    return Check("login", f"{session.user}, with no keytab, so a job can last only as long as its tokens")


def _files(session: Session) -> Check:
    # Only a write shows that the data nodes can be reached, and that the quota has room.
    probe = f"{session.root}/doctor"
    try:
        with session.files.replacing(probe) as file:
            file.write(b"probe")
        session.files.remove(probe)
    except HadoopError as error:
        return Check.failed("files", error, "Set TFRUN_STAGING_DIR to a folder that you can write.")
    if not is_secure(session.jvm):
        return Check("files", f"{session.root} is writable")
    login.collect_tokens(session.jvm, [session.root])
    return Check("files", f"{session.root} is writable, and gives delegation tokens")


def _cluster(session: Session) -> Check:
    _, limits = admission.new_application(session, None, with_gpus=True, with_labels=True)
    with session.asking("list the nodes") as yarn:
        state = f"{RECORDS}.NodeState"
        nodes = len(yarn.getNodeReports(session.jvm.array(state, [session.jvm.java(state).RUNNING])))
    if not nodes:
        return Check("cluster", "no node is running", _ASK_ADMINS)
    largest = f"{format_bytes(limits.memory_mb * 2**20)}, {plural(limits.vcores, 'vcore')}"
    gpus = plural(limits.gpus, "GPU") if limits.gpus else "no GPU"
    labels = name_some(sorted(limits.labels), 12) if limits.labels else "none"
    return Check("cluster", f"{plural(nodes, 'node')}; largest container: {largest} and {gpus}; labels: {labels}")


def _memory(session: Session) -> Check:
    conf = session.jvm.conf
    if not conf.getBoolean("yarn.nodemanager.vmem-check-enabled", True):
        return Check("memory", "virtual memory is not limited")
    ratio = conf.get("yarn.nodemanager.vmem-pmem-ratio", "2.1")
    words = f"if the nodes have these settings, they kill a task whose address space passes {ratio} times its --memory"
    return Check("memory", f"{words}. CUDA's always does: ask for yarn.nodemanager.vmem-check-enabled=false")


def _queue(session: Session, name: str | None) -> Check:
    if name:
        _, limits = admission.new_application(session, name, with_gpus=False, with_labels=False)
        refusal = admission.queue_refusal(limits, name)
        return Check.failed("queue", refusal) if refusal else Check("queue", f"you may submit to {name}")
    with session.asking("list the queues") as yarn:
        allowed = sorted(
            each.getQueueName().removeprefix("root.") for each in yarn.getQueueAclsInfo() if each.getUserAcls()
        )
    if not allowed:
        return Check("queue", "you may submit to none", _ASK_ADMINS)
    return Check("queue", f"none is chosen, so YARN picks; you may submit to {name_some(allowed, 12)}")


def _python(settings: Layer) -> Check:
    python = find_python(settings.get("python"))
    if python is None:
        return Check("python", f"{settings.get('python')} was not found", "Set `python:` to the one to ship.")
    target = environments.Target(
        python=python, ship_python=settings.get("ship_python"), node_python=settings.get("node_python")
    )
    return Check("python", f"jobs would get {environments.check(target)}")


def _attempt(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except (BackendError, BadInput) as error:
        return Check.failed(name, error)
