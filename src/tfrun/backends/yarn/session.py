"""The client's connection to a cluster. A JVM takes seconds to start, so a process keeps its own for every verb."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from py4j.java_gateway import find_jar_path

from tfrun.backends.yarn import login
from tfrun.backends.yarn.application_status import KILLED_BY_US, UNKNOWN_TO_YARN, Report
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles
from tfrun.backends.yarn.container.hadoop_store import HadoopStore
from tfrun.backends.yarn.container.jvm import HadoopError, Jvm, explained
from tfrun.backends.yarn.container.launching import RECORDS
from tfrun.backends.yarn.installation import Installation, find
from tfrun.core.errors import BackendError
from tfrun.runtime.storage.store import Store

# By default Hadoop calls a dead server for a quarter of an hour.
_SHORT_RETRIES = {
    "yarn.resourcemanager.connect.max-wait.ms": "20000",
    "yarn.resourcemanager.connect.retry-interval.ms": "1000",
    "yarn.client.failover-sleep-base-ms": "250",
    "yarn.client.failover-sleep-max-ms": "1000",
    "yarn.client.failover-max-attempts": "24",
    "yarn.client.application-client-protocol.poll-interval-ms": "50",
    "ipc.client.connect.max.retries": "0",
    "ipc.client.connect.max.retries.on.timeouts": "0",
    "ipc.client.connect.timeout": "5000",
    "dfs.client.failover.max.attempts": "8",
}
_IDENTITY = ("HADOOP_USER_NAME", "HADOOP_TOKEN_FILE_LOCATION", "KRB5CCNAME", "KRB5_CONFIG")
_UNREACHABLE = {"ConnectException", "ConnectTimeoutException", "NoRouteToHostException", "UnknownHostException"}
_MOST_SESSIONS = 4

_sessions: dict[object, Session] = {}
_opening = threading.Lock()


class Session:
    """Any thread may use it. Methods raise BackendError."""

    def __init__(self, installation: Installation, keytab: tuple[str, str] | None) -> None:
        self.installation = installation
        jar = find_jar_path()
        if not jar:
            raise BackendError("Py4J's jar is missing", "Install it again: pip install --force-reinstall py4j")
        options = ["-Xmx512m", *installation.java_options]
        self.jvm = Jvm(installation.java, [*installation.classpath, os.path.abspath(jar)], options)
        try:
            with explained("read Hadoop's configuration"):
                for name, value in _SHORT_RETRIES.items():
                    self.jvm.conf.set(name, value)
            self.user = login.log_in(self.jvm, keytab)
        except BaseException:
            self.jvm.close()
            raise
        self.files = HadoopFiles(self.jvm)
        self._roots: dict[str, str] = {}

    @property
    def root(self) -> str:
        """tfrun's folder on the cluster, by a URL that the nodes can follow."""
        named = os.environ.get("TFRUN_STAGING_DIR", "")
        if named not in self._roots:
            folder = named or f"{self.files.home()}/.tfrun"
            try:
                if not self.files.exists(folder):
                    self.files.make_folder(folder, private=True)
            except HadoopError as error:
                if "AccessControlException" not in error.kinds:
                    raise
                raise BackendError(
                    str(error), "Ask for a home folder there, or set TFRUN_STAGING_DIR to a folder that you can write."
                ) from error
            self._roots[named] = self.files.resolve(folder)
        return self._roots[named]

    @cached_property
    def yarn(self) -> Any:
        """Hadoop's YarnClient. Call it under `asking`."""
        client = self.jvm.java("org.apache.hadoop.yarn.client.api.YarnClient").createYarnClient()
        client.init(self.jvm.conf)
        client.start()
        return client

    @contextlib.contextmanager
    def asking(self, doing: str) -> Iterator[Any]:
        try:
            with explained(doing):
                yield self.yarn
        except HadoopError as error:
            if not error.kinds & _UNREACHABLE:
                raise
            fix = f"Check that the ResourceManager of {self.installation.conf_dir}/yarn-site.xml is up."
            raise HadoopError(str(error).partition("; For more")[0], error.kinds, fix) from error

    def store(self, url: str) -> Store:
        return HadoopStore(self.files, url)

    def kill(self, application_id: str) -> None:
        try:
            with self.asking(f"kill {application_id}") as yarn:
                yarn.killApplication(self.application(application_id), KILLED_BY_US)
        except HadoopError as error:
            if "ApplicationNotFoundException" not in error.kinds:
                raise

    def report(self, application_id: str) -> Report:
        try:
            with self.asking(f"ask YARN about {application_id}") as yarn:
                report = yarn.getApplicationReport(self.application(application_id))
                state = report.getYarnApplicationState().name()
                if state == "RUNNING":
                    return Report(application_id, state)
                return Report(application_id, state, report.getDiagnostics(), report.getFinishTime() / 1000)
        except HadoopError as error:
            if "ApplicationNotFoundException" in error.kinds:
                return Report(application_id, UNKNOWN_TO_YARN)
            raise

    def place(self, root: str) -> dict[str, str]:
        """What this machine remembers of a job, to find it again whatever the variables then say."""
        return {"hadoop_conf_dir": self.installation.conf_dir, "staging_dir": root}

    def application(self, application_id: str) -> Any:
        return self.jvm.java(f"{RECORDS}.ApplicationId").fromString(application_id)


def open_session(where: Mapping[str, Any]) -> Session:
    """`where` is a job's settings, or what was remembered of it."""
    keytab = login.keytab_of(where)
    installation = find(where.get("hadoop_conf_dir"))
    key = (installation, keytab, *map(os.environ.get, _IDENTITY), os.getpid())
    with _opening:
        session = _sessions.pop(key, None)
        if session is None or not session.jvm.is_alive:
            session = Session(installation, keytab)
        _sessions[key] = session
        # A session that nothing else holds takes its JVM with it, by closing its stdin.
        for stale in list(_sessions)[:-_MOST_SESSIONS]:
            del _sessions[stale]
        return session
