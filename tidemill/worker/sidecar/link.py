"""The connection between a worker and the process that runs one of its tasks."""

import contextlib
import os
import pickle
import socket
import struct
import threading
from typing import Any, TypeVar

from tidemill.protocol.connections.sidecar import SIDECAR_REPLIES, FromSidecar
from tidemill.protocol.vocabulary import Message, Vocabulary

EXIT_CODE = struct.Struct("!i")

M = TypeVar("M", bound=Message)


class SidecarLink:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)  # Whatever default a task has set.
        self._socket = sock
        self._incoming = sock.makefile("rb")
        self._lock = threading.RLock()

    def send(self, message: Message) -> bool:
        with self._lock, contextlib.suppress(OSError):
            self._socket.sendall(pickle.dumps(tuple(message)))
            return True
        return False

    def receive(self, expected: Vocabulary[M]) -> M | None:
        """None once the other end has gone."""
        try:
            raw = pickle.load(self._incoming)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return None
        return expected.parse(raw)

    def ask(self, question: FromSidecar) -> Any:
        with self._lock:
            if self.send(question) and (reply := self.receive(SIDECAR_REPLIES)):
                return reply.value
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
