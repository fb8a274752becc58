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
    import psutil

    entries = (entry for each in psutil.net_if_addrs().values() for entry in each)
    numbers = [entry.address for entry in entries if entry.family == socket.AF_INET]
    return [socket.gethostname(), *sorted(numbers, key=is_loopback)]


def own_host(bound: str) -> str:
    """The name under which this machine reaches its own socket."""
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(bound, bound)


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

    interfaces = psutil.net_if_addrs()
    for entry in interfaces.get(interface, ()):
        if entry.family == socket.AF_INET:
            return entry.address
    raise ValueError(
        f"No interface {interface!r} with an IPv4 address. This machine has: "
        f"{', '.join(interfaces)}."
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
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=4096)
    listener.setblocking(False)
    return listener
