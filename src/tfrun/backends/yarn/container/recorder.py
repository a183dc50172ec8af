"""The record, written to the node's disk and sent on by a thread, so that a slow HDFS never holds up the job."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

from tfrun.backends.yarn.container import layout
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain
from tfrun.runtime.record import documents
from tfrun.runtime.record.recorder import FolderRecorder
from tfrun.runtime.storage.store import Store, StoreError
from tfrun.runtime.storage.stored_record import RecordUpload

# Changes come in bursts, and each write costs the name node several calls.
_GATHER_S = 0.1
_RETRY_S = 2.0
# Clients read the staging folder, so the copy in a `--store` can lag.
_STORE_INTERVAL_S = 10.0


def status_document(status: JobStatus, application_id: str) -> dict[str, Any]:
    return {**status.to_record(), "application_id": application_id}


class StagingRecorder(FolderRecorder):
    def __init__(self, folder: str, application_id: str, staging: Store, store: Store | None) -> None:
        os.makedirs(folder, exist_ok=True)
        super().__init__(folder, durable=False)
        self._application_id, self._staging = application_id, staging
        self._to_staging = RecordUpload(folder, staging, rotates=True, more_documents=[layout.MASTER_FILE])
        self._to_store = RecordUpload(folder, store, rotates=True) if store else None
        self._due, self._is_concluded = threading.Event(), False
        threading.Thread(target=self._keep_staging_fresh, daemon=True).start()
        if self._to_store:
            self._to_store.flush_every(_STORE_INTERVAL_S)

    def save(self, name: str, content: dict[str, Any], sync: bool = False) -> bool:
        is_saved = super().save(name, content)
        self._due.set()
        return is_saved

    def save_status(self, status: JobStatus) -> None:
        if not status.ended:
            self.save(documents.STATUS_FILE, status_document(status, self._application_id))

    def append(self, entry: dict[str, Any]) -> None:
        super().append(entry)
        self._due.set()

    def conclude(self, status: JobStatus) -> None:
        """Blocks, and raises StoreError. May be called again."""
        final = documents.encode_document(status_document(status, self._application_id))
        try:
            if self._to_store:
                self._to_store.conclude(final)
        except StoreError as error:
            complain(f"the record could not be copied to the store: {error}")
        self._staging.remove([layout.KEYTAB_FILE])
        self._to_staging.conclude(final)
        self._is_concluded = True
        self._due.set()

    def _keep_staging_fresh(self) -> None:
        while not self._is_concluded:
            self._due.wait()
            time.sleep(_GATHER_S)
            self._due.clear()
            try:
                self._to_staging.flush()
            except (StoreError, OSError) as error:
                complain(f"the record is behind: {error}")
                time.sleep(_RETRY_S)
                self._due.set()
