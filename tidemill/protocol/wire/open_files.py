"""Room for connections within the process's limit on open files, which is usually 1,024.

The limit is raised only as it is neared, and no further than is needed. Child programs inherit it,
and some of them close every descriptor that it allows, one by one.
"""

import contextlib
import errno
import fcntl
import os
import resource
import socket
import sys

_SELECTABLE = 1024  # ``select`` fails on a descriptor of this number or more.
_LEAST_SPARE = 16
_AMPLE = 128


def limit() -> int:
    return _as_number(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def make_room() -> int:
    """Keep at least half free if the hard limit allows, and return about how much is free."""
    soft, hard = limit(), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    while (spare := _spare(soft)) < max(soft // 2, _AMPLE) and soft < _as_number(hard):
        soft = min(2 * soft, _as_number(hard))
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        except (OSError, ValueError):  # macOS allows less than its hard limit says.
            break
    return spare


def require_room(what: str) -> None:
    if make_room() < _LEAST_SPARE:
        raise OSError(errno.EMFILE, describe_shortage(what, "use fewer workers or threads there"))


def describe_shortage(what: str, otherwise: str) -> str:
    return (
        f"{what} on {socket.gethostname()} has reached its limit of {limit():,} open files, and "
        "cannot raise it. Have your administrator raise the hard limit (`ulimit -Hn` shows it), "
        f"or {otherwise}"
    )


def out_of_the_way(sock: socket.socket) -> socket.socket:
    """Leave the last of the low numbers to the user's own program, which may call ``select``."""
    if _SELECTABLE // 2 <= sock.fileno() < _SELECTABLE:
        with contextlib.suppress(OSError):  # There is no higher number to be had.
            descriptor = fcntl.fcntl(sock, fcntl.F_DUPFD_CLOEXEC, _SELECTABLE)
            sock.close()
            return socket.socket(fileno=descriptor)
    return sock


def _as_number(value: int) -> int:
    return sys.maxsize if value == resource.RLIM_INFINITY else value


def _spare(soft: int) -> int:
    """A new descriptor gets the lowest free number, which costs less than counting them all.

    That overlooks those above a gap, but only until the gap has been filled.
    """
    try:
        low = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return 0
    try:
        high = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _SELECTABLE)
        os.close(high)
    except OSError:
        high = soft
    finally:
        os.close(low)
    if low >= _SELECTABLE:
        return soft - low
    return min(soft, _SELECTABLE) - low + soft - high
