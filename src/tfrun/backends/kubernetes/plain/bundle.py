"""The objects of a plain run, and the record on the ConfigMap that owns the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tfrun.backends.base import MASK
from tfrun.core.cluster import index_of, role_of
from tfrun.core.job import COMMAND, JobSpec, Program
from tfrun.core.serialization import from_plain, to_plain
from tfrun.kube import marks, network_policy
from tfrun.kube.client import Object
from tfrun.kube.pods import new_object, secret_data
from tfrun.runtime.record.documents import UnreadableRecord
from tfrun.runtime.record.job_document import upgraded_spec

PART = "plain"
TASK_LABEL = "tfrun/task"
# On the anchor once every pod has been made. From then on, a pod that is missing has been deleted.
SUBMITTED_ANNOTATION = "tfrun/submitted"
MAX_DATA_BYTES = 2**20


@dataclass(frozen=True)
class About:
    """All that a client on another machine needs to judge a run."""

    job: JobSpec
    container: str
    # With {role} and {index} to fill in.
    address: str
    outputs: str | None = None
    # Added to advice that names tfrun's flags, for a front door that has other ways.
    flags_note: str = ""
    # The names of its Secrets and Services, by resource.
    owned: dict[str, list[str]] = field(default_factory=dict)

    def address_of(self, task: str) -> str:
        return self.address.format(role=role_of(task), index=index_of(task))

    @classmethod
    def read(cls, anchor: Object) -> About:
        try:
            return from_plain(
                cls, marks.read_about(anchor) or {}, job=lambda job: JobSpec.from_plain(upgraded_spec(job))
            )
        except (TypeError, KeyError, AttributeError) as error:
            name = anchor["metadata"]["name"]
            raise UnreadableRecord(f"the record on {name} is damaged. Remove the job with `tfrun delete`.") from error


@dataclass
class Bundle:
    anchor: Object
    # In the order in which they are made.
    owned: list[Object]

    @classmethod
    def of(cls, about: About, anchor: Object, owned: list[Object], open_ports: Iterable[int] = ()) -> Bundle:
        run_id, port = run_id_of(anchor), int(about.address.rpartition(":")[2])
        task_pods = [each for each in owned if each["kind"] == "Pod"]
        rules = network_policy.spec_of([{marks.RUN_LABEL: run_id}], task_pods, (port,), open_ports)
        owned = [*network_policy.for_run(f"tfrun-{run_id}", anchor["metadata"]["labels"], rules), *owned]
        names = {
            f"{kind.lower()}s": [each["metadata"]["name"] for each in owned if each["kind"] == kind]
            for kind in ("Secret", "Service")
        }
        # More people may read a ConfigMap than a Secret, so variables and arguments stay out of the record.
        roles = tuple(replace(role, program=Program(COMMAND, ""), env={}) for role in about.job.roles)
        record = replace(about, job=replace(about.job, roles=roles), owned=names)
        anchor["metadata"]["annotations"] = marks.write_about(to_plain(record))
        return cls(anchor, owned)

    def preview(self) -> Object:
        masked = [
            {**each, "data": dict.fromkeys(each["data"], MASK)} if each["kind"] == "Secret" else each
            for each in self.owned
        ]
        return {"apiVersion": "v1", "kind": "List", "items": [self.anchor, *masked]}


class SecretData:
    """The content of a run's Secret. A value that many tasks share is held once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._keys: dict[bytes, str] = {}

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self._keys))

    def key_of(self, content: bytes, stem: str) -> str:
        return self._keys.setdefault(content, f"{stem}-{len(self._keys)}")

    def variable(self, name: str, value: str) -> Object:
        key = self.key_of(value.encode(errors="surrogateescape"), name[:200])
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": self.name, "key": key}}}

    def objects(self, labels: Mapping[str, str]) -> list[Object]:
        data = secret_data({key: content for content, key in self._keys.items()})
        # Not immutable: a kubelet stops watching such a Secret, and would give a later run of this name the old one.
        return [new_object("Secret", self.name, labels, data=data)] if data else []


def run_id_of(anchor: Object) -> str:
    return str(anchor["metadata"]["labels"][marks.RUN_LABEL])


def name_of(anchor: Object) -> str:
    return str(anchor["metadata"]["labels"][marks.JOB_LABEL])


def task_of(pod: Object) -> str:
    return str(pod["metadata"]["labels"].get(TASK_LABEL, ""))
