"""The events that users log, and the clients that want to hear of them."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

from tidemill.protocol.connections.client import TopicEvent
from tidemill.protocol.events import PRINT, WARN
from tidemill.protocol.wire.channel import Channel

_KEPT_OF_A_TOPIC = 1000


class Topics:
    def __init__(self, audience: Collection[Channel]) -> None:
        self._audience = audience
        self.events: dict[str, deque[tuple[float, bytes]]] = {}
        self._subscribers: dict[str, set[Channel]] = {}
        self.on_event: Callable[[str, bytes], None] = lambda *_: None

    def log(self, topics: Iterable[str], packed: bytes) -> None:
        now = time.time()
        for topic in topics:
            self.events.setdefault(topic, deque(maxlen=_KEPT_OF_A_TOPIC)).append((now, packed))
            everyone = self._audience if topic in (PRINT, WARN) else ()
            for channel in {*self._subscribers.get(topic, ()), *everyone}:
                channel.send(TopicEvent(topic, now, packed))
            self.on_event(topic, packed)

    def subscribe(self, channel: Channel, topic: str, is_wanted: bool) -> None:
        subscribers = self._subscribers.setdefault(topic, set())
        (subscribers.add if is_wanted else subscribers.discard)(channel)
        if not subscribers:
            del self._subscribers[topic]

    def drop(self, channel: Channel) -> None:
        for topic in list(self._subscribers):
            self.subscribe(channel, topic, False)
