"""Moving a blob over a connection of its own, a chunk at a time and in bounded memory."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import BinaryIO, TypeVar, assert_never

from tidemill.model.errors import ProtocolError
from tidemill.protocol.connections.store import STREAM, Chunk, End, TransferFailed
from tidemill.protocol.vocabulary import Message, Vocabulary
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.detours import way_to
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import connect_once

logger = logging.getLogger("tidemill.protocol")

CHUNK_BYTES = 2**20
_SILENCE_SECONDS = 60.0
_MOST_UNREAD = 4

M = TypeVar("M", bound=Message)


class Unavailable(Exception):
    """The other end could not deliver or take a blob. Faults of our own disk are OSError."""


class Conversation:
    """A channel whose messages are awaited one by one."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._unread: deque[object] = deque()
        self._has_news = asyncio.Event()

    def received(self, messages: Sequence[object]) -> None:
        self._unread += messages
        self._has_news.set()
        if len(self._unread) > _MOST_UNREAD:
            self.channel.pause_reading(True)

    def disconnected(self) -> None:
        self._has_news.set()

    async def next(self, expected: Vocabulary[M], *, patient: bool = False) -> M:
        while not self._unread:
            if self.channel.ended.done():
                raise Unavailable("the connection closed")
            self.channel.pause_reading(False)
            self._has_news.clear()
            async with contextlib.nullcontext() if patient else _silence_limit():
                await self._has_news.wait()
        try:
            return expected.parse(self._unread.popleft())
        except ProtocolError as error:
            logger.warning("Giving up a transfer: %s", error)
            raise Unavailable(str(error)) from None

    async def say(self, message: Message) -> None:
        if not self.channel.is_open:
            if self._unread:
                await self.confirmation()  # Raises the peer's own reason, if it gave one.
            raise Unavailable("the connection closed")
        self.channel.send(message)
        async with _silence_limit():
            await self.channel.drain()

    async def send_file(self, file: BinaryIO) -> None:
        while chunk := file.read(CHUNK_BYTES):
            await self.say(Chunk(chunk))
        await self.say(End())

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            match message := await self.next(STREAM):
                case Chunk(data):
                    yield data
                case End():
                    return
                case TransferFailed(reason):
                    raise Unavailable(reason)
                case _:
                    assert_never(message)

    async def confirmation(self) -> None:
        """Wait until the peer has stored what was sent."""
        async for _ in self.chunks():
            raise Unavailable("it sent data instead of a confirmation")

    async def receive_file(self, file: BinaryIO) -> None:
        async for chunk in self.chunks():
            file.write(chunk)


@contextlib.asynccontextmanager
async def _silence_limit() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_SILENCE_SECONDS):
            yield
    except TimeoutError:
        raise Unavailable(f"no answer for {_SILENCE_SECONDS:g} s") from None


async def dial(address: str, credentials: Credentials) -> Conversation:
    try:
        async with _silence_limit():
            channel = await connect_once(await way_to(address), credentials)
    except OSError as error:
        raise Unavailable(str(error)) from None
    conversation = Conversation(channel)
    channel.attach(conversation)
    return conversation
