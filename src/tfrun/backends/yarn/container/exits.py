"""What a container's exit status says. What follows from it is the lifecycle's to decide."""

from __future__ import annotations

import re

ABORTED = -100
OUT_OF_MEMORY = (-103, -104)
PREEMPTED = (-102, -108)
# Nothing was wrong with the container itself.
BY_THE_CLUSTER = (ABORTED, -101, *PREEMPTED)

_MEANINGS = {
    ABORTED: "its node was lost",
    -101: "the disks of its node failed",
    -102: "YARN preempted its container",
    -103: "YARN killed its container for its virtual memory (yarn.nodemanager.vmem-pmem-ratio)",
    -104: "YARN killed its container for its memory",
    -106: "the ResourceManager killed its container",
    -108: "its node gave its container's place to another",
    -1000: "its container never ran",
    137: "its container was killed",
}
_NOISE = re.compile(
    r"\s*(at |\.\.\. \d+ more|Container id:|Exit code:|Last \d+ bytes of|Exception from container-launch"
    r"|Container exited with a non-zero|Container killed on request|Killed by external signal)"
)
_MOST_CHARS = 1000


def describe(status: int, diagnostics: str) -> str:
    meaning = _MEANINGS.get(status, f"its container exited with status {status}")
    said = gist(diagnostics)
    return f"{meaning} ({said})" if said else meaning


def gist(diagnostics: str) -> str:
    """YARN's own words, without stack traces, process trees and repeats."""
    text = re.sub(r"\[\d{4}-\d\d-\d\d [\d:.]+\]", "\n", diagnostics.partition("Dump of the process-tree")[0])
    # They quote the end of the container's stderr, where tfrun may have said it better.
    own = re.findall(r"^tfrun: (.+)", text, re.MULTILINE)
    lines = own[-1:] or [line.strip() for line in text.splitlines() if not _NOISE.match(line)]
    said = " ".join(dict.fromkeys(filter(None, lines)))
    return said if len(said) <= _MOST_CHARS else f"{said[: _MOST_CHARS // 2]} … {said[-_MOST_CHARS // 2 :]}"
