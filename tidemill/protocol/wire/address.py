"""Addresses such as ``tcp://127.0.0.1:8786``."""

import ipaddress
import socket

LOOPBACK = "127.0.0.1"
_WILDCARDS = ("0.0.0.0", "::")


def split_address(address: str | int, default_port: int | None = None) -> tuple[str, int]:
    """The host (empty if none is given) and port of an address, a bare host or a bare port."""
    text = str(address).strip()
    scheme, found, rest = text.partition("://")
    if found and scheme not in ("tcp", "tls", "http"):
        raise ValueError(f"{address!r}: {scheme}:// is not supported. Use tcp://HOST:PORT.")
    text = (rest if found else text).rstrip("/")
    if text.isdigit():
        host, port = "", text
    elif ":" in text and (text.count(":") == 1 or "]:" in text):
        host, _, port = text.rpartition(":")
    else:
        host, port = text, str(default_port)
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError(f"{address!r} has no valid port. Use HOST:PORT, as in 127.0.0.1:8786.")
    return host.strip("[]"), int(port)


def url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def join_address(host: str, port: int, tls: bool = False) -> str:
    return f"{'tls' if tls else 'tcp'}://{url_host(host)}:{port}"


def candidate_hosts(bound: str) -> list[str]:
    """Every name under which another machine might reach a socket that is bound to this host."""
    if bound not in _WILDCARDS:
        return [bound]
    numbers = [each for each in _own_numbers() if bound == "::" or ":" not in each]
    return [socket.gethostname(), *sorted(numbers, key=is_loopback)]


def every_interface() -> str:
    """The host to listen on so that others can reach it, by IPv6 too if this machine has that."""
    has_ipv6 = any(":" in each and not is_loopback(each) for each in _own_numbers())
    return "::" if has_ipv6 and socket.has_dualstack_ipv6() else "0.0.0.0"


def _own_numbers(interface: str | None = None) -> list[str]:
    """IPv4 first, and without link-local IPv6, which is of no use without the caller's zone."""
    import psutil

    return [
        entry.address
        for family in (socket.AF_INET, socket.AF_INET6)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if interface in (None, name) and entry.family == family
        if not entry.address.startswith("fe80:")
    ]


def own_host(bound: str) -> str:
    """The name under which this machine reaches its own socket."""
    if bound == "::" and not socket.has_dualstack_ipv6():
        return "::1"
    return LOOPBACK if bound in _WILDCARDS else bound


def reachable_host(bound: str) -> str:
    """The name under which others reach a socket that is bound to this host."""
    return socket.gethostname() if bound in _WILDCARDS else bound


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def interface_address(interface: str) -> str:
    import psutil

    if numbers := _own_numbers(interface):
        return numbers[0]
    raise ValueError(
        f"No interface {interface!r} with an IP address. This machine has: "
        f"{', '.join(psutil.net_if_addrs())}."
    )


def interface_if_present(interface: str | None) -> str | None:
    """For a name that is given to both login and compute nodes, which often differ."""
    try:
        return interface if interface and interface_address(interface) else None
    except ValueError as error:
        import logging  # Workers import this module, and do without logging.

        logging.getLogger("tidemill").warning("%s Using whichever reaches the others.", error)
        return None


def listening_socket(host: str, port: int) -> socket.socket:
    # Bytes, because a name as text would load the IDNA codec.
    found = socket.getaddrinfo(host.encode() or None, port, flags=socket.AI_PASSIVE)
    family = min(each[0] for each in found)  # IPv4, unless the host has only IPv6.
    takes_both = host == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(
        (host, port), family=family, backlog=4096, dualstack_ipv6=takes_both
    )
    listener.setblocking(False)
    return listener
