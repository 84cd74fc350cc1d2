"""Keeps a service's traffic on loopback."""

import socket
import sys
from typing import Any

from layout import HOST
from oslo_utils import netutils


def confine_to_loopback() -> None:
    """Stops the libraries from probing for this host's address, and refuses the rest."""
    netutils.get_my_ipv4 = lambda: HOST
    netutils.get_my_ipv6 = lambda: "::1"
    socket.getfqdn = lambda name="": "localhost"
    sys.addaudithook(refuse_other_hosts)


def refuse_other_hosts(event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else HOST
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if host not in (HOST, "::1", "localhost"):
        raise PermissionError(f"the lab talks only to {HOST}, and refused {event} for {host!r}")
