"""Keeping traffic for this machine and its cluster, which carries tokens, off the user's proxy."""

import os
from urllib.parse import urlsplit

# Not every client understands a range of addresses, so the usual one is named as well.
# Servers print 0.0.0.0 as their address, and to a client that too means this machine.
_LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "::1", "0.0.0.0")


def bypassing(*hosts: str) -> dict[str, str]:
    """Environment variables under which loopback and `hosts` are reached directly.

    A host may be given with its port, or as a URL. The user's own exceptions are kept, and every
    other address still goes through the proxy.
    """
    ours = [*_LOOPBACK, *map(host_of, hosts)]
    theirs = _listed("no_proxy") + _listed("NO_PROXY")
    # requests reads a star as "every host" only if it stands alone.
    for_http = "*" if "*" in theirs else _joined(theirs + ours)
    # gRPC prefers a variable of its own, and knows no star.
    for_grpc = _joined((_listed("no_grpc_proxy") or theirs) + ours)
    return {"no_proxy": for_http, "NO_PROXY": for_http, "no_grpc_proxy": for_grpc}


def host_of(address: str) -> str:
    """The host in a URL or in `host:port`. Empty if there is none."""
    if "//" not in address:
        is_bare_ipv6 = address.count(":") > 1 and "[" not in address
        address = f"//[{address}]" if is_bare_ipv6 else f"//{address}"
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def _joined(hosts: list[str]) -> str:
    return ",".join(dict.fromkeys(host for host in hosts if host))
