"""A forked child has copies of its parent's connections, and none of the threads behind them."""

import contextlib
import os

INHERITED = (
    "it was inherited through a fork, and works only in the process that made it. "
    "In a child process, connect with Client(address)"
)
_sockets: dict[int, tuple[int, int]] = {}  # By descriptor, which may since have been reused.


def keep_from_children(descriptor: int) -> None:
    """While a child held a copy of this socket, its peer would not see it close."""
    with contextlib.suppress(OSError):  # It has closed already.
        _sockets[descriptor] = _identity(descriptor)


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def _let_go_of_sockets() -> None:
    # They are replaced rather than closed, since their objects will close these numbers.
    with contextlib.suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
        while _sockets:
            descriptor, identity = _sockets.popitem()
            with contextlib.suppress(OSError):
                if _identity(descriptor) == identity:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go_of_sockets)
