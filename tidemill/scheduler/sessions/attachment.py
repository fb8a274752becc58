"""What a campaign's scheduler adds to its side of a connection with a client."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from tidemill.model.files import is_url
from tidemill.model.keys import Key
from tidemill.protocol.connections.client import (
    Attach,
    Attached,
    DescribeCommand,
    Mark,
    Saved,
    Submit,
)
from tidemill.protocol.messages import Call, Lineage
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.entities import ClientState
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping.kept import Details
from tidemill.scheduler.keeping.service import KeepingService


class AttachedClient:
    def __init__(
        self, state: SchedulerState, keeping: KeepingService, client: ClientState, channel: Channel
    ) -> None:
        self._state, self._keeping, self._client, self._channel = state, keeping, client, channel
        self._id = b""
        self._details: dict[Key, Details] = {}  # Of the task that is about to be submitted.

    def handle(self, message: Attach | Mark | DescribeCommand) -> None:
        match message:
            case Attach(client):
                self._id = client
                self._keeping.revive_pools()
                self._channel.send(Attached(self._keeping.marks.get(client, 0)))
            case Mark(number):
                saved = self._keeping.mark(self._id, number)
                saved.add_done_callback(lambda _: self._channel.send(Saved(number)))
            case DescribeCommand(key, text):
                self._details[key] = self._details.get(key, Details())._replace(command=text)
            case _:
                assert_never(message)

    def expect_outputs(self, key: Key, places: Iterable[str]) -> None:
        paths = sorted(place for place in places if not is_url(place))
        self._details[key] = self._details.get(key, Details())._replace(outputs=paths)

    def load(self, keys: Sequence[Key]) -> None:
        self._keeping.kept.load(keys, self._client)

    def fire_and_forget(self, keys: Sequence[Key]) -> None:
        self._keeping.kept.keep(keys, "", {})

    def sift(self, lineage: Lineage, calls: Sequence[Call]) -> list[Call]:
        return self._keeping.requests.sift(self._client, lineage, calls)

    @contextlib.contextmanager
    def submitting(self, message: Submit) -> Iterator[None]:
        """Its inputs may be only in the journal."""
        kept, lender = self._keeping.kept, ClientState(uses_keys=False)
        keys = [call[0] for call in message.calls]
        inputs = {key for call in message.calls for key in call[2]}.difference(keys)
        lent = kept.load([*inputs, *message.carried], lender)
        yield
        details = {key: self._details.pop(key) for key in keys if key in self._details}
        if message.is_kept:
            kept.keep(keys, message.kind, details)
        self._state.graph.unwant(lent, lender)
