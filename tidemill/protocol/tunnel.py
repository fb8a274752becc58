"""Carries TCP connections, opened at either end, through one stream such as ssh's input and output.

ssh's own forwarding would not do. Servers may forbid it, a shared master connection keeps its
ports after we have gone, and it cannot be had without the forwardings in the user's own settings.
"""

import asyncio
import contextlib
import itertools
import logging
import socket
from typing import assert_never, cast

from tidemill.protocol.connections.tunnel import (
    THROUGH_TUNNEL,
    CloseStream,
    OpenStream,
    StillHere,
    StreamData,
    StreamRoom,
    ThroughTunnel,
)
from tidemill.protocol.vocabulary import Message
from tidemill.protocol.wire.address import LOOPBACK, join_address, listening_socket, split_address
from tidemill.protocol.wire.detours import way_to
from tidemill.protocol.wire.framing import FrameDecoder, encode_frame, new_packer
from tidemill.runtime.background import Background
from tidemill.runtime.forks import keep_from_children

logger = logging.getLogger("tidemill.protocol")

# What a connection may have under way. One whose reader is slow so holds up no other.
WINDOW_BYTES = 2**21
_READ_BYTES = 2**20


class Tunnel:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport, *, is_first: bool
    ) -> None:
        """Exactly one of the two ends is the first, so that their numbers differ."""
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(int(is_first), 2)
        self._packer = new_packer()
        self._background = Background(logger)
        self._entrances: dict[str, socket.socket] = {}
        self._streams: dict[int, _Stream] = {}
        self.was_heard = False  # Set whenever anything comes from the other end.

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode_frame(self._packer, [message]))

    def entrance(self, address: str) -> str:
        """An address on this machine that leads to what the other end reaches at this one."""
        if (listener := self._entrances.get(address)) is None:
            listener = self._entrances[address] = listening_socket(LOOPBACK, 0)
            keep_from_children(listener.fileno())
            self._background.spawn(self._admit(listener, address))
        return join_address(LOOPBACK, listener.getsockname()[1], address.startswith("tls://"))

    async def carry(self) -> None:
        """Until the other end hangs up. Nothing that it carried outlasts this call."""
        decoder = FrameDecoder()
        try:
            with contextlib.suppress(ConnectionError):
                while data := await self._reader.read(_READ_BYTES):
                    self.was_heard = True
                    for raw in decoder.feed(data):
                        self._obey(THROUGH_TUNNEL.parse(raw))
        finally:
            await self._background.close()
            while self._entrances:
                self._entrances.popitem()[1].close()
            while self._streams:
                self._streams.popitem()[1].close()

    def _obey(self, message: ThroughTunnel) -> None:
        match message:
            case StreamData(number, data):
                if stream := self._streams.get(number):
                    stream.deliver(data)
            case StreamRoom(number, nbytes):
                if stream := self._streams.get(number):
                    stream.make_room(nbytes)
            case OpenStream(number, address):
                stream = self._streams[number] = _Stream(self, number)
                self._background.spawn(self._connect(stream, address))
            case CloseStream(number):
                if stream := self._streams.pop(number, None):
                    stream.close()
            case StillHere():
                pass
            case _:
                assert_never(message)

    async def _admit(self, listener: socket.socket, address: str) -> None:
        def open_stream() -> _Stream:
            number = next(self._numbers)
            stream = self._streams[number] = _Stream(self, number)
            self.send(OpenStream(number, address))
            return stream

        loop = asyncio.get_running_loop()
        server = await loop.create_server(open_stream, sock=listener, backlog=4096)
        try:
            await loop.create_future()
        finally:
            server.close()

    async def _connect(self, stream: "_Stream", address: str) -> None:
        try:
            host, port = split_address(await way_to(address))
            await asyncio.get_running_loop().create_connection(lambda: stream, host, port)
        except OSError as error:  # Whoever is at the entrance finds the connection closed.
            logger.info("A tunnel could not connect to %s: %s", address, error)
            stream.connection_lost(error)

    def forget(self, number: int) -> None:
        if self._streams.pop(number, None):
            self.send(CloseStream(number))


class _Stream(asyncio.Protocol):
    """One carried connection's socket at this end."""

    def __init__(self, tunnel: Tunnel, number: int) -> None:
        self._tunnel, self._number = tunnel, number
        self._transport: asyncio.Transport | None = None
        self._early: list[bytes] = []  # What came before it had connected.
        self._room = WINDOW_BYTES
        self._passed_on = 0  # Bytes for which no room has been given back yet.
        self._is_backed_up = self._is_closed = False

    def deliver(self, data: bytes) -> None:
        if self._transport is None:
            self._early.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)
            self._passed_on += len(data)
            self._give_room()

    def make_room(self, nbytes: int) -> None:
        was_full, self._room = self._room <= 0, self._room + nbytes
        if was_full and self._room > 0 and self._transport and not self._transport.is_closing():
            self._transport.resume_reading()

    def close(self) -> None:
        self._is_closed = True
        if self._transport is not None:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        with contextlib.suppress(OSError):  # It has closed already.
            sock = transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            keep_from_children(sock.fileno())
        while self._early:
            self.deliver(self._early.pop(0))
        if self._is_closed:
            transport.close()

    def data_received(self, data: bytes) -> None:
        assert self._transport is not None
        self._tunnel.send(StreamData(self._number, data))
        self._room -= len(data)
        if self._room <= 0:
            self._transport.pause_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._tunnel.forget(self._number)

    def pause_writing(self) -> None:
        self._is_backed_up = True

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self._give_room()

    def _give_room(self) -> None:
        if self._passed_on >= WINDOW_BYTES // 4 and not self._is_backed_up:
            self._tunnel.send(StreamRoom(self._number, self._passed_on))
            self._passed_on = 0
