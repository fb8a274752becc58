"""The outbox of a campaign's client, which remembers what it sent until that is in the journal."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from tidemill.client.session.outbox import Item, Outbox
from tidemill.model.keys import Key
from tidemill.protocol.connections.client import (
    AddSetup,
    Ask,
    DescribeCommand,
    ExpectOutputs,
    FireAndForget,
    FromClient,
    Mark,
    Provide,
    Release,
)
from tidemill.protocol.wire.channel import Channel

_WORTH_SAVING = (AddSetup, DescribeCommand, ExpectOutputs, FireAndForget, Provide)


class LastingOutbox(Outbox):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._unsaved: deque[tuple[int, list[Item]]] = deque()
        self._last_mark = 0
        self._is_held = False

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved) or any(_is_work(item) for item in list(self._items))

    def saved(self, mark: int) -> None:
        while self._unsaved and self._unsaved[0][0] <= mark:
            self._unsaved.popleft()

    def pause(self) -> None:
        self._channel = None

    def rewind(self, mark: int) -> None:
        """Put what followed the scheduler's last mark back in line."""
        while self._unsaved and self._unsaved[-1][0] > mark:
            self._items.extendleft(reversed(self._unsaved.pop()[1]))
        self._defined.clear()

    def keys_in_line(self) -> Iterator[Key]:
        for header, content in list(self._items):
            if header is not None:
                yield from (call[0] for call in content)
            elif isinstance(content, Provide):
                yield content.key

    def requests_in_line(self) -> set[int]:
        return {content.request for _, content in list(self._items) if isinstance(content, Ask)}

    def resume(self, channel: Channel, first: Iterable[FromClient]) -> None:
        self._channel = channel
        channel.send(*first)
        if self._unsaved:  # The scheduler has it, and is yet to say that it is saved.
            channel.send(Mark(self._unsaved[-1][0]))
        if not self._is_held:
            self._flush()

    def _take_batch(self, taken: list[Item] | None = None) -> tuple[list[FromClient], Any]:
        messages, work = super()._take_batch(taken := [])
        again = [item for item in taken if _is_work(item) or isinstance(item[1], Release)]
        if any(map(_is_work, again)) or (again and self._unsaved):
            self._last_mark += 1
            self._unsaved.append((self._last_mark, again))
            messages.append(Mark(self._last_mark))
        self._is_held = work is not None
        return messages, work

    async def _resume_after(self, work: Callable[[], Coroutine[Any, Any, FromClient]]) -> None:
        async def then_go_on() -> FromClient:
            try:
                return await work()
            finally:
                self._is_held = False

        await super()._resume_after(then_go_on)


def _is_work(item: Item) -> bool:
    header, content = item
    return header is not None or callable(content) or isinstance(content, _WORTH_SAVING)
