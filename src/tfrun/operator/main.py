"""The operator as a process: it logs in, serves its endpoints, waits for the Lease, and leaves when that is lost."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
import time
from typing import NoReturn

import tfrun
from tfrun.core.errors import BackendError
from tfrun.kube.client import Kube
from tfrun.kube.login import log_in
from tfrun.operator.controller import Controller
from tfrun.operator.election import Election
from tfrun.operator.settings import Settings
from tfrun.operator.telemetry import Metrics, log, log_as_json, serve_pages

_WATCH_LEASE_S = 0.1
# Besides those of the workers and writers: watches, events and the Lease.
_OTHER_CONNECTIONS = 16


def serve(settings: Settings) -> NoReturn:
    """Raises TfrunError if it cannot start."""
    login = log_in(settings.context, settings.kubeconfig)
    connections = settings.controller_threads + settings.parallel_writes + _OTHER_CONNECTIONS
    login.configuration.connection_pool_maxsize = connections
    kube, metrics = Kube(login), Metrics()
    signals: list[int] = []
    # A wrong address or login is then a plain error, and not an endless log.
    kube.call("GET", "/version")
    log_as_json()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    identity = f"{os.environ.get('MY_POD_NAME') or socket.gethostname()}_{os.urandom(4).hex()}"
    log.info(
        "tfrun %s serves %s", tfrun.__version__, settings.namespace or "every namespace", extra={"identity": identity}
    )
    for warning in settings.warnings:
        log.warning("%s", warning)
    election = None
    if settings.leader_elect:
        own = kube.within(settings.lease_namespace or login.namespace, retry_for_s=0)
        election = Election(own, settings.lease_name, identity, settings.lease_duration)
    _serve_endpoints(settings, metrics, election)
    # A thread that has died would leave jobs unserved by a leader that looks well.
    threading.excepthook = lambda died: _leave(1, "a thread has died", died.exc_value)

    if election:
        election.start()
        while not election.leads:
            if signals:
                _leave(0, "stopping")
            time.sleep(_WATCH_LEASE_S)
    metrics.is_leader.set(1)
    Controller(kube, settings, metrics).start()
    while not signals:
        time.sleep(_WATCH_LEASE_S)
        if election and not election.leads:
            _leave(BackendError.exit_code, "the Lease is lost")
    if election:
        election.resign()
    _leave(0, "stopping")


def _serve_endpoints(settings: Settings, metrics: Metrics, election: Election | None) -> None:
    def ready() -> tuple[int, bytes]:
        # A standby is ready too, or a rolling update would wait for it to lead.
        return (200, b"ok\n") if election is None or election.has_answered else (503, b"the Lease cannot be read\n")

    if settings.metrics_bind_address:
        serve_pages("metrics", settings.metrics_bind_address, {"/metrics": metrics.page})
    if settings.health_probe_bind_address:
        serve_pages(
            "health", settings.health_probe_bind_address, {"/healthz": lambda: (200, b"ok\n"), "/readyz": ready}
        )


def _leave(code: int, message: str, error: BaseException | None = None) -> NoReturn:
    """Exit at once: all state is in the cluster, and a write after the Lease has gone would race the next leader."""
    log.log(logging.ERROR if code else logging.INFO, message, exc_info=error)
    os._exit(code)
