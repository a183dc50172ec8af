"""A job on hosts that take SSH."""

from __future__ import annotations

from functools import cached_property

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.job import RemoteJob
from tfrun.backends.remote.link import Link, link_to, on_each
from tfrun.core.errors import BackendError
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.record.documents import JOB_FILE, UnreadableRecord


class SshJob(RemoteJob):
    def ask_platform(self, last: JobStatus) -> JobStatus | Gone:
        # Hosts that share a home folder all see the record, but only one can see the supervisor.
        first = self._links[0]
        if first.call("is_alive", self.backend.run_dir_on(first, self.run_id), layout.SUPERVISOR_RECORD):
            return last
        return self.gone(last, f"its supervisor is gone: {first.host} restarted, or the process was killed")

    def hurry_cancel(self, at_once: bool) -> None:
        # Until its setup ends, nothing would hear the request.
        if self.read(layout.SUPERVISOR_FILE) is None and self.document()["setup"]:
            self.kill()
        else:
            super().hurry_cancel(at_once)

    def kill(self) -> None:
        """A host that cannot be reached is passed over. Its daemon ends by itself when no supervisor answers."""

        def kill_on(number: int) -> None:
            link, records = self._links[number], [layout.SUPERVISOR_RECORD] * (number == 0)
            with suppress(BackendError):
                link.call("kill", self.backend.run_dir_on(link, self.run_id), [*records, layout.daemon_dir(number)])

        on_each(kill_on, range(len(self._links)))

    def unsaved_outputs(self) -> list[str]:
        def look(link: Link) -> list[str]:
            with suppress(BackendError):
                folders = link.call("unsaved_outputs", self.backend.run_dir_on(link, self.run_id))
                return [f"{link.host}:{folder}" for folder in folders]
            return []

        with suppress(UnreadableRecord):
            if not self.status().ended:
                return []
        return [folder for found in on_each(look, self._links) for folder in found]

    def discard_elsewhere(self) -> None:
        def discard_on(link: Link) -> None:
            try:
                if link is not self.link:
                    link.call("discard", self.backend.root_on(link), self.run_id, None)
            except BackendError as error:
                complain(f"{error.problem}, so {self.backend.folder}/{layout.RUNS_DIR}/{self.run_id} is left there.")

        on_each(discard_on, self._links)

    @cached_property
    def _links(self) -> list[Link]:
        hosts = self._read_or_empty(JOB_FILE).get("hosts", self.backend.hosts)
        return [link_to(host, self.backend.setup) for host in hosts]
