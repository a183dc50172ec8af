"""This machine's network interfaces, on Linux."""

import sys

_SIOCGIFFLAGS, _SIOCGIFADDR, _SIOCGIFNETMASK = 0x8913, 0x8915, 0x891B
_IFF_LOOPBACK = 0x8


def networks() -> "list[tuple[str, int, int, int]]":
    """The name, IPv4 address, mask and flags of each interface but loopback."""
    import contextlib
    import fcntl
    import socket

    found = []
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                address, mask, state = (
                    fcntl.ioctl(sock, request, name.encode().ljust(40, b"\0"))
                    for request in (_SIOCGIFADDR, _SIOCGIFNETMASK, _SIOCGIFFLAGS)
                )
                flags = int.from_bytes(state[16:18], sys.byteorder)
                if not flags & _IFF_LOOPBACK:
                    found.append(
                        (name, int.from_bytes(address[20:24], "big"), int.from_bytes(mask[20:24], "big"), flags)
                    )
    return found


def source_address(peer: str) -> str:
    """The address from which this machine would reach `peer`. Raises OSError."""
    import socket

    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((peer, 9))  # This sends nothing.
        return str(route.getsockname()[0])
