"""TCP ports for the servers that cansweep starts."""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cansweep.common.errors import CansweepError


def require_free_port(option: str, host: str, port: int) -> None:
    """Raise unless a server can listen at `host`:`port`. `option` names the port's flag."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CansweepError(
                f"{option} {port}: Address already in use; choose another"
            ) from None
        raise CansweepError(f"cannot listen at {host}, {option} {port}: {error.strerror}") from None


@contextmanager
def reserve_ports(count: int) -> Iterator[list[int]]:
    """Yield `count` free ports that the kernel assigns to no other socket meanwhile.

    A server can listen on one if it sets SO_REUSEADDR.
    """
    with ExitStack() as stack:
        reservations = [stack.enter_context(socket.socket()) for _ in range(count)]
        for reservation in reservations:
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind(("", 0))
        yield [reservation.getsockname()[1] for reservation in reservations]
