"""The chain of finished tasks, each needing the one before, that took longest in all."""

from collections import Counter
from typing import NamedTuple

from tidemill.model.keys import Key
from tidemill.scheduler.core.trace import Trace


class Link(NamedTuple):
    key: Key
    kind: str
    seconds: float


class Path(NamedTuple):
    links: list[Link]  # In the order in which they ran.
    seconds: float

    def by_kind(self) -> list[tuple[str, int, float]]:
        """Each kind's tasks and seconds, in the order in which they come."""
        counts, seconds = Counter[str](), dict[str, float]()
        for link in self.links:
            counts[link.kind] += 1
            seconds[link.kind] = seconds.get(link.kind, 0.0) + link.seconds
        return [(kind, counts[kind], each) for kind, each in seconds.items()]


class CriticalPath:
    """It reads the trace only when it is asked, and goes on from where it was."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._numbers: dict[Key, int] = {}
        # By number. These are flat, so that a task costs the garbage collector little.
        self._links: list[tuple[Key, str, float, int]] = []
        self._lengths: list[float] = []

    def find(self) -> Path:
        numbers, links, lengths = self._numbers, self._links, self._lengths
        for key, kind, _, seconds, inputs in self._trace.tasks(len(links)):
            before, length = -1, 0.0
            for each in inputs:
                if (number := numbers.get(each)) is not None and lengths[number] >= length:
                    before, length = number, lengths[number]
            numbers[key] = len(links)
            links.append((key, kind, seconds, before))
            lengths.append(length + seconds)
        length = max(lengths, default=0.0)
        path, number = [], lengths.index(length) if lengths else -1
        while number >= 0:
            key, kind, seconds, number = links[number]
            path.append(Link(key, kind, seconds))
        return Path(path[::-1], length)
