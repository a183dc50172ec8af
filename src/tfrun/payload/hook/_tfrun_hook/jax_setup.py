"""Gives a bare `jax.distributed.initialize()` its arguments, and keeps JAX to the address that its peers use."""

import os
import sys

from . import exits, rendezvous, sigterm
from .after_import import after_import
from .reports import send_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DISTRIBUTED = "jax._src.distributed"
_MULTIHOST = "jax.experimental.multihost_utils"
# Its name before JAX 0.6 comes second.
_EXTENSIONS = ("jaxlib._jax", "jaxlib.xla_extension")
_CPU_COLLECTIVES = "jax_cpu_collectives_implementation"
# The others may still be saving, and would abort without the coordinator.
_WAIT_AFTER_FAILURE_MS = 20_000


def install(report_path: str, peer_key: str) -> None:
    after_import(_DISTRIBUTED, lambda: _wrap_initialize(peer_key))
    after_import(_DISTRIBUTED, _wrap_shutdown)
    if report_path:
        after_import(_MULTIHOST, lambda: _wrap_sync_point(report_path))


def _wrap_initialize(peer_key: str) -> None:
    import inspect

    from . import jax_cache

    state = sys.modules[_DISTRIBUTED].State
    stock, signature = state.initialize, inspect.signature(state.initialize)

    def bind(given: "dict[str, Any]", address: "str | None", port: str) -> None:
        """The coordinator would listen on every interface."""
        if "coordinator_bind_address" in signature.parameters and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ:
            _fill(given, coordinator_bind_address=address and f"{address}:{port}")

    def initialize(*args: "Any", **named: "Any") -> None:
        given = signature.bind(*args, **named).arguments
        coordinator = os.environ.get("JAX_COORDINATOR_ADDRESS")
        # A script that names another coordinator has a plan of its own.
        if coordinator and given.get("coordinator_address") in (None, coordinator):
            host, _, port = coordinator.rpartition(":")
            _fill(
                given, num_processes=int(os.environ["JAX_NUM_PROCESSES"]), process_id=int(os.environ["JAX_PROCESS_ID"])
            )
            # Its detection would ask Kubernetes's API, or keep one GPU of a Slurm task's several.
            if "cluster_detection_method" in signature.parameters:
                _fill(given, cluster_detection_method="deactivate")
            if given["process_id"] != 0:
                rendezvous.wait_until_listening(host, int(port))
            else:
                bind(given, rendezvous.listening_address(host), port)
            _set_up_gloo(rendezvous.own_address(host))
        elif given.get("coordinator_address"):
            host, _, port = given["coordinator_address"].rpartition(":")
            job = coordinator or "", os.environ.get("JAX_NUM_PROCESSES", "")
            bind(given, rendezvous.address_for_users_host(host, *job), port)
        stock(**given)
        jax_cache.share(given["self"], peer_key)

    state.initialize = initialize


def _wrap_shutdown() -> None:
    """At exit JAX waits 5 minutes for its peers, which would wait in a collective for a script that has failed."""
    state = sys.modules[_DISTRIBUTED].State
    stock = state.shutdown

    def shutdown(self: "Any") -> None:
        try:
            # After a SIGTERM the others have the whole grace period to save, which the agent bounds.
            if exits.ending.get("code") and self.client and not sigterm.handled:
                self.client.wait_at_barrier("tfrun/failed", _WAIT_AFTER_FAILURE_MS)
        except RuntimeError:
            import ctypes

            # Its destructor would wait too, so it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        else:
            stock(self)

    state.shutdown = shutdown


def _wrap_sync_point(report_path: str) -> None:
    """This is how a script learns of a SIGTERM that JAX's native handler took. It may then save, and exit 0."""
    import functools

    names = vars(sys.modules[_MULTIHOST])
    stock = names["reached_preemption_sync_point"]

    @functools.wraps(stock)
    def reached(*args: "Any", **named: "Any") -> "Any":
        is_reached = stock(*args, **named)
        if is_reached:
            send_event(report_path, "sync_point")
        return is_reached

    names["reached_preemption_sync_point"] = reached


def _fill(given: "dict[str, Any]", **values: object) -> None:
    given.update({name: value for name, value in values.items() if given.get(name) is None})


def _set_up_gloo(address: "str | None") -> None:
    """Gloo would listen where the machine's name resolves, which may be loopback, or a network that has no peer."""
    import functools

    for extension in filter(None, map(sys.modules.get, _EXTENSIONS)) if address else ():
        if hasattr(extension, "make_gloo_tcp_collectives"):
            vars(extension)["make_gloo_tcp_collectives"] = functools.partial(
                extension.make_gloo_tcp_collectives, hostname=address
            )
            # The default of JAX 0.4, which leaves processes on CPUs no way to compute together.
            config = sys.modules["jax"].config
            if config.values.get(_CPU_COLLECTIVES) == "none":
                config.update(_CPU_COLLECTIVES, "gloo")
