"""What an ApplicationMaster has all its life: its JVM, its tokens, and its heartbeat to the ResourceManager."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import threading
from typing import Callable

from tfrun.backends.yarn.container import layout
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles
from tfrun.backends.yarn.container.jvm import HadoopError, Jvm, find_java
from tfrun.backends.yarn.container.managers import Managers, News
from tfrun.backends.yarn.container.tokens import Tokens
from tfrun.runtime.debug import complain
from tfrun.runtime.processes import TERMINATED_CODE

# The rest of the container is for the JVM's own needs, and for Python.
_HEAP_SHARE = 0.4


class Application:
    def __init__(self, job: layout.YarnDocument) -> None:
        self.host, self.jvm = os.environ["NM_HOST"], _start_jvm(job)
        keytab = (os.path.abspath(layout.KEYTAB_FILE), job["principal"]) if job["principal"] else None
        self.tokens = Tokens(self.jvm, keytab, job["file_systems"])
        self.files = HadoopFiles(self.jvm)
        self.managers = Managers(self.jvm, self.files, job)
        # As in container_e07_1700000000000_0042_02_000001.
        self.attempt = int(os.environ["CONTAINER_ID"].split("_")[-2])
        # Callbacks for the heartbeat's news and for notices, called in other threads. A running job replaces them.
        self.hear: Callable[[News], None] = self.give_back
        self.say: Callable[[str], None] = complain
        self._has_started = self._has_ended = False

    def start(self) -> None:
        """Begin the heartbeat and the renewal of tokens. Twice is harmless."""
        if not self._has_started:
            self._has_started = True
            signal.signal(signal.SIGTERM, lambda *_: _leave("YARN told it to stop"))
            for work in (self._beat, lambda: self.tokens.keep_fresh(lambda text: self.say(text))):
                threading.Thread(target=work, daemon=True).start()

    def give_back(self, news: News) -> None:
        for container_id in (*news.survivors, *(grant.id for grant in news.grants)):
            self.managers.release(container_id)

    def end(self, final_status: str, diagnostics: str) -> None:
        self.managers.unregister(final_status, diagnostics)
        self._has_ended = True
        self.jvm.close()

    def _beat(self) -> None:
        try:
            self.managers.keep_beating(lambda news: self.hear(news))
        finally:
            if not self._has_ended:
                _leave("it lost the ResourceManager, or its JVM")


def _leave(reason: str) -> None:
    # Without a word to the agents or the ResourceManager: the tasks run on, for the next ApplicationMaster.
    complain(f"the ApplicationMaster is leaving, because {reason}.")
    os._exit(TERMINATED_CODE)


def _start_jvm(job: layout.YarnDocument) -> Jvm:
    java = find_java(os.environ)
    if java is None:
        raise HadoopError("this node gives its containers no Java. Add JAVA_HOME to yarn.nodemanager.env-whitelist.")
    classpath = [*os.environ["CLASSPATH"].split(os.pathsep), f"{layout.AGENT_PYTHON}/{job['py4j_jar']}"]
    heap_mb = int(job["master"]["memory_mb"] * _HEAP_SHARE)
    return Jvm(java, classpath, [f"-Xmx{heap_mb}m", f"-Djava.io.tmpdir={tempfile.tempdir}"], sys.stderr.buffer)
