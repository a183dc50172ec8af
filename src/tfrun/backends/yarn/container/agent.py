"""An agent in a container. YARN has brought its code, environment and inputs."""

from __future__ import annotations

import glob
import json
import os
import shutil
import time
from functools import partial
from typing import Callable, NoReturn

from tfrun.backends.yarn.container import layout, libhdfs, sidecar
from tfrun.core.cluster import role_of
from tfrun.runtime import files
from tfrun.runtime.agent.agent import Agent
from tfrun.runtime.agent.holder import Holder
from tfrun.runtime.agent.site import StartError
from tfrun.runtime.agent.workspace import WorkspaceSite
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.net.messages import Facts
from tfrun.runtime.net.wire import Message, WireError, ask
from tfrun.runtime.processes import KILLED_CODE
from tfrun.runtime.record.documents import CODE_FILE
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage import served

_ARRIVAL_TIMEOUT_S = 30.0
_CALL_TIMEOUT_S = 5.0
_HOME_DIR = f"{layout.WORK_DIR}/home"
_POLL_S = 0.02
_TOKENS_VARIABLE = "HADOOP_TOKEN_FILE_LOCATION"


class ContainerSite(WorkspaceSite):
    # YARN follows its SIGTERM with a SIGKILL. This bounds one that came from elsewhere.
    preemption_s = 120.0
    # YARN takes ten minutes to notice that the ApplicationMaster's node has gone.
    orphaned_s = 1800.0

    def __init__(
        self, job: layout.YarnDocument, task: str, master_host: str, port: str, code_file: str = CODE_FILE
    ) -> None:
        work_dir, code_file = os.path.abspath(layout.WORK_DIR), os.path.abspath(code_file)
        super().__init__(job, task, (master_host, int(port)), work_dir, code_file)
        self.host = self.bind_host = os.environ["NM_HOST"]
        self.peer_hosts = [self.host]
        environment = job["roles"][role_of(task)]["environment_folder"] or layout.ENVIRONMENT
        self.python = f"{os.path.abspath(environment)}/bin/python"
        self.import_paths = [os.path.abspath(layout.EDITABLE)] if os.path.isdir(layout.EDITABLE) else []
        self._supervisor_file = os.path.abspath(layout.SUPERVISOR_FILE)

    def arrive(self, sidecar_port: int) -> None:
        """Tell the ApplicationMaster where the sidecar is. Raises OSError or WireError."""
        backoff = Backoff(1, timeout_s=_ARRIVAL_TIMEOUT_S)
        backoff.retry(lambda: self._ask(type=layout.ARRIVED_REQUEST, sidecar_port=sidecar_port), OSError, WireError)

    def note(self, placement: str, facts: Facts) -> None:
        """Follow a new ApplicationMaster, whose address the sidecar writes down."""
        with suppress(FileNotFoundError), open(self._supervisor_file) as file:
            news = json.load(file)
            self.supervisor = (news["host"], news["port"])

    def fetch_code(self) -> None:
        """YARN brought a held container only the code of its first job."""
        if not os.path.exists(self.code_file):
            files.remove_tree(os.path.dirname(self.code_file))
            with files.replacing(self.code_file) as download:
                self.served(served.ARCHIVES).get(CODE_FILE, download)

    def told_to_stop(self) -> None:
        with suppress(OSError, WireError):
            if self._ask(type=layout.STOPPING_REQUEST, node=f"{self.host}:{os.environ['NM_PORT']}")["for_memory"]:
                # The container's exit status will tell the supervisor, and the sidecar ends the task.
                os._exit(KILLED_CODE)

    def prepare(self, attempt: int, tell: Callable[[str], None]) -> None:
        if not os.access(self.python, os.X_OK):
            raise StartError(f"{self.host} has no {self.python}. Check --environment.")
        super().prepare(attempt, tell)

    def _ask(self, **request: object) -> Message:
        request["container"] = os.environ["CONTAINER_ID"]
        return ask(self.supervisor, self.credentials, request, _CALL_TIMEOUT_S)


def _set_variables(job: layout.YarnDocument) -> None:
    """Set the variables that every task inherits, under the job's own."""
    # YARN's HOME is a folder that does not exist.
    os.makedirs(_HOME_DIR, exist_ok=True)
    os.environ.update(libhdfs.variables(os.environ), HOME=os.path.abspath(_HOME_DIR))
    if job["secure"]:
        os.environ[_TOKENS_VARIABLE] = os.path.abspath(shutil.copy(os.environ[_TOKENS_VARIABLE], layout.TOKENS_FILE))


def _remove_checksums() -> None:
    """A node writes .NAME.crc beside each file that it fetches, which a script that lists its input would read."""
    for top in glob.glob(f"{layout.INPUT_PREFIX}*"):
        for folder, _, names in os.walk(top):
            for name in {f".{name}.crc" for name in names}.intersection(names):
                # The node's other containers do the same, and its cache may not be this user's to change.
                with suppress(OSError):
                    os.remove(os.path.join(folder, name))


def _hold(job: layout.YarnDocument, task: str, host: str, port: str) -> NoReturn:
    """Run the task of one job after another, until YARN ends the container."""
    kept_names = (layout.SUPERVISOR_FILE, layout.TOKENS_FILE, layout.ARCHIVES_DIR, sidecar.RECORD_FILE)
    holder, brought = Holder(layout.WORK_DIR, task, list(map(os.path.basename, kept_names))), job["workspace"]
    while True:
        assert job["hold"] and job["workspace"] and brought
        code = job["workspace"]["code_sha256"]
        code_file = CODE_FILE if code == brought["code_sha256"] else f"{layout.ARCHIVES_DIR}/{code}"
        holder.run(job["hold"], partial(ContainerSite, job, task, host, port, code_file))
        holder.clear()
        os.makedirs(_HOME_DIR, exist_ok=True)
        news = _await_job_after(job["run_id"])
        job, host, port = news["job"], news["host"], news["port"]


def _await_job_after(run_id: str) -> Message:
    seen = ""
    while True:
        with suppress(FileNotFoundError):
            if (stamp := files.strict_stamp(os.stat(layout.SUPERVISOR_FILE))) != seen:
                with open(layout.SUPERVISOR_FILE) as file:
                    news, seen = json.load(file), stamp
                if news["job"]["run_id"] != run_id:
                    return dict(news)
        time.sleep(_POLL_S)


def main(arguments: list[str]) -> int:
    job = layout.read_job()
    os.makedirs(layout.WORK_DIR, 0o700, exist_ok=True)
    _set_variables(job)
    _remove_checksums()
    site = ContainerSite(job, *arguments)
    try:
        site.arrive(sidecar.start(site.host, layout.sidecar_credentials(job)))
    except (OSError, WireError) as error:
        complain(f"{site.host} cannot reach the ApplicationMaster on {arguments[1]}: {error}")
        return 1
    if job["held"]:
        _hold(job, *arguments)
    return Agent(site).run()
