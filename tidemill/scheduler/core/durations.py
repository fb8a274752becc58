"""How long each kind of task takes. No I/O."""

import itertools
import math
from collections.abc import Iterable, Mapping

from tidemill.model.keys import kind_of

# The mean follows roughly this many of the latest tasks.
_MEMORY = 32
# After this many tasks, a configured duration no longer counts.
_CONFIGURED_FADES_AFTER = 40
_MOST_KINDS = 10_000
STORED_BYTES_PER_SECOND = 1e9


class Kind:
    """Running totals for all tasks of one name."""

    __slots__ = (
        "cancelled",
        "configured",
        "failed",
        "finished",
        "mean",
        "name",
        "nbytes",
        "pace",
        "peak_memory",
        "seconds",
        "squares",
        "started",
        "unfinished",
        "version",
    )

    def __init__(self, name: str, configured: float | None) -> None:
        self.name = name
        self.configured = configured
        self.finished = self.failed = self.cancelled = self.unfinished = 0
        self.seconds = self.squares = 0.0
        self.peak_memory = 0  # As far as samples have shown.
        self.version = b""  # The fingerprint of its latest function.
        self.mean = 0.0
        self.nbytes = 0  # Of the last result, if that was large.
        # What the next one is expected to take, for pipelining: unseen tasks go one at a time.
        self.pace = math.inf
        self.started: dict[int, float] = {}  # When its long runs began, oldest first.

    def observe(self, seconds: float, nbytes: int = 0) -> None:
        self.finished = finished = self.finished + 1
        self.mean += (seconds - self.mean) / (finished if finished < _MEMORY else _MEMORY)
        # Storing counts, or many quick makers of large values would be sent ahead.
        self.pace = self.mean + nbytes / STORED_BYTES_PER_SECOND if nbytes else self.mean
        self.nbytes = nbytes
        self.seconds += seconds
        self.squares += seconds * seconds

    def resume(self, finished: int, seconds: float, mean: float) -> None:
        """Go on from what an earlier scheduler had measured."""
        self.finished, self.seconds, self.mean = finished, seconds, mean
        self.squares = seconds * seconds / max(1, finished)

    @property
    def deviation(self) -> float:
        """The standard deviation of its durations."""
        count = max(1, self.finished)
        return math.sqrt(max(0.0, self.squares / count - (self.seconds / count) ** 2))

    def expected(self, unknown: float) -> float:
        if self.configured is None or self.finished > _CONFIGURED_FADES_AFTER:
            return self.mean if self.finished else unknown
        return self.mean + (self.configured - self.mean) * 0.5**self.finished

    @property
    def is_unseen(self) -> bool:
        return not self.finished and self.configured is None

    def longest_run(self, now: float) -> float:
        return now - next(iter(self.started.values()), now)

    def is_overdue(self, now: float, unknown: float, seconds_left: float) -> bool:
        """Whether a run has overstayed by more than an estimate, which then says nothing."""
        return self.longest_run(now) - self.expected(unknown) > max(1.0, seconds_left)

    def revised(self, now: float, unknown: float) -> float:
        """The expected seconds of one more task. Runs that overstay raise the estimate."""
        each, longest = self.expected(unknown), self.longest_run(now)
        if longest <= each:
            return each
        weight = len(self.started) / (len(self.started) + min(self.finished, _MEMORY))
        return each + (longest - each) * weight


class Durations:
    def __init__(self, configured: Mapping[str, float], unknown: float) -> None:
        # A name such as "step_1" also covers explicit keys, whose kind is "step".
        self._configured = {kind_of(name): configured[name] for name in configured} | {**configured}
        self.unknown = unknown
        self._kinds: dict[str, Kind] = {}
        self.remembered: Mapping[tuple[str, str], float] = {}  # By name and version.

    @property
    def kinds(self) -> Iterable[Kind]:
        return self._kinds.values()

    def kind(self, name: str) -> Kind:
        kind = self._kinds.get(name)
        if kind is None:
            if len(self._kinds) >= _MOST_KINDS:  # Keys such as file names each make a kind.
                measured = (item for item in reversed(self._kinds.items()) if item[1].finished > 1)
                self._kinds = dict(itertools.islice(measured, _MOST_KINDS // 2))
            kind = self._kinds[name] = Kind(name, self._configured.get(name))
        return kind

    def is_foreseen(self, kind: Kind, seconds: float) -> bool:
        """Whether it has been timed, if only by an earlier run that saw it end within these."""
        earlier = self.remembered.get((kind.name, kind.version.hex()), math.inf)
        return not kind.is_unseen or earlier <= seconds

    def cautious(self, kind: Kind, now: float) -> float:
        """Seconds to allow for one more task of this kind."""
        return max(kind.expected(self.unknown), 0.0 if kind.finished else kind.longest_run(now))
