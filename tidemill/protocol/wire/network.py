"""Listening for and making authenticated connections."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tidemill.model.errors import AuthenticationError, ProtocolError
from tidemill.protocol.wire import liveness, open_files
from tidemill.protocol.wire.address import (
    LOOPBACK,
    join_address,
    listening_socket,
    reachable_host,
    split_address,
)
from tidemill.protocol.wire.channel import HANDSHAKE_SECONDS, Receiver, SocketChannel
from tidemill.protocol.wire.handshake import Credentials, Keyring, as_caller, as_listener
from tidemill.protocol.wire.tls import context_for
from tidemill.runtime.background import Background
from tidemill.runtime.forks import keep_from_children

logger = logging.getLogger("tidemill.protocol")

MOST_STRANGERS = 4096  # Connections that have not proved the secret yet.
SPARE_FILES = 32  # Kept for the rest of the process, such as the command that cancels its jobs.
_RETRY_SECONDS = 0.1
_NEXT_ADDRESS_SECONDS = 3.0
_CROWDED_SECONDS = 0.25
_FLUSH_SECONDS = 1.0

# Is given a peer's first message, and returns its receiver, or None to hang up on it.
Admit: TypeAlias = Callable[[SocketChannel, object], Receiver | None]


class Listener:
    def __init__(self, credentials: Credentials, admit: Admit) -> None:
        self._credentials = credentials
        self._admit = admit
        self._channels: set[SocketChannel] = set()
        self._strangers: OrderedDict[asyncio.Task[None], None] = OrderedDict()  # Oldest first.
        self._greetings = Background(logger)
        self._socket: socket.socket | None = None
        self._complaint = ""

    async def start(self, host: str, port: int) -> None:
        open_files.make_room()
        try:
            sock = listening_socket(host, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"Cannot listen on {host}:{port}: {cause}. Choose another host or port."
            raise OSError(error.errno, message) from None
        self.port: int = sock.getsockname()[1]
        self._context = context = context_for(self._credentials.tls, listening=True)
        self.address = join_address(reachable_host(host), self.port, tls=context is not None)
        self._socket = sock
        keep_from_children(sock.fileno())
        self._listen()

    async def start_on_any(self, host: str, preferred: Sequence[int]) -> None:
        """Take the first of these ports that is free, or else whichever the system gives."""
        for port in preferred:
            with contextlib.suppress(OSError):
                return await self.start(host, port)
        await self.start(host, 0)
        if preferred:
            first, last = preferred[0], preferred[-1]
            logger.warning(
                "No port that was asked for (%s) is free on %s, so port %d is used, which a "
                "firewall may block. Give --worker-port a wider range.",
                first if first == last else f"{first} to {last}",
                host,
                self.port,
            )
        return None

    async def close(self) -> None:
        if (sock := self._socket) is not None:
            self._socket = None
            asyncio.get_running_loop().remove_reader(sock.fileno())
            sock.close()
        await asyncio.sleep(0)  # Connections accepted in this turn get their transport.
        await self._greetings.close()
        for channel in list(self._channels):
            channel.close()
        if self._channels:
            await asyncio.wait([each.ended for each in self._channels], timeout=_FLUSH_SECONDS)
        for channel in list(self._channels):
            channel.abort()
        await asyncio.sleep(0)

    def _listen(self) -> None:
        if self._socket is not None:
            asyncio.get_running_loop().add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        """Not left to asyncio's server, which hides connections until their TLS is set up."""
        assert self._socket is not None
        if open_files.make_room() < SPARE_FILES:
            self._rest(open_files.describe_shortage("The process", "use fewer worker threads"))
            return
        try:
            sock = open_files.out_of_the_way(self._socket.accept()[0])
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            self._rest(str(error))
            return
        if len(self._strangers) >= min(MOST_STRANGERS, open_files.limit() // 2):
            # The oldest goes, so that idle connections cannot keep the cluster's own out.
            self._strangers.popitem(last=False)[0].cancel()
        untaken = [sock]  # A greeting may be cancelled before it has begun.
        greeting = self._greetings.spawn(self._greet(untaken))
        self._strangers[greeting] = None
        greeting.add_done_callback(lambda _: self._strangers.pop(greeting, None))
        greeting.add_done_callback(lambda _: sock.close() if untaken else None)

    def _rest(self, cause: str) -> None:
        """Callers wait in the kernel's queue meanwhile."""
        assert self._socket is not None
        if cause != self._complaint:
            self._complaint = cause
            logger.warning("Connections to %s have to wait. %s.", self.address, cause)
        asyncio.get_running_loop().remove_reader(self._socket.fileno())
        asyncio.get_running_loop().call_later(_CROWDED_SECONDS, self._listen)

    async def _greet(self, untaken: list[socket.socket]) -> None:
        sock = untaken.pop()
        with contextlib.suppress(OSError):
            # Else the second of two small messages waits 40 ms for an acknowledgement.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = SocketChannel(as_listener(self._credentials), self._adopt)
        with contextlib.suppress(OSError):  # It has gone again, or does not speak our TLS.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: channel,
                sock,
                ssl=self._context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if self._context else None,
            )
            try:
                await asyncio.shield(channel.verdict)
            except asyncio.CancelledError:
                channel.abort()
                raise

    def _adopt(self, channel: SocketChannel) -> None:
        self._channels.add(channel)
        channel.ended.add_done_callback(lambda _: self._channels.discard(channel))
        channel.verdict.add_done_callback(lambda _: _log_refusal(channel))
        channel.attach(_Newcomer(channel, self._admit))


class _Newcomer:
    def __init__(self, channel: SocketChannel, admit: Admit) -> None:
        self._channel = channel
        self._admit = admit

    def received(self, messages: Sequence[object]) -> None:
        self._channel.end_when_cut(
            liveness.DEFAULT_SECONDS
        )  # Unless it is given a time of its own.
        receiver = self._admit(self._channel, messages[0])
        if receiver is None:
            self._channel.close()
            return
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
    open_files.make_room()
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
