"""Listening for and making authenticated connections."""

import asyncio
import logging
import os
import resource
import ssl
from collections.abc import Callable, Sequence

from tidemill.model.errors import AuthenticationError, ProtocolError
from tidemill.protocol.address import (
    LOOPBACK,
    join_address,
    listening_socket,
    reachable_host,
    split_address,
)
from tidemill.protocol.channel import HANDSHAKE_SECONDS, Receiver, SocketChannel
from tidemill.protocol.handshake import Credentials, Keyring, as_caller, as_listener
from tidemill.protocol.messages import Message
from tidemill.protocol.tls import context_for

logger = logging.getLogger("tidemill.protocol")

MOST_STRANGERS = 4096  # Connections that have not proved the secret yet.
_RETRY_SECONDS = 0.1
_NEXT_ADDRESS_SECONDS = 3.0
_FLUSH_SECONDS = 1.0


class Listener:
    """Accepts peers. ``admit`` is given a peer's first message, and returns its receiver."""

    def __init__(
        self, credentials: Credentials, admit: Callable[[SocketChannel, Message], Receiver]
    ) -> None:
        self._credentials = credentials
        self._admit = admit
        self._channels: set[SocketChannel] = set()
        self._strangers: dict[SocketChannel, None] = {}  # Oldest first.
        self._server: asyncio.AbstractServer | None = None

    async def start(self, host: str, port: int) -> None:
        try:
            sock = listening_socket(host, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"Cannot listen on {host}:{port}: {cause}. Choose another host or port."
            raise OSError(error.errno, message) from None
        self.port: int = sock.getsockname()[1]
        context = context_for(self._credentials.tls, listening=True)
        self.address = join_address(reachable_host(host), self.port, tls=context is not None)
        self._server = await asyncio.get_running_loop().create_server(
            lambda: SocketChannel(as_listener(self._credentials), self._accept),
            sock=sock,
            backlog=4096,
            # Not start_tls() later: a greeting that has arrived by then would be lost.
            ssl=context,
            ssl_handshake_timeout=HANDSHAKE_SECONDS if context else None,
            start_serving=False,  # So that we hold the server before a cancellation can come.
        )
        await self._server.start_serving()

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

    def _accept(self, channel: SocketChannel) -> None:
        if len(self._strangers) >= _most_strangers():
            # The oldest goes, so that idle connections cannot keep the cluster's own out.
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.abort()
        self._strangers[channel] = None
        channel.verdict.add_done_callback(lambda _: self._strangers.pop(channel, None))
        self._channels.add(channel)
        channel.ended.add_done_callback(lambda _: self._channels.discard(channel))
        channel.verdict.add_done_callback(lambda _: _log_refusal(channel))
        channel.attach(_Newcomer(channel, self._admit))


def _most_strangers() -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MOST_STRANGERS if descriptors < 0 else min(MOST_STRANGERS, descriptors // 2)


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
    context = None if callable(keyring) else context_for(keyring.tls, listening=False)
    try:
        _, channel = await asyncio.get_running_loop().create_connection(
            lambda: SocketChannel(as_caller(keyring, address)), host or LOOPBACK, port, ssl=context
        )
    except ssl.SSLCertVerificationError:
        raise AuthenticationError(
            f"{address} does not have this cluster's certificate, and so not its secret. "
            "Pass the scheduler_file that this scheduler wrote."
        ) from None
    try:
        if refusal := await asyncio.shield(channel.verdict):
            raise refusal
    except BaseException:
        channel.abort()
        raise
    return channel


async def connect(
    addresses: Sequence[str], keyring: Credentials | Keyring, timeout: float
) -> tuple[str, SocketChannel]:
    """Try each address in turn until one answers, since the listener may not be up yet."""
    tried: dict[str, object] = dict.fromkeys(addresses, "no answer")
    patience = _NEXT_ADDRESS_SECONDS
    try:
        async with asyncio.timeout(timeout):
            while True:
                for address in addresses:
                    try:
                        async with asyncio.timeout(patience if len(addresses) > 1 else None):
                            return address, await connect_once(address, keyring)
                    except TimeoutError:
                        patience *= 1.5  # It may only be busy.
                    except OSError as error:
                        is_refusal = isinstance(error, (AuthenticationError, ProtocolError))
                        if is_refusal and len(addresses) == 1:
                            raise
                        tried[address] = error
                await asyncio.sleep(_RETRY_SECONDS)
    except TimeoutError:
        attempts = ", ".join(f"{address} ({outcome})" for address, outcome in tried.items())
        raise TimeoutError(
            f"Timed out trying to connect to {attempts} after {timeout:g} s. "
            "Check that the scheduler is running, on an interface that this machine can reach."
        ) from None
