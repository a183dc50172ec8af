"""Whether jobs can run on these hosts. Nothing is left on them."""

from __future__ import annotations

from collections.abc import Iterator

from tfrun.backends.base import Check
from tfrun.backends.remote.doctor import folder_check, setup_check
from tfrun.backends.ssh.backend import SshBackend
from tfrun.config.layers import Layer
from tfrun.core.errors import TfrunError
from tfrun.core.units import format_bytes, plural

_KILLS_AT_LOGOUT = """
grep -hsx 'KillUserProcesses=yes' /etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf &&
    ! test -e "/var/lib/systemd/linger/$(id -un)"
"""


def checks(settings: Layer) -> Iterator[Check]:
    backend = SshBackend(settings)
    try:
        backend.require_hosts()
    except TfrunError as error:
        yield Check.failed("hosts", error)
        return
    facts = {}
    for link in backend.links:
        try:
            own = facts[link.host] = link.call("describe", True)
            room = own["capacity"]
            gpus = f"{len(room['gpus'])} of {plural(len(room['gpus']) + room['busy_gpus'], 'GPU')} free"
            size = f"{plural(room['cores'], 'core')}, {format_bytes(room['memory_bytes'])}, {gpus}"
            yield Check("host", f"{link.host}: {own['system']}, Python {own['python']}, {size}")
            yield folder_check(backend, link)
            yield from setup_check(backend, link)
            if link.call("run", ["sh", "-c", _KILLS_AT_LOGOUT], "/", False, {})[0] == 0:
                fix = f"Run: ssh {link.host} loginctl enable-linger"
                yield Check("logout", f"{link.host} kills a user's processes when they log out", fix)
        except TfrunError as error:
            yield Check.failed("host", error, "Check the host, or leave it out.")
    if len(facts) == len(backend.hosts):
        try:
            yield Check("network", ", ".join(backend.addresses(facts, settings.get("interface"))))
        except TfrunError as error:
            yield Check.failed("network", error, "Check that the hosts are up.")
