"""The ApplicationMaster's calls to the ResourceManager and the NodeManagers. Any of them may block for minutes."""

from __future__ import annotations

import queue
import threading
import time
from typing import Any, Callable, NamedTuple

from tfrun.backends.yarn.container import launching, layout
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles
from tfrun.backends.yarn.container.jvm import HadoopError, Jvm, explained
from tfrun.backends.yarn.container.launching import RECORDS
from tfrun.runtime.debug import complain, suppress

_CLIENTS = "org.apache.hadoop.yarn.client.api"
_HEARTBEAT_S, _EAGER_HEARTBEAT_S = 1.0, 0.1
_STARTS_AT_ONCE = 32
_RESOURCES_FRESH_S = 5.0
# After these the ResourceManager has given this ApplicationMaster up, and may have started another.
_DISOWNED = {"ApplicationAttemptNotFoundException", "InvalidToken"}
_REFUSED = {"InvalidResourceRequestException", "InvalidLabelResourceRequestException"}


class Grant(NamedTuple):
    id: str
    node: str
    role: str
    container: Any


class Exit(NamedTuple):
    id: str
    status: int
    diagnostics: str


class News(NamedTuple):
    grants: list[Grant]
    exits: list[Exit]
    # Containers of an earlier ApplicationMaster.
    survivors: list[str]
    # Why the ResourceManager will not take the requests.
    refusal: str = ""


class Managers:
    def __init__(self, jvm: Jvm, files: HadoopFiles, job: layout.YarnDocument) -> None:
        self._jvm, self._files, self._job = jvm, files, job
        # Grants are matched by priority, since YARN rounds their sizes up.
        self._roles = list(job["roles"])
        self._asked: dict[str, list[Any]] = {role: [] for role in self._roles}
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._resources: dict[str, tuple[float, dict[str, Any]]] = {}
        self._starting = threading.Semaphore(_STARTS_AT_ONCE)
        self._woken, self._beating = threading.Event(), threading.Lock()
        self._hurried_beats = 0
        jvm.conf.set("yarn.client.nodemanager-connect.max-wait-ms", "20000")
        jvm.conf.set("yarn.client.nodemanager-connect.retry-interval-ms", "2000")
        with explained("start YARN's clients"):
            self._scheduler = jvm.java(f"{_CLIENTS}.AMRMClient").createAMRMClient()
            self._nodes = jvm.java(f"{_CLIENTS}.NMClient").createNMClient()
            for client in (self._scheduler, self._nodes):
                client.init(jvm.conf)
                client.start()
            self._nodes.cleanupRunningContainersOnStop(False)

    def register(self, host: str, port: int) -> list[str]:
        """Return the containers that an earlier ApplicationMaster has left running."""
        with explained("register with the ResourceManager"):
            reply = self._scheduler.registerApplicationMaster(host, port, "")
            if any(role["gpus"] for role in self._job["roles"].values()):
                launching.learn_resource_types(self._jvm, reply.getResourceTypes())
            return [each.getId().toString() for each in reply.getContainersFromPreviousAttempts()]

    def unregister(self, final_status: str, diagnostics: str) -> None:
        self._beating.acquire()  # For good: a heartbeat after this is an error.
        with explained("tell the ResourceManager of the end"):
            verdict = self._jvm.java(f"{RECORDS}.FinalApplicationStatus").valueOf(final_status)
            # Py4J cannot send the surrogates that stand for bytes which are not UTF-8.
            text = diagnostics.encode(errors="backslashreplace").decode()
            self._scheduler.unregisterApplicationMaster(verdict, text, "")

    def use(self, job: layout.YarnDocument) -> None:
        """Start containers with this job's files from now on. Its roles are the last one's."""
        self._job, self._resources = job, {}

    def request(self, role: str) -> None:
        """Does not block."""
        self._soon(lambda: self._add_request(role))

    def release(self, container_id: str) -> None:
        """Does not block."""
        self._soon(lambda: self._scheduler.releaseAssignedContainer(self._container_id(container_id)))

    def blacklist(self, host: str, is_listed: bool) -> None:
        """Put a node on the application's blacklist, or take it off. Does not block."""

        def update() -> None:
            hosts = self._jvm.java("java.util.Collections").singletonList(host)
            self._scheduler.updateBlacklist(*((hosts, None) if is_listed else (None, hosts)))

        self._soon(update)

    def hurry(self) -> None:
        """News is expected, such as a container's exit. Does not block."""
        self._hurried_beats = int(_HEARTBEAT_S / _EAGER_HEARTBEAT_S)
        self._woken.set()

    def keep_beating(self, tell: Callable[[News], None]) -> None:
        """Return only when this ApplicationMaster cannot go on."""
        while self._jvm.is_alive:
            self._woken.clear()
            try:
                with self._beating, explained("reach the ResourceManager"):
                    news = self._beat()
                if any(news):
                    tell(news)
            except HadoopError as error:
                complain(str(error))
                if error.kinds & _DISOWNED:
                    return
                if error.kinds & _REFUSED:
                    tell(News([], [], [], str(error).partition(": ")[2]))
            is_eager, self._hurried_beats = self._hurried_beats > 0, self._hurried_beats - 1
            self._woken.wait(_EAGER_HEARTBEAT_S if is_eager else _HEARTBEAT_S)

    def start(self, grant: Grant, arguments: list[str], tokens: bytes) -> None:
        with self._starting, explained(f"start a container on {grant.node}"):
            context = launching.launch_context(self._jvm, self._job, self._resources_of(grant.role), arguments, tokens)
            self._nodes.startContainer(grant.container, context)

    def look_at(self, container_id: str, node: str) -> Exit:
        """A NodeManager knows why it is killing a container before the ResourceManager does."""
        with explained(f"ask {node} about {container_id}"):
            node_id = self._jvm.java(f"{RECORDS}.NodeId").fromString(node)
            return _exit(self._nodes.getContainerStatus(self._container_id(container_id), node_id))

    def _resources_of(self, role: str) -> dict[str, Any]:
        """A node refuses a file whose time has changed, and an input's may have since the job began."""
        if role not in self._resources or time.monotonic() > self._resources[role][0]:
            links = {**self._job["links"], **self._job["roles"][role]["links"]}
            described = launching.local_resources(self._jvm, self._files, links)
            self._resources[role] = (time.monotonic() + _RESOURCES_FRESH_S, described)
        return self._resources[role][1]

    def _soon(self, call: Callable[[], object]) -> None:
        self._calls.put(call)
        self.hurry()

    def _beat(self) -> News:
        with suppress(queue.Empty):
            while True:
                self._calls.get_nowait()()
        reply = self._scheduler.allocate(0.0)
        grants = []
        for container in reply.getAllocatedContainers():
            role = self._roles[container.getPriority().getPriority() - 1]
            if self._asked[role]:
                self._scheduler.removeContainerRequest(self._asked[role].pop())
                grants.append(Grant(container.getId().toString(), container.getNodeId().toString(), role, container))
            else:
                self._scheduler.releaseAssignedContainer(container.getId())
        exits = [_exit(status) for status in reply.getCompletedContainersStatuses()]
        survivors = [each.getId().toString() for each in reply.getContainersFromPreviousAttempts()]
        return News(grants, exits, survivors)

    def _add_request(self, role: str) -> None:
        wanted = self._job["roles"][role]
        priority = self._jvm.java(f"{RECORDS}.Priority").newInstance(self._roles.index(role) + 1)
        request = self._jvm.java(f"{_CLIENTS}.AMRMClient$ContainerRequest")(
            launching.resource(self._jvm, wanted), None, None, priority, True, wanted["label"]
        )
        self._scheduler.addContainerRequest(request)
        self._asked[role].append(request)

    def _container_id(self, text: str) -> Any:
        return self._jvm.java(f"{RECORDS}.ContainerId").fromString(text)


def _exit(status: Any) -> Exit:
    return Exit(status.getContainerId().toString(), status.getExitStatus(), status.getDiagnostics() or "")
