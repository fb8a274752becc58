"""Framed messages on a blocking socket, for threads that have no event loop."""

import contextlib
import socket
import threading

from tidemill.protocol.wire import liveness, open_files
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.framing import (
    HEADER,
    FrameDecoder,
    Sendable,
    body_size,
    decode_body,
    encode_frame,
    new_packer,
)
from tidemill.protocol.wire.handshake import Credentials, as_caller
from tidemill.protocol.wire.tls import context_for

_READ_BYTES = 64 * 1024


class BlockingChannel:
    """One thread receives; any thread may send."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._decoder = FrameDecoder()
        self._packer = new_packer()
        self._sending = threading.Lock()

    @classmethod
    def connect(cls, address: str, credentials: Credentials, timeout: float) -> "BlockingChannel":
        host, port = split_address(address)
        open_files.require_room("A worker")
        # Bytes, because a name as text would load the IDNA codec in every new worker.
        sock = socket.create_connection((host.encode(), port), timeout)  # type: ignore[arg-type]
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            liveness.probe_when_idle(sock, liveness.DEFAULT_SECONDS)
            if context := context_for(credentials.tls, listening=False):
                sock = context.wrap_socket(sock)
            steps = as_caller(credentials, address)
            with contextlib.suppress(StopIteration):
                outgoing, expected = next(steps)
                while True:
                    sock.sendall(outgoing)
                    outgoing, expected = steps.send(_read_exactly(sock, expected))
        except BaseException:
            sock.close()
            raise
        sock.settimeout(None)
        return cls(sock)

    def send(self, *messages: Sendable) -> None:
        with self._sending:
            self._socket.sendall(encode_frame(self._packer, messages))

    def receive(self) -> list[object]:
        """The next messages, or none once the connection has ended."""
        try:
            while data := self._socket.recv(_READ_BYTES):
                if messages := self._decoder.feed(data):
                    return messages
        except OSError:
            pass
        return []

    def close(self) -> None:
        with contextlib.suppress(OSError):
            # Wakes a thread that is receiving, and leaves its TLS state alone.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._socket.close()


def receive_one(sock: socket.socket) -> object:
    """A frame of one message. Nothing after it is read, so another may take the socket over."""
    (message,) = decode_body(_read_exactly(sock, body_size(_read_exactly(sock, HEADER.size))))
    return message


def _read_exactly(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := sock.recv(count - len(data))):
            raise ConnectionResetError("The peer closed the connection during the handshake.")
        data += more
    return data
