"""The contract, for the stores that need no cluster. S3's, HDFS's and a pod's tests are under tests/clusters."""

import io
import os
import socket
import threading

import pytest

from tests.conformance.jobs import wait_until
from tests.storage.contract import StoreContract
from tfrun.backends.certificates import new_certificate
from tfrun.runtime.net import threaded_server
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.quota import QuotaFolder
from tfrun.runtime.storage.served import SupervisorStore, serve_stream
from tfrun.runtime.storage.store import StoreError


@pytest.fixture
def served():
    """Serves a store over the wire, and gives an agent's side of it."""
    credentials = Credentials("secret", new_certificate())
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve(store):
            threaded_server.serve(
                listener, credentials, lambda caller: caller.receive() and serve_stream(store, caller.detach())
            )
            return SupervisorStore(listener.getsockname, credentials, "outputs")

        yield serve


class TestFolder(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return FolderStore(tmp_path / "store")


class TestSupervisor(StoreContract):
    @pytest.fixture
    def store(self, tmp_path, served):
        return served(QuotaFolder(tmp_path / "store", 2**30))


def test_the_quota_counts_a_replaced_file_once_and_frees_what_is_removed(tmp_path, served):
    store = served(QuotaFolder(tmp_path, 3 * 2**20))
    for _ in range(3):
        store.write("model", b"x" * 2 * 2**20)
    with pytest.raises(StoreError, match="with other the outputs pass the 3 MiB") as refusal:
        store.write("other", b"x" * 5 * 2**20)
    assert refusal.value.permanent and os.listdir(tmp_path) == ["model"]

    store.remove(["model"])
    store.write("other", b"x" * 3 * 2**20)
    assert os.listdir(tmp_path) == ["other"]


def test_an_upload_whose_sender_dies_leaves_nothing(tmp_path, served):
    store, sent = served(QuotaFolder(tmp_path, 2**30)), threading.Event()

    class Dies(io.BytesIO):
        def read(self, count):
            if sent.is_set():
                wait_until(lambda: os.listdir(tmp_path))
                raise KeyboardInterrupt
            sent.set()
            return b"x" * count

    with pytest.raises(KeyboardInterrupt):
        store.put("model", Dies())
    wait_until(lambda: not os.listdir(tmp_path))
    assert store.list() == {}


def test_a_link_that_leads_out_is_read_as_what_it_leads_to_and_never_removed_through(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/weights").write_text("w")
    root = tmp_path / "job/outputs"
    root.mkdir(parents=True)
    for name, target in {"linked": "../../elsewhere", "up": tmp_path, "dangling": tmp_path / "none"}.items():
        (root / name).symlink_to(target)
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "elsewhere")
    store = FolderStore(root)

    assert {name: store.read(name) for name in store.list()} == {"linked/weights": b"w"}
    store.remove(["linked/weights"])
    FolderStore(tmp_path / "job").remove_folder("outputs")
    assert (tmp_path / "elsewhere/weights").read_text() == "w"


@pytest.mark.parametrize("target", [b"../outside", b"/etc", b"a/../../outside"])
def test_a_stored_link_cannot_lead_out_of_a_copy(tmp_path, target):
    with pytest.raises(StoreError, match="leads out"):
        FolderStore(tmp_path).write("link.tfrun-link", target)
    assert os.listdir(tmp_path) == []
