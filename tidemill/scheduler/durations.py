"""How long each kind of task takes, and how much runnable work there is. No I/O."""

import math
from collections.abc import Mapping

from tidemill.model.keys import kind_of

# The mean follows roughly this many of the latest tasks.
_MEMORY = 32
# After this many tasks, a configured duration no longer counts.
_CONFIGURED_FADES_AFTER = 40
_MOST_KINDS = 10_000


class Kind:
    """Running totals for all tasks of one name."""

    __slots__ = ("configured", "finished", "mean", "name", "pace", "runnable", "started")

    def __init__(self, name: str, configured: float | None) -> None:
        self.name = name
        self.configured = configured
        self.finished = 0
        self.mean = 0.0
        # What the next one is expected to take, for pipelining: unseen tasks go one at a time.
        self.pace = math.inf
        self.runnable = 0  # Queued or running.
        self.started: dict[int, float] = {}  # When its long runs began, oldest first.

    def observe(self, seconds: float) -> None:
        self.finished = finished = self.finished + 1
        self.mean += (seconds - self.mean) / (finished if finished < _MEMORY else _MEMORY)
        self.pace = self.mean

    def expected(self, unknown: float) -> float:
        if self.configured is None or self.finished > _CONFIGURED_FADES_AFTER:
            return self.mean if self.finished else unknown
        return self.mean + (self.configured - self.mean) * 0.5**self.finished

    def work(self, now: float, unknown: float) -> float:
        """Estimated seconds of its runnable tasks. Runs that overstay raise the estimate."""
        each = self.expected(unknown)
        longest = now - next(iter(self.started.values()), now)
        if longest <= each:
            return each * self.runnable
        weight = len(self.started) / (len(self.started) + min(self.finished, _MEMORY))
        return longest + (each + (longest - each) * weight) * (self.runnable - 1)


class Durations:
    def __init__(self, configured: Mapping[str, float], unknown: float) -> None:
        # A name such as "step_1" also covers explicit keys, whose kind is "step".
        self._configured = {kind_of(name): configured[name] for name in configured} | {**configured}
        self._unknown = unknown
        self._kinds: dict[str, Kind] = {}
        self.active: dict[Kind, None] = {}  # The kinds that have runnable tasks.

    def kind(self, name: str) -> Kind:
        kind = self._kinds.get(name)
        if kind is None:
            if len(self._kinds) >= _MOST_KINDS:  # Keys such as file names each make a kind.
                self._kinds = {each.name: each for each in list(self.active)[: _MOST_KINDS // 2]}
            kind = self._kinds[name] = Kind(name, self._configured.get(name))
        return kind

    def count(self, kind: Kind, change: int) -> None:
        """Note that a task became runnable (+1) or stopped being so (-1)."""
        if not kind.runnable:
            self.active[kind] = None
        kind.runnable += change
        if not kind.runnable:
            del self.active[kind]

    def cautious(self, kind: Kind, now: float) -> float:
        """Seconds to allow for one more task of this kind."""
        running_for = now - next(iter(kind.started.values()), now)
        return max(kind.expected(self._unknown), 0.0 if kind.finished else running_for)

    def demand(self, now: float) -> tuple[int, float]:
        """The number of runnable and running tasks, and their estimated seconds."""
        kinds = list(self.active)
        tasks = sum(kind.runnable for kind in kinds)
        return tasks, sum(kind.work(now, self._unknown) for kind in kinds)
