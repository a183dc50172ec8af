"""What PyTorch and JAX both need as their processes meet: where to listen, and a wait for the first to do so."""

from .interfaces import source_address

# In a warm restart the first is only milliseconds behind, so the pauses start short.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.05
# After this the framework's own wait takes over, with its own timeout and message.
_LONGEST_WAIT_S = 30.0


def listening_address(host: str) -> "str | None":
    """The one address on which peers reach `host`, which is this machine. None if that is not certain."""
    import socket

    try:
        address = socket.gethostbyname(host)
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError:
        return None
    # Debian gives a machine's own name a loopback address, which its peers do not get.
    return None if address.startswith("127.") and host not in (address, "localhost") else address


def address_for_users_host(host: str, first_host: str, tasks: str) -> "str | None":
    """The same for a host that the user chose, in a job of so many `tasks`, the first of which is on `first_host`."""
    import socket

    try:
        address = socket.gethostbyname(host)
    except OSError:
        return None
    is_one_machine = tasks == "1" or first_host.startswith(("127.", "localhost"))
    # The first machine may call itself localhost, while the others call it by its name.
    if address == "0.0.0.0" or (address.startswith("127.") and not is_one_machine):
        return None
    return listening_address(address)


def own_address(peer: str) -> "str | None":
    """The address from which this machine reaches `peer`."""
    try:
        address = source_address(peer)
    except OSError:
        return None
    return None if address.startswith("127.") and not listening_address(peer) else address


def wait_until_listening(host: str, port: int) -> None:
    """After one refused connection, either framework would sleep for about a second."""
    import socket
    import time

    began = time.monotonic()
    while time.monotonic() < began + _LONGEST_WAIT_S:
        try:
            socket.create_connection((host, port), 1).close()
        except ConnectionRefusedError:
            time.sleep(min(_FIRST_PAUSE_S + (time.monotonic() - began) / 10, _LONGEST_PAUSE_S))
            continue
        except OSError:
            pass
        return
