"""The connection between a worker and the process that runs one of its tasks."""

import contextlib
import os
import pickle
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from tidemill.protocol.messages import Grant

EXIT_CODE = struct.Struct("!i")


class Order(NamedTuple):
    """A task, and what it sees of its worker as that is now."""

    run: int
    grant: Grant
    function: Sequence[Any]
    payload: bytes | None
    inputs: Any
    limit: int
    environment: dict[str, str]
    folder: str
    path: list[str]
    attributes: list[str]
    log_levels: dict[str, int] | None
    imports: Sequence[str]  # What the task before had to import, in a fork.


class Link:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)  # Whatever default a task has set.
        self._socket = sock
        self._incoming = sock.makefile("rb")
        self._lock = threading.RLock()

    def send(self, *message: Any) -> bool:
        with self._lock, contextlib.suppress(OSError):
            self._socket.sendall(pickle.dumps(message))
            return True
        return False

    def receive(self) -> tuple[Any, ...]:
        """Nothing once the other end has gone."""
        try:
            return tuple(pickle.load(self._incoming))
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return ()

    def ask(self, *message: Any) -> Any:
        with self._lock:
            if self.send(*message) and (reply := self.receive()):
                return reply[0]
        raise ConnectionError("The task's worker has gone, or the task has ended.")

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Also for forks that have a copy.
        self._incoming.close()
        self._socket.close()

    def drop_in_fork(self) -> None:
        self._lock = threading.RLock()
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)
