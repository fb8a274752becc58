"""Listening for and making authenticated connections."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence

from tidemill.model.errors import AuthenticationError, ProtocolError
from tidemill.protocol.address import (
    LOOPBACK,
    join_address,
    listening_socket,
    reachable_host,
    split_address,
)
from tidemill.protocol.channel import Receiver, SocketChannel
from tidemill.protocol.handshake import Credentials, Keyring, as_caller, as_listener
from tidemill.protocol.messages import Message

logger = logging.getLogger("tidemill.protocol")

_RETRY_SECONDS = 0.1
_FLUSH_SECONDS = 1.0


class Listener:
    """Accepts peers. ``admit`` is given a peer's first message, and returns its receiver."""

    def __init__(
        self, credentials: Credentials, admit: Callable[[SocketChannel, Message], Receiver]
    ) -> None:
        self._credentials = credentials
        self._admit = admit
        self._channels: set[SocketChannel] = set()
        self._server: asyncio.AbstractServer | None = None

    async def start(self, host: str, port: int) -> None:
        try:
            sock = listening_socket(host, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"Cannot listen on {host}:{port}: {cause}. Choose another host or port."
            raise OSError(error.errno, message) from None
        self.address = join_address(reachable_host(host), sock.getsockname()[1])
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._accept, sock=sock, backlog=4096)

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        await asyncio.sleep(0)  # Connections accepted in this turn get their transport.
        for channel in list(self._channels):
            channel.close()
        if self._channels:
            await asyncio.wait([each.ended for each in self._channels], timeout=_FLUSH_SECONDS)
        for channel in list(self._channels):
            channel.abort()
        await asyncio.sleep(0)

    def _accept(self) -> SocketChannel:
        channel = SocketChannel(as_listener(self._credentials))
        self._channels.add(channel)
        channel.ended.add_done_callback(lambda _: self._channels.discard(channel))
        channel.verdict.add_done_callback(lambda _: _log_refusal(channel))
        channel.attach(_Newcomer(channel, self._admit))
        return channel


class _Newcomer:
    def __init__(
        self, channel: SocketChannel, admit: Callable[[SocketChannel, Message], Receiver]
    ) -> None:
        self._channel = channel
        self._admit = admit

    def received(self, messages: Sequence[Message]) -> None:
        receiver = self._admit(self._channel, messages[0])
        self._channel.attach(receiver)
        if len(messages) > 1:
            receiver.received(messages[1:])

    def disconnected(self) -> None:
        pass


def _log_refusal(channel: SocketChannel) -> None:
    refusal = channel.verdict.result()
    if refusal is not None:
        level = logging.DEBUG if isinstance(refusal, ConnectionResetError) else logging.WARNING
        logger.log(level, "Refused a connection from %s: %s", channel.peer, refusal)


async def connect_once(address: str, keyring: Credentials | Keyring) -> SocketChannel:
    host, port = split_address(address)
    _, channel = await asyncio.get_running_loop().create_connection(
        lambda: SocketChannel(as_caller(keyring, address)), host or LOOPBACK, port
    )
    try:
        if refusal := await asyncio.shield(channel.verdict):
            raise refusal
    except BaseException:
        channel.abort()
        raise
    return channel


async def connect(address: str, keyring: Credentials | Keyring, timeout: float) -> SocketChannel:
    """Connect, waiting for a listener that is not up yet. A refusal is final."""
    last: object = "no answer"
    try:
        async with asyncio.timeout(timeout):
            while True:
                try:
                    return await connect_once(address, keyring)
                except (AuthenticationError, ProtocolError):
                    raise
                except OSError as error:
                    last = error
                await asyncio.sleep(_RETRY_SECONDS)
    except TimeoutError:
        raise TimeoutError(
            f"Timed out trying to connect to {address} after {timeout:g} s ({last}). "
            "Check that the scheduler is running there."
        ) from None
