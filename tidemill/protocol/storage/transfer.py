"""Moving a blob over a connection of its own, a chunk at a time and in bounded memory."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import BinaryIO

from tidemill.protocol.messages import Message
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import connect_once

_CHUNK_BYTES = 2**20
_SILENCE_SECONDS = 60.0
_MOST_UNREAD = 4


class Unavailable(Exception):
    """The other end could not deliver or take a blob. Faults of our own disk are OSError."""


class Conversation:
    """A channel whose messages are awaited one by one."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._unread: deque[Message] = deque()
        self._stirred = asyncio.Event()

    def received(self, messages: Sequence[Message]) -> None:
        self._unread += messages
        self._stirred.set()
        if len(self._unread) > _MOST_UNREAD:
            self.channel.pause_reading(True)

    def disconnected(self) -> None:
        self._stirred.set()

    async def next(self, *, patient: bool = False) -> Message:
        while not self._unread:
            if self.channel.ended.done():
                raise Unavailable("the connection closed")
            self.channel.pause_reading(False)
            self._stirred.clear()
            async with contextlib.nullcontext() if patient else _patience():
                await self._stirred.wait()
        message = self._unread.popleft()
        if message[0] == "error":
            raise Unavailable(message[1])
        return message

    async def say(self, message: Message) -> None:
        if not self.channel.is_open:
            raise Unavailable(self._unread[-1][1] if self._unread else "the connection closed")
        self.channel.send(message)
        async with _patience():
            await self.channel.drain()

    async def send_file(self, file: BinaryIO) -> None:
        while chunk := file.read(_CHUNK_BYTES):
            await self.say(("chunk", chunk))
        await self.say(("end",))

    async def chunks(self) -> AsyncIterator[bytes]:
        while (message := await self.next())[0] == "chunk":
            yield message[1]

    async def receive_file(self, file: BinaryIO) -> None:
        async for chunk in self.chunks():
            file.write(chunk)


@contextlib.asynccontextmanager
async def _patience() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_SILENCE_SECONDS):
            yield
    except TimeoutError:
        raise Unavailable(f"no answer for {_SILENCE_SECONDS:g} s") from None


async def dial(address: str, credentials: Credentials) -> Conversation:
    try:
        async with _patience():
            channel = await connect_once(address, credentials)
    except OSError as error:
        raise Unavailable(str(error)) from None
    conversation = Conversation(channel)
    channel.attach(conversation)
    return conversation
