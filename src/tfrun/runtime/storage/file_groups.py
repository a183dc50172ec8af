"""Which of a task's files only make sense together, such as a checkpoint's index and data. Only names are read."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from typing import Collection, Iterable

from tfrun.runtime.storage.checkpoints import is_pointer

INDEX = ".index"
SAVED_MODEL = "saved_model.pb"
# The two files of Keras 3's BackupAndRestore.
KERAS_WEIGHTS, KERAS_EPOCH = "latest.weights.h5", "training_metadata.json"
MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".npz", ".pt", ".pth", ".ckpt")
# What PyTorch's and JAX's libraries save a model's or an optimizer's state in.
PART_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".metadata", ".pkl", ".msgpack")
_WEIGHTS = (*MODEL_SUFFIXES, *PART_SUFFIXES, ".pth.tar")

_DATA = re.compile(r"\.data-\d+-of-\d+$")
_BESIDE_INDEX = re.compile(r"\.(meta|data-\d+-of-\d+)$")
_IN_SAVED_MODEL = re.compile(
    r"(?:^|(?<=/))(variables/variables\.[^/]+|assets(\.extra)?/.+|fingerprint\.pb|keras_metadata\.pb)$"
)
_KERAS_BACKUP = re.compile(rf"(?:^|(?<=/)){re.escape(KERAS_WEIGHTS)}(?=(\.bkp)?$)")
_TEMPORARY = re.compile(
    r"\.tempstate\d+$|\.tmp[0-9a-f]{32}$|_temp(_[0-9a-f]{32})?/part-\d+-of-\d+\.|(^|/)workertemp_\d+/"
)
_LOG = re.compile(r"tfevents|\.log\.|(^|\.|_)(log|txt|csv|tsv|jsonl|ndjson|(std)?out|(std)?err)$")
_NUMBERS = re.compile(r"\d+")


@dataclass(frozen=True)
class Group:
    """`key` is the file that makes the others count, so it is stored last and removed first. It may be missing."""

    key: str
    names: tuple[str, ...]
    # Whether these are files that one save overwrites. None of them counts for the others, and some may be missing.
    overwrites: bool = False

    @property
    def index(self) -> str | None:
        """The index of the TensorFlow checkpoint in this group, if there is one. It may be missing."""
        return next((index_of(name) for name in self.names if is_data(name)), None)

    @property
    def is_checkpoint(self) -> bool:
        return len(self.names) > 1 or self.key.endswith((INDEX, *MODEL_SUFFIXES)) or is_pointer(self.key)

    @property
    def series(self) -> str:
        return series_of((is_pointer(self.key) and self.index) or self.key)

    @property
    def all_series(self) -> set[str]:
        return set(map(series_of, self.names)) if self.overwrites else {self.series}


def groups_of(names: Collection[str], among: Collection[str] = ()) -> dict[str, Group]:
    """Group files by key. `among` are other files that are or were there."""
    members: dict[str, list[str]] = {}
    for name in names:
        saved_model = _IN_SAVED_MODEL.sub(SAVED_MODEL, name)
        if saved_model != name and (saved_model in names or saved_model in among):
            key = saved_model
        else:
            key = _KERAS_BACKUP.sub(KERAS_EPOCH, index_of(name))
        members.setdefault(key, []).append(name)
    return {key: in_order(key, found) for key, found in members.items()}


def in_order(key: str, names: Iterable[str]) -> Group:
    """A group whose files are in the order in which they are stored."""
    return Group(key, tuple(sorted(names, key=lambda name: (name == key, name.endswith(INDEX), name))))


def series_of(name: str) -> str:
    """What `ckpt-7` has in common with the `ckpt-8` that replaces it."""
    return _NUMBERS.sub("#", name)


def is_weights(name: str) -> bool:
    return name.endswith(_WEIGHTS)


def is_data(name: str) -> bool:
    return _DATA.search(name) is not None


def index_of(name: str) -> str:
    """The index that a checkpoint's data or graph belongs to. Any other name is returned as it is."""
    return _BESIDE_INDEX.sub(INDEX, name)


def is_temporary(name: str) -> bool:
    """Whether TensorFlow writes this on the way to a checkpoint, and then renames or removes it."""
    return _TEMPORARY.search(name) is not None


def is_log(name: str) -> bool:
    """Whether the file is of a kind that is of use before it is finished."""
    return _LOG.search(posixpath.basename(name)) is not None
