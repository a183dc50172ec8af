"""Which TensorFlow can read hdfs://. Since 2.6 that takes the tensorflow-io that was built against it."""

from __future__ import annotations

import re
from collections.abc import Mapping

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-aarch64", "tf-nightly", "tf-nightly-cpu")
_LAST_WITH_HDFS = (2, 5)
# The first of each row is the one to add.
_IO_RELEASES = {
    (2, 6): ("0.21.0", "0.20.0"),
    (2, 7): ("0.23.1", "0.23.0", "0.22.0"),
    (2, 8): ("0.25.0", "0.24.0"),
    (2, 9): ("0.26.0",),
    (2, 10): ("0.27.0",),
    (2, 11): ("0.31.0", "0.30.0", "0.29.0", "0.28.0"),
    (2, 12): ("0.32.0",),
    (2, 13): ("0.34.0", "0.33.0"),
    (2, 14): ("0.35.0",),
    (2, 15): ("0.37.1", "0.36.0"),
    (2, 16): ("0.37.1", "0.37.0"),
}
_COPY_INSTEAD = "Bring data with --input, and write to TFRUN_OUTPUT_DIR, which --store hdfs://... keeps."


def missing_plugin(packages: Mapping[str, str]) -> str | None:
    """The requirement that would let this TensorFlow read HDFS. A tensorflow-io of the user's own is left alone."""
    releases = _IO_RELEASES.get(_series(packages))
    return f"tensorflow-io=={releases[0]}" if releases and "tensorflow-io" not in packages else None


def has_plugin(packages: Mapping[str, str]) -> bool:
    return packages.get("tensorflow-io") in _IO_RELEASES.get(_series(packages), ())


def obstacle(packages: Mapping[str, str]) -> str | None:
    """Why this TensorFlow cannot read hdfs://, and what to do. None if it can, or if there is no TensorFlow."""
    version, series = _tensorflow_version(packages), _series(packages)
    if series <= _LAST_WITH_HDFS or has_plugin(packages):
        return None
    if series not in _IO_RELEASES:
        return f"TensorFlow {version} cannot read hdfs://, as tensorflow-io supports only 2.6 to 2.16. {_COPY_INSTEAD}"
    return (
        f"TensorFlow {version} reads hdfs:// through tensorflow-io=={_IO_RELEASES[series][0]}, and the environment "
        f"has {packages.get('tensorflow-io', 'none')}. Install that version."
    )


def _tensorflow_version(packages: Mapping[str, str]) -> str:
    return next((packages[name] for name in _TENSORFLOWS if name in packages), "")


def _series(packages: Mapping[str, str]) -> tuple[int, int]:
    found = re.match(r"(\d+)\.(\d+)", _tensorflow_version(packages))
    return (int(found[1]), int(found[2])) if found else (0, 0)
