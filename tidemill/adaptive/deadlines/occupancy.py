"""How much of a pool is spoken for at each time to come."""

import bisect
import math


class Occupancy:
    def __init__(self) -> None:
        self._times = [0.0]
        self._workers = [0.0]  # From each of those times on.

    def copy(self) -> "Occupancy":
        other = Occupancy()
        other._times, other._workers = self._times.copy(), self._workers.copy()
        return other

    def add(self, start: float, end: float, workers: float) -> None:
        if workers > 0 and end > start:
            for index in range(self._cut(start), self._cut(end)):
                self._workers[index] += workers

    def peak(self, start: float, end: float) -> float:
        first = self._index(start)
        return max(self._workers[first : max(first + 1, bisect.bisect_left(self._times, end))])

    def changes(self, start: float, end: float) -> list[float]:
        return self._times[self._index(start) + 1 : bisect.bisect_left(self._times, end)]

    def first_above(self, start: float, workers: float) -> float:
        later = range(self._index(start) + 1, len(self._times))
        return next((self._times[n] for n in later if self._workers[n] > workers), math.inf)

    def _index(self, when: float) -> int:
        return bisect.bisect_right(self._times, when) - 1

    def _cut(self, when: float) -> int:
        index = self._index(when)
        if self._times[index] < when:
            index += 1
            self._times.insert(index, when)
            self._workers.insert(index, self._workers[index - 1])
        return index
