"""Message channels on an event loop: over a socket, or within one process."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from typing import Protocol, cast

from tidemill.model.errors import ProtocolError
from tidemill.protocol.wire import liveness
from tidemill.protocol.wire.framing import FrameDecoder, Sendable, encode_frame, new_packer
from tidemill.protocol.wire.handshake import Handshake
from tidemill.runtime.forks import keep_from_children

logger = logging.getLogger("tidemill.protocol")

# Earlier releases wait to be greeted, which tells them that the versions differ.
_SILENT_CALLER_SECONDS = 1.0
HANDSHAKE_SECONDS = 10.0
_MOST_UNREAD_BYTES = 4 * 2**20


class Receiver(Protocol):
    def received(self, messages: Sequence[object]) -> None:
        """Each is for the receiver's ``Vocabulary`` to parse. An error ends the connection."""

    def disconnected(self) -> None: ...


class Channel:
    """One end of a connection. Messages wait until a receiver is attached."""

    def __init__(self) -> None:
        self.is_open = True
        self.was_cut = False  # It ended because the peer's machine stopped answering.
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._receiver: Receiver | None = None
        self._early: list[object] = []

    def send(self, *messages: Sendable) -> None:
        """Send one frame, or nothing if the connection has ended."""
        raise NotImplementedError

    def close(self) -> None:
        """End the connection after what has been sent."""
        raise NotImplementedError

    def abort(self) -> None:
        self.close()

    async def drain(self) -> None:
        """Wait until the peer has caught up with what was sent."""
        await asyncio.sleep(0)

    def pause_reading(self, paused: bool) -> None:
        """Hold the peer back while its messages are being worked off."""

    def hold_back_while_unread(self) -> None:
        """Take nothing from a peer that does not read its answers, or they would pile up here."""

    def end_when_cut(self, seconds: float) -> None:
        """End the connection once the peer's machine has not answered for this long."""

    @property
    def is_behind(self) -> bool:
        return False

    def attach(self, receiver: Receiver) -> None:
        self._receiver = receiver
        early, self._early = self._early, []
        if early:
            self._deliver(early)
        if self.ended.done():
            self._notify_end()

    def _deliver(self, messages: Sequence[object]) -> None:
        if self._receiver is None:
            self._early += messages
            return
        try:
            self._receiver.received(messages)
        except Exception:
            logger.exception("Closing a connection whose message could not be handled")
            self.abort()

    def _end(self) -> None:
        self.is_open = False
        if not self.ended.done():
            self.ended.set_result(None)
            self._notify_end()

    def _notify_end(self) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver is not None:
            receiver.disconnected()


class LocalChannel(Channel):
    """Between a client and a scheduler on one loop, which need neither encoding nor a secret."""

    _peer: "LocalChannel"

    @classmethod
    def pair(cls) -> tuple["LocalChannel", "LocalChannel"]:
        one, other = cls(), cls()
        one._peer, other._peer = other, one
        return one, other

    def send(self, *messages: Sendable) -> None:
        if self.is_open:
            self.ended.get_loop().call_soon(self._peer._deliver, messages)

    def close(self) -> None:
        for end in (self._peer, self):
            if end.is_open:
                end.is_open = False
                self.ended.get_loop().call_soon(end._end)


class SocketChannel(Channel, asyncio.Protocol):
    """Frames on a stream. Nothing is decoded before the handshake has succeeded."""

    def __init__(
        self,
        handshake: Handshake | None,
        on_connected: Callable[["SocketChannel"], None] | None = None,
    ) -> None:
        super().__init__()
        self._on_connected = on_connected
        # Its result is the reason for a refusal, or None.
        self.verdict: asyncio.Future[OSError | None] = asyncio.get_running_loop().create_future()
        self._handshake = handshake
        self._unread = self._unsent = b""
        self._expected = 0
        self._deadline: asyncio.TimerHandle | None = None
        self._next_check: asyncio.TimerHandle | None = None
        self._decoder = FrameDecoder()
        self._packer = new_packer()
        self._writable = asyncio.Event()
        self._writable.set()
        self._holds_back = False

    @classmethod
    async def wrap(cls, sock: socket.socket) -> "SocketChannel":
        """A channel on one end of a socket pair, which only its two owners can reach."""
        loop = asyncio.get_running_loop()
        _, channel = await loop.create_unix_connection(lambda: cls(None), sock=sock)
        return channel

    @property
    def local_host(self) -> str:
        return str(self._transport.get_extra_info("sockname")[0])

    def send(self, *messages: Sendable) -> None:
        if not self._transport.is_closing():
            self._transport.write(encode_frame(self._packer, messages))

    def close(self) -> None:
        self.is_open = False
        if not self._transport.is_closing():
            self._transport.close()

    def abort(self) -> None:
        self.is_open = False
        if not self.ended.done():
            self._transport.abort()

    def give_up_after(self, seconds: float) -> None:
        """End the connection if what is sent stays unacknowledged for this long."""
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            sock = self._transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))

    def end_when_cut(self, seconds: float) -> None:
        if not self._transport.is_closing():
            liveness.probe_when_idle(self._transport.get_extra_info("socket"), seconds)
            self._check_link(seconds)

    def _check_link(self, seconds: float) -> None:
        if self._next_check is not None:
            self._next_check.cancel()
        sock = self._transport.get_extra_info("socket")
        if sock is not None and liveness.is_cut(sock, seconds):
            self.was_cut = True
            self.abort()
        else:
            pause = min(seconds, liveness.DEFAULT_SECONDS) / liveness.CHECKS
            self._next_check = self.ended.get_loop().call_later(pause, self._check_link, seconds)

    async def drain(self) -> None:
        await asyncio.sleep(0)
        await self._writable.wait()

    def pause_reading(self, paused: bool) -> None:
        if not self._transport.is_closing():
            (self._transport.pause_reading if paused else self._transport.resume_reading)()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.peer = transport.get_extra_info("peername")
        if (sock := transport.get_extra_info("socket")) is not None:
            keep_from_children(sock.fileno())
        if self._on_connected is not None:
            self._on_connected(self)
        if self._handshake is None:
            self._conclude(None)
            return
        late = TimeoutError(f"no Tidemill handshake within {HANDSHAKE_SECONDS:g} s")
        self._deadline = self.ended.get_loop().call_later(HANDSHAKE_SECONDS, self._conclude, late)
        self._unsent, self._expected = next(self._handshake)
        if self._on_connected is None:
            self._speak()
        else:  # dask's client would take a greeting for a length, and try to allocate it.
            self.ended.get_loop().call_later(_SILENT_CALLER_SECONDS, self._speak)

    def _speak(self, outgoing: bytes = b"") -> None:
        outgoing, self._unsent = self._unsent + outgoing, b""
        if outgoing and self.is_open and not self._transport.is_closing():
            self._transport.write(outgoing)

    def data_received(self, data: bytes) -> None:
        if self._handshake is not None and not (data := self._shake(self._handshake, data)):
            return
        try:
            messages = self._decoder.feed(data)
        except ProtocolError as error:
            logger.warning("Closing the connection with %s: %s", self.peer, error)
            self.abort()
            return
        if messages and self.is_open:
            self._deliver(messages)

    def connection_lost(self, exc: Exception | None) -> None:
        self.was_cut |= isinstance(exc, TimeoutError)
        if self._next_check is not None:
            self._next_check.cancel()
        self._conclude(ConnectionResetError("the connection closed during the handshake"))
        self._writable.set()
        self._end()

    def hold_back_while_unread(self) -> None:
        self._holds_back = True
        self._transport.set_write_buffer_limits(_MOST_UNREAD_BYTES)

    @property
    def is_behind(self) -> bool:
        return not self._writable.is_set()

    def pause_writing(self) -> None:
        self._writable.clear()
        if self._holds_back:
            self.pause_reading(True)

    def resume_writing(self) -> None:
        self._writable.set()
        if self._holds_back:
            self.pause_reading(False)

    def _shake(self, handshake: Handshake, data: bytes) -> bytes:
        """Advance the handshake, and return any bytes that follow its successful end."""
        self._unread += data
        try:
            while self.is_open and len(self._unread) >= self._expected:
                field, self._unread = self._unread[: self._expected], self._unread[self._expected :]
                outgoing, self._expected = handshake.send(field)
                self._speak(outgoing)
        except StopIteration:
            self._handshake = None
            self._conclude(None)
            rest, self._unread = self._unread, b""
            return rest
        except OSError as error:
            self._conclude(error)
        return b""

    def _conclude(self, refusal: OSError | None) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if not self.verdict.done():
            self.verdict.set_result(refusal)
            if refusal is not None:
                self.close()
