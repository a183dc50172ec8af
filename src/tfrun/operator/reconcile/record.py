"""What the operator keeps in a TFJob's status, which is all that it keeps anywhere."""

from __future__ import annotations

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfrun.core.errors import BadInput
from tfrun.core.ledger import SUSPENDED, Ledger
from tfrun.core.serialization import to_plain
from tfrun.core.status import JobStatus
from tfrun.kube import tfjobs
from tfrun.kube.client import Object
from tfrun.runtime.record.documents import FORMAT_VERSION, UnreadableRecord
from tfrun.runtime.record.status_codec import MARK, encode_status

_REPORT_BYTES = 200_000
_MOST_UNPACKED_BYTES = 2**23


@dataclass(frozen=True)
class Record:
    run: str
    agent: bool = False
    # None until the job has begun.
    ledger: Ledger | None = None
    # The job as `tfrun status` shows it.
    report: JobStatus | None = None
    # The last spec and annotations that were valid, packed, for an operator that restarts after an invalid edit.
    accepted: str = ""

    @property
    def is_suspended(self) -> bool:
        return self.report is not None and self.report.state == SUSPENDED

    @property
    def next_run(self) -> str:
        stem, _, number = self.run.rpartition("-")
        return f"{stem}-{int(number) + 1}"

    def to_status(self) -> Object:
        report = self.report
        assert report is not None
        shown = {"state": report.state, "restarts": report.restarts, "detail": report.detail, "advice": report.advice}
        own = {"format": FORMAT_VERSION, **shown, "run": self.run, "agent": self.agent, "accepted": self.accepted}
        own["report"] = encode_status(report, _REPORT_BYTES).rpartition(MARK)[2]
        if self.ledger:
            own["ledger"] = _packed(to_plain(self.ledger))
        return {key: value for key, value in own.items() if value not in (None, "")}


def is_newer(tfjob: Object) -> bool:
    version = tfjobs.own_status(tfjob).get("format")
    return isinstance(version, int) and version > FORMAT_VERSION


def read_record(tfjob: Object) -> Record:
    """Raises BadInput if someone else has written over it."""
    own = tfjobs.own_status(tfjob)
    with _unless_damaged():
        ledger = Ledger.from_plain(_unpacked(own["ledger"])) if own.get("ledger") else None
        report, accepted = tfjobs.stored_report(tfjob), own.get("accepted", "")
        return Record(tfjobs.run_of(tfjob), tfjobs.has_agents(tfjob), ledger, report, accepted)


def accepted_of(tfjob: Object) -> str:
    return _packed({"spec": tfjob.get("spec"), "annotations": tfjob["metadata"]["annotations"]})


def as_accepted(tfjob: Object, accepted: str) -> Object:
    """The job as it was before its last edits. Raises BadInput."""
    with _unless_damaged():
        kept = _unpacked(accepted)
        return {**tfjob, "spec": kept["spec"], "metadata": {**tfjob["metadata"], "annotations": kept["annotations"]}}


def status_update(tfjob: Object, status: Object) -> Object:
    """The body of a status write. Its resourceVersion makes the write fail if the job has changed since."""
    metadata = {key: tfjob["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}
    return {**tfjob, "metadata": metadata, "status": status}


def _packed(value: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def _unpacked(text: str) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _MOST_UNPACKED_BYTES))


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, zlib.error, UnreadableRecord) as error:
        raise BadInput("status.tfrun is damaged, so what has run is not known. Submit the job again.") from error
