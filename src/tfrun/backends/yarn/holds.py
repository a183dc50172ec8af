"""Taking, making and ending holds. The ApplicationMaster's side is in container/master.py."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from tfrun.backends.submitting import new_access
from tfrun.backends.yarn.application_status import UNKNOWN_TO_YARN
from tfrun.backends.yarn.container import layout
from tfrun.backends.yarn.session import Session
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HOLD_FILE, Access
from tfrun.runtime.record.documents import CODE_FILE, JOB_FILE, STATUS_FILE, UnreadableRecord, encode_document
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.stored_record import read_document

# The last job's ApplicationMaster may still be recording its end.
_HANDOVER_S = 5.0


class Hold:
    def __init__(self, session: Session, root: str, application_id: str) -> None:
        self._session, self.id = session, application_id
        self.folder = session.store(f"{root}/{layout.HOLDS_DIR}/{application_id}")

    @classmethod
    def all(cls, session: Session, root: str) -> list[Hold]:
        return [cls(session, root, name) for name in session.files.names(f"{root}/{layout.HOLDS_DIR}")]

    def about(self) -> dict[str, Any]:
        """Its `key`, `shape` and `access`. Empty once it has been released."""
        with suppress(UnreadableRecord):
            if self.folder.read(layout.RELEASED_FILE) is None:
                return read_document(self.folder, HOLD_FILE) or {}
        return {}

    def left_s(self) -> float | None:
        if not self._is_alive():
            return None
        if taker := self._taker():
            return taker["seconds"]
        with suppress(FileNotFoundError):
            idle_s = self._session.files.info(f"{self.folder.url}/{layout.IDLE_FILE}").age_s
            left_s = (read_document(self.folder, layout.IDLE_FILE) or {}).get("seconds", 0) - idle_s
            return left_s if left_s > 0 else None
        return None

    def take(self, taker: layout.Taker) -> bool:
        """Return False if another job has it, or it has ended."""
        claim = json.dumps(taker).encode()
        for _ in Backoff(0.1, timeout_s=_HANDOVER_S):
            if self.folder.claim(layout.TAKEN_FILE, claim) == claim:
                # The ApplicationMaster removes the folder as it leaves, and the claim would have made it again.
                if self.about() and self._session.report(self.id).state == "RUNNING":
                    return True
                self.folder.remove([layout.TAKEN_FILE])
                break
            if (other := self._taker()) and self._is_running(other):
                break
        return False

    def end(self) -> None:
        """A job that has it goes on."""
        if self._is_alive():
            self.folder.write(layout.RELEASED_FILE, b"")
        else:
            self._session.files.remove(self.folder.url)

    def kill(self) -> None:
        self._session.kill(self.id)
        self._session.files.remove(self.folder.url)

    def kill_if_taken_by(self, run_id: str) -> None:
        if (taker := self._taker()) and taker["run_id"] == run_id:
            self.kill()

    def remove_if_over(self) -> None:
        """An ApplicationMaster that was killed leaves the folder, which may hold a keytab."""
        if not self._is_alive():
            self._session.files.remove(self.folder.url)

    def _is_alive(self) -> bool:
        report = self._session.report(self.id)
        if report.state != UNKNOWN_TO_YARN:
            return not report.is_over
        with suppress(FileNotFoundError):
            return self._session.files.info(self.folder.url).age_s < layout.SUBMITTING_S
        return False

    def _taker(self) -> layout.Taker | None:
        return layout.read_taker(self.folder.read(layout.TAKEN_FILE))

    def _is_running(self, taker: layout.Taker) -> bool:
        with suppress(UnreadableRecord):
            status = read_document(self._session.store(taker["staging"]), STATUS_FILE)
            return bool(status and status["application_id"] == taker["run_id"] and status["ended_at"] is None)
        return False


def take_or_prepare(session: Session, job: layout.YarnDocument, own_id: str) -> tuple[Hold, bool]:
    """Give the job a hold, and its run's id in that. Also return whether the hold's application must be submitted."""
    assert job["hold"]
    key, seconds, shape = job["hold"]["key"], job["hold"]["seconds"], _shape(session, job)

    def taker(hold: Hold) -> layout.Taker:
        return {"run_id": f"{hold.id}.{own_id}", "staging": job["staging"], "seconds": seconds}

    for hold in Hold.all(session, session.root):
        about = hold.about()
        if about.get("key") != key:
            hold.remove_if_over()
        elif about["shape"] == shape and hold.take(taker(hold)):
            job["held"], job["run_id"] = about["access"], taker(hold)["run_id"]
            return hold, False
        else:
            hold.end()
    hold = Hold(session, session.root, job["run_id"])
    access: Access = new_access(hold.id)
    job["held"], job["run_id"] = access, taker(hold)["run_id"]
    session.files.make_folder(hold.folder.url, private=True)
    hold.folder.write(layout.TAKEN_FILE, json.dumps(taker(hold)).encode())
    hold.folder.write(HOLD_FILE, encode_document({"key": key, "shape": shape, "access": access}))
    return hold, True


def _shape(session: Session, job: layout.YarnDocument) -> str:
    """Equal for jobs whose containers would be. A node fetches an input only as a container starts."""
    links = {name: link for name, link in job["links"].items() if name not in (JOB_FILE, CODE_FILE)}
    inputs = {
        link["url"] for role in job["roles"].values() for link in role["links"].values() if not link.get("cached")
    }
    versions = [(url, session.files.info(url), sorted(session.files.walk(url).items())) for url in sorted(inputs)]
    systems = sorted({"/".join(url.split("/")[:3]) for url in job["file_systems"]})
    same = [job["roles"], job["queue"], job["acls"], job["master"], job["user"], job["principal"], job["classpath"]]
    return hashlib.sha256(json.dumps([same, links, versions, systems], sort_keys=True).encode()).hexdigest()
