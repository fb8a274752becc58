"""A client's messages on their way out: queued by any thread, sent in batches on the loop."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Sized
from typing import Any, NamedTuple, TypeAlias

from tidemill.model.keys import Key
from tidemill.protocol.connections.client import DefineFunction, DropFunction, FromClient, Submit
from tidemill.protocol.messages import UNKNOWN, Call, Lineage, PartsRead
from tidemill.protocol.wire.channel import Channel
from tidemill.runtime.background import Background

# A turn of the loop handles about this many tasks, so that a huge submission does not stall it.
CALLS_PER_TURN = 1000
_FUNCTIONS_AT_SCHEDULER = 256


class Header(NamedTuple):
    """What the calls of one submission have in common."""

    digest: bytes
    kind: str
    options: tuple[Any, ...]
    definition: tuple[bytes, bool]  # The pickled function, and whether it is stateless.
    lineage: Lineage = UNKNOWN
    carried: tuple[Key, ...] = ()  # Futures that reach the function as futures.
    parts: PartsRead | None = None
    is_kept: bool = False


Item: TypeAlias = tuple[Header | None, Any]


class Outbox:
    def __init__(
        self, background: Background, before_sending: Callable[[], None], backlog: Sized
    ) -> None:
        """``before_sending`` turns some of its owner's ``backlog`` into messages."""
        self._background = background
        self._before_sending = before_sending
        self._backlog = backlog
        # Each item is (header, calls), (None, message), or (None, coroutine function).
        self._items: deque[Item] = deque()
        self._defined: OrderedDict[bytes, None] = OrderedDict()
        self._channel: Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._awake = True  # Nothing can be sent before ``open``.

    def open(self, channel: Channel) -> None:
        self._channel, self._loop = channel, asyncio.get_running_loop()
        self._flush()

    def close(self) -> None:
        self._channel = None
        self._items.clear()

    def send(self, message: FromClient) -> None:
        self._items.append((None, message))
        self.wake()

    def submit(self, header: Header, calls: list[Call]) -> None:
        self._items.append((header, calls))
        if not self._awake:
            self.wake()

    def hold_for(self, work: Callable[[], Coroutine[Any, Any, FromClient]]) -> None:
        """Send the message that ``work`` returns. Later ones wait for it, to keep their order."""
        self._items.append((None, work))
        self.wake()

    def wake(self) -> None:
        """Takes no lock, so that a finaliser may call it."""
        if not self._awake and self._loop is not None:
            try:
                self._awake = True
                self._loop.call_soon_threadsafe(self._flush)
            except RuntimeError:  # The loop has closed.
                pass
            except KeyboardInterrupt:
                self._awake = False
                raise

    def _flush(self) -> None:
        if self._channel is None or self._loop is None:
            return
        self._before_sending()
        messages, work = self._take_batch()
        if messages:
            self._channel.send(*messages)
        if work is not None:
            self._background.spawn(self._resume_after(work))
            return
        self._awake = False
        if self._items or self._backlog:
            self.wake()

    def _take_batch(self, taken: list[Item] | None = None) -> tuple[list[FromClient], Any]:
        items, messages = self._items, list[FromClient]()
        room, open_header, open_calls = CALLS_PER_TURN, None, list[Call]()
        while items and room > 0:
            header, content = items.popleft()
            if header is None and callable(content):
                return messages, content
            if taken is not None:
                taken.append((header, content))
            if header is None:
                messages.append(content)
                open_header, room = None, room - 1
                continue
            if header is not open_header and header != open_header:
                self._define(header, messages)
                open_header, open_calls = header, []
                digest, kind, options, _, lineage, carried, parts, is_kept = header
                messages.append(
                    Submit(digest, kind, options, lineage, carried, parts, is_kept, open_calls)
                )
            open_calls += content
            room -= len(content)
        return messages, None

    def _define(self, header: Header, messages: list[FromClient]) -> None:
        if header.digest in self._defined:
            self._defined.move_to_end(header.digest)
            return
        self._defined[header.digest] = None
        messages.append(DefineFunction(header.digest, *header.definition))
        if len(self._defined) > _FUNCTIONS_AT_SCHEDULER:
            messages.append(DropFunction(self._defined.popitem(last=False)[0]))

    async def _resume_after(self, work: Callable[[], Coroutine[Any, Any, FromClient]]) -> None:
        try:
            self._items.appendleft((None, await work()))
        finally:
            self._flush()
