"""What the operator tells of itself: JSON logs, Prometheus metrics and health."""

from __future__ import annotations

import json
import logging
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from tfrun.core.errors import BadInput

log = logging.getLogger("tfrun.operator")
_MARKS = ("job", "replica", "reason", "serves", "port", "identity")
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def timestamp(at: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(at, timezone.utc).isoformat(timespec=precision).replace("+00:00", "Z")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created, "milliseconds"), "level": record.levelname.lower()}
        line.update(message=record.getMessage(), **{key: vars(record)[key] for key in _MARKS if vars(record).get(key)})
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, separators=(",", ":"))


def log_as_json() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._jobs = {
            what: Counter(
                f"training_operator_jobs_{what}_total",
                f"Jobs {what}",
                ("job_namespace", "framework"),
                registry=registry,
            )
            for what in ("created", "deleted", "successful", "failed", "restarted")
        }
        self.is_leader = Gauge("tf_operator_is_leader", "Whether this process acts", registry=registry)
        self.queue_depth = Gauge("tfrun_operator_queue_depth", "Jobs waiting to be reconciled", registry=registry)
        self.queue_delay = Histogram("tfrun_operator_queue_delay_seconds", "Time in the queue", registry=registry)
        self.pass_time = Histogram("tfrun_operator_reconcile_seconds", "Time to reconcile a job", registry=registry)
        self.errors = Counter("tfrun_operator_reconcile_errors_total", "Reconciles that failed", registry=registry)

    def count(self, what: str, namespace: str, amount: int = 1) -> None:
        self._jobs[what].labels(namespace, "tensorflow").inc(amount)

    def page(self) -> tuple[int, bytes]:
        return 200, generate_latest(self.registry)


def serve_pages(what: str, address: tuple[str, int], pages: Mapping[str, Callable[[], tuple[int, bytes]]]) -> None:
    """Serve these paths in a background thread. Raises BadInput if the address cannot be bound.

    prometheus_client's own server would not do: it answers every path with the metrics, so no probe could fail.
    """

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            code, body = page() if page else (404, b"not found\n")
            self.send_response(code)
            self.send_header("content-type", _TEXT)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        has_six = ":" in address[0] or (not address[0] and socket.has_dualstack_ipv6())
        address_family = socket.AF_INET6 if has_six else socket.AF_INET

        def server_bind(self) -> None:
            if self.has_six:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            # HTTPServer's own would wait on a lookup of the host's name.
            TCPServer.server_bind(self)

        def handle_error(self, *_: object) -> None:
            log.debug("a request for %s broke off", what, exc_info=True)

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise BadInput(
            f"cannot serve {what} at {address[0]}:{address[1]} ({error.strerror}). Choose another, or 0 for none."
        ) from error
    threading.Thread(target=server.serve_forever, args=(60,), name=what, daemon=True).start()
    log.info("listening", extra={"serves": what, "port": server.server_address[1]})
