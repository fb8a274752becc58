"""A supervisor's connection with its scheduler, which in a campaign is one after another."""

import asyncio
import time
from collections.abc import Callable

from tidemill.protocol.wire.channel import Channel, Receiver, SocketChannel
from tidemill.protocol.wire.framing import Sendable
from tidemill.protocol.wire.rendezvous import Rendezvous

_UNREACHABLE_SECONDS = 300.0
_SUCCESSOR_SECONDS = 10.0


class Uplink(Channel):
    """What is sent while there is no connection is dropped."""

    def __init__(self, rendezvous: Rendezvous, receiver: Receiver) -> None:
        super().__init__()
        self._rendezvous, self._supervisor = rendezvous, receiver

    async def connect(self, timeout: float) -> None:
        self._use(await self._rendezvous.connect(timeout))

    async def find_campaign(self, may_wait: Callable[[], bool]) -> bool:
        """Connect to whichever scheduler its folder comes to name."""
        if (channel := await self._rendezvous.keep_trying(may_wait)) is not None:
            self._use(channel)
        return channel is not None

    async def look_for_successor(self) -> None:
        """A machine that loses its power says nothing, and another may soon take over."""
        await asyncio.sleep(_SUCCESSOR_SECONDS)
        channel = self._channel
        if channel.is_open and await asyncio.to_thread(self._rendezvous.has_moved):
            channel.abort()

    @property
    def local_host(self) -> str:
        return self._channel.local_host

    @property
    def is_behind(self) -> bool:
        return self._channel.is_behind

    def send(self, *messages: Sendable) -> None:
        self._channel.send(*messages)
        self.is_open = self._channel.is_open

    def close(self) -> None:
        self._channel.close()

    def abort(self) -> None:
        self._channel.abort()

    async def hang_up(self) -> None:
        self.abort()
        await self._channel.ended

    def _use(self, channel: SocketChannel) -> None:
        self._channel, self.is_open = channel, True
        channel.attach(self._supervisor)
        if channel.is_open:
            channel.give_up_after(_UNREACHABLE_SECONDS)


class Patience:
    """A node without a scheduler waits as long as it has work, and for a while after that."""

    def __init__(
        self, seconds: float, is_busy: Callable[[], bool], ends: Callable[[], float]
    ) -> None:
        self._seconds, self._is_busy, self._ends = seconds, is_busy, ends
        self._idle_since = time.monotonic()

    def __call__(self) -> bool:
        now = time.monotonic()
        if self._is_busy():
            self._idle_since = now
            return True
        return now < min(self._idle_since + self._seconds, self._ends())
