"""How many bytes a task's TCP connections have carried, from Linux's sock_diag(7). /proc/PID/io leaves them out."""

from __future__ import annotations

import socket
import struct
import sys
from typing import Iterable, Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.processes import open_files

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_INET_DIAG_INFO = 2
_ALL_STATES_BUT_TIME_WAIT_AND_LISTEN = 0xFFF & ~(1 << 6 | 1 << 10)
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2
_INODE = struct.Struct("=68xI")  # inet_diag_msg
_ATTRIBUTE = struct.Struct("=HH")  # rtattr
_BYTES = struct.Struct("=120xQQ")  # tcp_info, up to tcpi_bytes_acked and tcpi_bytes_received


def bytes_carried(pids: Iterable[int]) -> dict[int, int]:
    """For each open connection of these processes, by inode: bytes in and out. Empty where the system does not tell."""
    inodes = {inode for pid in pids for inode in _socket_inodes(pid)}
    found: dict[int, int] = {}
    for family in (socket.AF_INET, socket.AF_INET6) if inodes else ():
        with suppress(OSError, struct.error):
            for message in _connections(family):
                (inode,) = _INODE.unpack_from(message)
                if inode in inodes:
                    found[inode] = _bytes_in(message)
    return found


def _socket_inodes(pid: int) -> list[int]:
    with suppress(OSError):
        return [int(target[len("socket:[") : -1]) for target in open_files(pid) if target.startswith("socket:[")]
    return []


def _connections(family: int) -> Iterator[bytes]:
    if sys.platform != "linux":
        return
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, _ALL_STATES_BUT_TIME_WAIT_AND_LISTEN)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
        while True:
            data, at = kernel.recv(2**16), 0
            while at < len(data):
                size, kind, *_ = _HEADER.unpack_from(data, at)
                if kind != _SOCK_DIAG_BY_FAMILY:  # The end, or an error.
                    return
                yield data[at + _HEADER.size : at + size]
                at += _aligned(size)


def _bytes_in(message: bytes) -> int:
    at = _INODE.size
    while at < len(message):
        size, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _INET_DIAG_INFO:
            return sum(_BYTES.unpack_from(message, at + _ATTRIBUTE.size))
        at += _aligned(size)
    return 0


def _aligned(size: int) -> int:
    return (size + 3) & ~3
