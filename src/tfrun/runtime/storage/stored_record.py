"""A job's record in a Store: sending it there from the supervisor's folder, and reading its log back."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from typing import Any, Iterable, Iterator

from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.record import documents
from tfrun.runtime.record.log_files import LOG_FILE, OLDER_LOG_FILE, PARTS_DIR, LogFollower
from tfrun.runtime.storage.store import CHUNK_BYTES, Appender, Store, StoreError

_HEADER_START = b'{"type":"header"'
_BATCH_BYTES = 4 * 2**20


class RecordUpload:
    """Copies what a FolderRecorder writes to a store that is too slow, or too far, to be written from the loop.

    The log goes in numbered parts. If it `rotates`, the parts go as the folder's own files do.
    """

    def __init__(self, folder: str, store: Store, rotates: bool = False, more_documents: Iterable[str] = ()) -> None:
        self._folder, self._store, self._rotates = folder, store, rotates
        self._documents = (documents.LEDGER_FILE, *more_documents, documents.STATUS_FILE)
        self._sent: dict[str, bytes] = {}
        self._log = LogFollower(folder)
        self._lines: Iterator[bytes] = iter(())
        # Lines that have been read and not yet stored, and the header of the next file once it has been met.
        self._batch, self._header = bytearray(), b""
        self._part: Appender | None = None
        self._part_bytes, self._part_number, self._rotated_at = 0, 0, ""
        self._lock, self._concluded = threading.Lock(), False

    def flush(self) -> None:
        """Blocks, and raises StoreError. What was not sent is tried again by the next call."""
        with self._lock:
            is_behind = not self._concluded
            while is_behind:
                is_behind = self._send_some_lines()

    def flush_every(self, interval_s: float) -> None:
        """Return at once, and go on in a thread until the record is concluded."""

        def work() -> None:
            while not self._concluded:
                time.sleep(interval_s)
                try:
                    self.flush()
                except (StoreError, OSError) as error:
                    complain(f"the record in {self._store.url} is behind: {error}")

        threading.Thread(target=work, daemon=True).start()

    def conclude(self, final_status: bytes) -> None:
        """Send the rest, and then the final status, which readers take to mean that the log is whole."""
        self.flush()
        with self._lock:
            self._close_part()
            self._send_document(documents.STATUS_FILE, final_status)
            self._concluded = True

    def _read(self, name: str) -> bytes:
        with suppress(FileNotFoundError), open(os.path.join(self._folder, name), "rb") as file:
            return file.read()
        return b""

    def _send_document(self, name: str, content: bytes) -> None:
        if content and self._sent.get(name) != content:
            self._store.write(name, content)
            self._sent[name] = content

    def _send_some_lines(self) -> bool:
        """Send one batch, and return whether more may be waiting."""
        self._send_batch()
        for lines in (self._lines, self._log.new_lines()):
            self._lines = lines
            for line in lines:
                if line.startswith(_HEADER_START):
                    self._header = line + b"\n"
                else:
                    self._batch += line + b"\n"
                if self._header or len(self._batch) >= _BATCH_BYTES:
                    self._send_batch()
                    return True
        self._send_batch()
        return False

    def _send_batch(self) -> None:
        # Read after the lines and sent before them: whoever has read a line finds a status that is at least as new.
        for name in self._documents:
            self._send_document(name, self._read(name))
        if self._batch:
            self._append(bytes(self._batch))
            self._batch.clear()
        if self._header:
            self._close_part()
            self._drop_older_parts()
            self._append(self._header)
            self._rotated_at, self._header = self._part_name(), b""

    def _append(self, data: bytes) -> None:
        if self._part and self._part_bytes >= self._part.full_bytes:
            self._close_part()
        if self._part is None:
            # An earlier supervisor's parts come first.
            earlier = [0] if self._part_number else [0, *map(_number_of, self._store.at(PARTS_DIR).list())]
            self._part_number, self._part_bytes = max(self._part_number, *earlier) + 1, 0
            self._part = self._store.at(PARTS_DIR).appender(self._part_name())
        part = self._part
        if not part.survives_errors:
            self._part = None
        part.append(data)
        self._part, self._part_bytes = part, self._part_bytes + len(data)

    def _close_part(self) -> None:
        part, self._part = self._part, None
        if part:
            part.close()

    def _drop_older_parts(self) -> None:
        parts = self._store.at(PARTS_DIR)
        if self._rotates and self._rotated_at:
            parts.remove([name for name in parts.list() if name < self._rotated_at])

    def _part_name(self) -> str:
        return f"{self._part_number:06}.jsonl"


class StoredLog:
    """Reads a log that is in parts, or in the two files of a folder that a recorder wrote itself."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._part, self._offset = "", 0

    def lines(self) -> Iterator[bytes]:
        """All the whole lines that are there now, without their newlines."""
        for name in (OLDER_LOG_FILE, LOG_FILE):
            yield from self._whole_lines(self._store, name, 0)
        yield from self.new_lines()

    def new_lines(self) -> Iterator[bytes]:
        """The whole lines of the parts that no earlier call gave."""
        parts = self._store.at(PARTS_DIR)
        for name in sorted(name for name in parts.list() if name >= self._part):
            if name != self._part:
                self._part, self._offset = name, 0
            for line in self._whole_lines(parts, name, self._offset):
                self._offset += len(line) + 1
                yield line

    @staticmethod
    def _whole_lines(store: Store, name: str, offset: int) -> Iterator[bytes]:
        with tempfile.SpooledTemporaryFile(8 * CHUNK_BYTES) as spool:
            with suppress(FileNotFoundError):
                store.get(name, spool, offset)
            spool.seek(0)
            yield from (line[:-1] for line in spool if line.endswith(b"\n"))


def read_document(store: Store, name: str, newest: int = documents.FORMAT_VERSION) -> dict[str, Any] | None:
    """None if there is none. Raises UnreadableRecord."""
    content = store.read(name)
    return None if content is None else documents.parse_document(content, f"{store.url}/{name}", newest)


def _number_of(part: str) -> int:
    number = part.partition(".")[0]
    return int(number) if number.isdigit() else 0
