"""Finding the TFJobs in a file: among other documents, in a List, or in an OpenShift Template."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrun.config.tfjob import openshift
from tfrun.config.tfjob.fields import Notes, folded, peek
from tfrun.config.tfjob.model import KINDS, TFJob
from tfrun.config.tfjob.reader import read_tfjob
from tfrun.config.values import closest
from tfrun.core.errors import BadInput


@dataclass
class Manifest:
    jobs: list[TFJob] = field(default_factory=list)
    # The names that its templates declare.
    parameters: list[str] = field(default_factory=list)

    def only_job(self) -> TFJob:
        first, *others = self.jobs
        if others:
            place, kind = others[0].place, others[0].kind.name if others[0].kind is first.kind else "job"
            raise BadInput(f"{place}: a second {kind} starts here, and one is needed. Give each its own file.")
        return first


def read_manifest(documents: list[Any], file: str, parameters: Mapping[str, str]) -> Manifest:
    """Raises BadInput unless there is a TFJob. What is said of the whole file is among each job's warnings."""
    manifest, notes = Manifest(), Notes(file)

    def find_jobs(nodes: Iterable[Any]) -> None:
        for node in nodes:
            kind = peek(node, "kind")
            notes.warnings += [f"{said} As in kubectl, the last wins." for said in getattr(node, "repeats", ())]
            if isinstance(node, list):
                find_jobs(node)
            elif not isinstance(kind, str):
                notes.problems.append(f"{notes.at(node)}: this document has no kind. Add `kind: TFJob`, or remove it.")
            elif folded(kind) in KINDS:
                try:
                    manifest.jobs.append(read_tfjob(node, file, KINDS[folded(kind)]))
                except BadInput as error:
                    notes.problems += error.problems
            elif folded(kind) in ("list", *(f"{name}list" for name in KINDS)):
                find_jobs([peek(node, "items") or []])
            elif folded(kind) == "template":
                objects, declared = openshift.process(node, parameters, notes)
                manifest.parameters += declared
                find_jobs(objects)
            else:
                named = f"{kind} {peek(peek(node, 'metadata'), 'name') or ''}".strip()
                notes.warnings.append(
                    f"{notes.at(kind)}: {named} is not a TFJob, PyTorchJob or JAXJob, so it is skipped. "
                    "If needed, create it with kubectl."
                )

    find_jobs(documents)
    notes.raise_problems()
    if not manifest.jobs:
        raise BadInput(
            f"{file}: this Kubernetes manifest holds no TFJob, PyTorchJob or JAXJob. Is it the right file?",
            *notes.warnings,
        )
    for job in manifest.jobs:
        job.warnings[:0] = notes.warnings
    return manifest


def refuse_undeclared(given: Iterable[str], declared: Collection[str]) -> None:
    known = f"There are {', '.join(declared)}." if declared else "Leave it out: -p fills in an OpenShift Template."
    by_case = {name.lower(): name for name in declared}
    problems = []
    for name in given:
        if name not in declared:
            close = closest(name, by_case)
            problems.append(f"-p {name}: no such parameter. {f'Did you mean {by_case[close]}?' if close else known}")
    if problems:
        raise BadInput(*problems)
