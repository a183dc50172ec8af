"""What the sites of agents on clusters share. It is apart from `site`, which a local agent must import quickly."""

from __future__ import annotations

import contextlib
from typing import Iterable, Iterator

from tfrun.runtime.site import StartError
from tfrun.runtime.stores import StoreError

_GRPC_PROXY_VARIABLES = ("http_proxy", "https_proxy", "grpc_proxy")


@contextlib.contextmanager
def lasting_faults_end_the_start() -> Iterator[None]:
    """For `Site.prepare`, which is called again after any error but a StartError."""
    try:
        yield
    except StoreError as error:
        if error.lasting:
            raise StartError(str(error)) from error
        raise
    except (PermissionError, ValueError) as error:
        raise StartError(f"its files could not be put in place: {error}") from error


def bypass_grpc_proxy(env: dict[str, str], hosts: Iterable[str]) -> None:
    """For peers whose hosts are known only once they are placed."""
    if any(env.get(name) for name in _GRPC_PROXY_VARIABLES):
        env["no_grpc_proxy"] += "".join(f",{host}" for host in hosts)
