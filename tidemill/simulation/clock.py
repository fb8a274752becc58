"""A virtual clock: time jumps from one event to the next."""

import heapq
import itertools
import math
import random
from collections.abc import Callable


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (max(when, self.now), next(self._order), action))

    def after(self, delay: float, action: Callable[[], object]) -> None:
        self.at(self.now + delay, action)

    def advance(self, seconds: float = math.inf) -> None:
        """Run the events of the coming seconds; by default, until there are none."""
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        if until < math.inf:
            self.now = until

    def advance_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if not self._events:
                raise RuntimeError("The simulation has stalled: nothing more can happen.")
            self.now, _, action = heapq.heappop(self._events)
            action()


class Link:
    """One direction of a connection: each message is late by a random time, but none overtakes."""

    def __init__(self, clock: Clock, chance: random.Random, latency: float) -> None:
        self._clock = clock
        self._chance = chance
        self._latency = latency
        self.clear_at = 0.0  # When everything sent so far will have arrived.

    def send(self, arrive: Callable[[], object]) -> None:
        delay = self._chance.uniform(0, 2 * self._latency)
        self.clear_at = max(self.clear_at, self._clock.now + delay)
        self._clock.at(self.clear_at, arrive)
