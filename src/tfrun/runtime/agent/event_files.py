"""Reading scalars from TensorBoard's event files as they grow. A file is TFRecords, each an Event protobuf."""

from __future__ import annotations

import itertools
import os
import re
import struct
from typing import Any, Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.net.messages import Point

_HEADER_BYTES, _FOOTER_BYTES = 12, 4
# A larger one is a graph, an image or a histogram.
_LARGEST_RECORD_BYTES = 16384
_MOST_FOLDERS = 500
_NUMBERS = {1: "<f", 2: "<d"}


class EventFiles:
    def __init__(self, folder: str, since: float) -> None:
        """Events from before `since` are of an earlier attempt."""
        self._folder, self._since = folder, since
        self._offsets: dict[str, int] = {}

    def new_points(self) -> list[Point]:
        """Read the scalars written since the last call, as one point for each step, in order. Blocks.

        A step gets another point where joining its first would put a file's values of a metric out of order.
        """
        points: list[Point] = []
        place_of_step: dict[int, int] = {}
        last_place: dict[tuple[str, str], int] = {}
        for at, path, step, metrics in sorted(self._new_events(), key=lambda event: event[0]):
            place = place_of_step.get(step)
            if place is None or any(last_place.get((path, name), 0) > place for name in metrics):
                place = place_of_step[step] = len(points)
                points.append({"time": at, "step": step, "metrics": {}})
            points[place]["metrics"].update(metrics)
            last_place.update({(path, name): place for name in metrics})
        return points

    def _new_events(self) -> Iterator[tuple[float, str, int, dict[str, float]]]:
        for parent, _, names in itertools.islice(os.walk(self._folder), _MOST_FOLDERS):
            folder = "" if parent == self._folder else os.path.basename(parent)
            for path in (os.path.join(parent, name) for name in names if "tfevents" in name):
                with suppress(OSError):
                    for at, step, values in self._read(path):
                        yield at, path, step, {_metric_name(tag, folder): value for tag, value in values.items()}

    def _read(self, path: str) -> Iterator[tuple[float, int, dict[str, float]]]:
        found, offset = os.stat(path), self._offsets.get(path, 0)
        if found.st_size <= offset or found.st_mtime < self._since:
            return
        with open(path, "rb") as file:
            while offset + _HEADER_BYTES <= found.st_size:
                file.seek(offset)
                size = int.from_bytes(file.read(_HEADER_BYTES)[:8], "little")
                offset += _HEADER_BYTES + size + _FOOTER_BYTES
                if offset > found.st_size:
                    return
                self._offsets[path] = offset
                with suppress(ValueError, IndexError, TypeError, struct.error):
                    event = dict(_fields(file.read(size))) if size <= _LARGEST_RECORD_BYTES else {}
                    values = dict(_scalars(event.get(5, b"")))
                    if values and (at := struct.unpack("<d", event.get(1, b""))[0]) >= self._since:
                        yield at, event.get(2, 0), values


def _metric_name(tag: str, folder: str) -> str:
    """Keras writes one tag into train/ and validation/, and PyTorch's `add_scalars` into TAG_A/ and TAG_B/."""
    stem = f"{tag.replace('/', '_')}_"
    if folder.startswith(stem):
        return f"{tag}/{folder[len(stem) :]}"
    return f"{folder}/{tag}" if re.match("val|eval|test", folder) else tag


def _scalars(summary: bytes) -> Iterator[tuple[str, float]]:
    for _, encoded in _fields(summary):
        value = dict(_fields(encoded))
        tag, tensor = value.get(1, b"").decode(errors="replace"), dict(_fields(value.get(8, b"")))
        content, form = tensor.get(4) or tensor.get(5) or tensor.get(6) or b"", _NUMBERS.get(tensor.get(1, 0))
        if 2 in value:
            yield tag, struct.unpack("<f", value[2])[0]
        elif form and len(content) == struct.calcsize(form):
            yield tag, struct.unpack(form, content)[0]


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            value, at = _varint(data, at)
            yield key >> 3, value
            continue
        size, at = _varint(data, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
        yield key >> 3, data[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("a varint is too long")
