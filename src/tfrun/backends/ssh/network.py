"""Choosing the addresses by which the hosts reach each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from ipaddress import IPv4Address
from typing import Any

from tfrun.core.errors import BadInput
from tfrun.core.units import name_some
from tfrun.runtime.agent.ports import LOOPBACK

# What `service.describe` says of a host.
Facts = Mapping[str, Any]
# For an address of the first host: the address from which each other host reaches it, or None.
Probe = Callable[[str], Sequence[str | None]]


def choose_addresses(hosts: Mapping[str, Facts], interface: str | None, probe: Probe) -> list[str]:
    """Frameworks' ports have no password, so a public address is used only on an `interface` that is named."""
    (first, own), *others = hosts.items()
    if interface:
        return _on_interface(hosts, interface, probe)
    if all((facts["boot"], facts["networks"]) == (own["boot"], own["networks"]) for _, facts in others):
        return [LOOPBACK] * len(hosts)

    def neighbours(network: Sequence[Any]) -> int:
        """Docker gives every machine the same address, which then leads to no other."""
        _, address, mask = network
        theirs = (each for _, facts in others for _, each, _ in facts["networks"])
        return sum(each & mask == address & mask and each != address for each in theirs)

    private = [network for network in own["networks"] if not IPv4Address(network[1]).is_global]
    for _, address, _ in sorted(private, key=neighbours, reverse=True):
        sources = probe(str(IPv4Address(address)))
        if all(source and not IPv4Address(source).is_global for source in sources):
            return [str(IPv4Address(address)), *filter(None, sources)]
    public = [name for name, address, _ in own["networks"] if IPv4Address(address).is_global]
    if public:
        raise BadInput(
            f"--hosts: {name_some(list(hosts))} share no private network, and the frameworks' ports have no password: "
            "anyone who reaches them can run code as you",
            fix="Join the hosts by a VPN such as WireGuard or, if a firewall guards them, name the interface: "
            f"--interface {public[0]}",
        )
    raise BadInput(
        f"--hosts: the other hosts cannot all reach {first} at any of its addresses ({_listed(own) or 'it has none'})",
        fix="Check that they share an IPv4 network, and that no firewall closes its ports.",
    )


def _on_interface(hosts: Mapping[str, Facts], interface: str, probe: Probe) -> list[str]:
    found = []
    for host, facts in hosts.items():
        addresses = {"lo": LOOPBACK, **{name: str(IPv4Address(address)) for name, address, _ in facts["networks"]}}
        if interface not in addresses:
            raise BadInput(
                f"--interface: {host} has no IPv4 address on {interface}", fix=f"It has {_listed(facts) or 'none'}."
            )
        found.append(addresses[interface])
    first, *others = hosts
    if cut_off := [host for host, source in zip(others, probe(found[0]) if others else (), strict=True) if not source]:
        raise BadInput(
            f"--interface: {name_some(cut_off)} cannot reach {first} at {found[0]}",
            fix="Name another interface, or open the firewall between the hosts.",
        )
    return found


def _listed(facts: Facts) -> str:
    return ", ".join(f"{IPv4Address(address)} on {name}" for name, address, _ in facts["networks"])
