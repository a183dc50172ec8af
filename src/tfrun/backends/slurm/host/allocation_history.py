"""Going on in another allocation: submitting it, leaving out bad nodes, and telling whether it is of any use."""

from __future__ import annotations

import itertools
import os
from dataclasses import asdict, dataclass, field
from typing import Collection, Iterable, Iterator

from tfrun.backends.remote.host.variables import changed
from tfrun.backends.slurm.host import nodes
from tfrun.backends.slurm.host.layout import ALLOCATIONS_FILE, BATCH_SCRIPT, HOLDER_VARIABLE, INHERITED
from tfrun.core.serialization import from_plain
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.record.documents import DamagedRecord, read_document, write_document
from tfrun.runtime.storage.working_folder import WORKDIR

FAILURES_TO_EXCLUDE = 2
# A script writes these whether or not it can go on from where it was.
_NO_PROGRESS = ("tfevents", ".log", ".pyc")
_MOST_FILES_LOOKED_AT = 20_000


@dataclass
class AllocationHistory:
    """What one allocation passes to the next, in allocations.json. Allocation ids are JOB_ID.RESTART_COUNT."""

    # The last allocation that began, and when.
    allocation: str = ""
    began_at: float = 0.0
    # The Slurm job that was submitted to follow each.
    successors: dict[str, str] = field(default_factory=dict)
    # For each node. The restarts up to `counted_attempt` are in it.
    failures: dict[str, int] = field(default_factory=dict)
    counted_attempt: int = 1
    # How many allocations in a row have run to their time limit and saved nothing.
    fruitless: int = 0

    @classmethod
    def read(cls) -> AllocationHistory:
        with suppress(DamagedRecord):
            return from_plain(cls, read_document(ALLOCATIONS_FILE) or {})
        return cls()

    def save(self) -> None:
        with suppress(OSError):
            write_document(ALLOCATIONS_FILE, asdict(self))

    @property
    def successor(self) -> str | None:
        return self.successors.get(os.environ["SLURM_JOB_ID"])

    @property
    def excluded(self) -> list[str]:
        return [node for node, count in self.failures.items() if count >= FAILURES_TO_EXCLUDE]

    def submit_next(
        self, users_excluded: str, takes_turns: bool, users_tmpdir: str = "", overriding: Collection[str] = ()
    ) -> list[str]:
        """Blocks, and returns the bad nodes that it leaves out. If Slurm refuses it, there is no `successor`.

        It is a new Slurm job: a requeued one waits two minutes, and cannot be given other nodes to leave out.
        """
        own = os.environ["SLURM_JOB_ID"]
        # `--setup` may have set the `overriding` ones again, as by reading .bashrc.
        unset = dict.fromkeys((*INHERITED, *overriding, HOLDER_VARIABLE, "CUDA_VISIBLE_DEVICES"))
        # This allocation's TMPDIR may be one that the site removes with it.
        env = changed(os.environ, {**unset, "TMPDIR": users_tmpdir or None})
        after = f"--dependency=afterany:{own}{',singleton' * takes_turns}"
        excluding = [f"--exclude={','.join(filter(None, [users_excluded, *self.excluded]))}"]
        # A small cluster may not be able to do without them.
        for options in [excluding, []] if self.excluded else [[]]:
            try:
                said = nodes.slurm("sbatch", "--parsable", after, *options, BATCH_SCRIPT, env=env)
            except OSError as error:
                complain(f"the next allocation was refused: {error}")
            else:
                self.successors[own] = said.split()[-1].partition(";")[0]
                self.save()
                return self.excluded if options else []
        return []


def current() -> str:
    return f"{os.environ['SLURM_JOB_ID']}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"


def has_saved(places: Iterable[str], since: float) -> bool:
    """Whether a file in one of these folders, or one of these files, has been written since then."""
    for place in places:
        for path in itertools.islice(_files(place), _MOST_FILES_LOOKED_AT):
            with suppress(OSError):
                if not any(mark in os.path.basename(path) for mark in _NO_PROGRESS) and os.path.getmtime(path) > since:
                    return True
    return False


def _files(place: str) -> Iterator[str]:
    if os.path.isfile(place):
        yield place
    for folder, inner, names in os.walk(place):
        # Files from the working folder are saved as a task ends, but the next allocation does not get them back.
        if folder == place and WORKDIR in inner:
            inner.remove(WORKDIR)
        yield from (os.path.join(folder, name) for name in names)
