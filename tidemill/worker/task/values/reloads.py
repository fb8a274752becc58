"""Notices when a slot spends much of its time loading one value again. No I/O and no clock."""

from collections.abc import Hashable

NOTABLE_SECONDS = 0.002  # For one task.
_WORTH_SAYING_SECONDS, _WORTH_SAYING_SHARE, _LEAST_LOADS = 1.0, 0.3, 5
_MOST_REMEMBERED = 64


class Reloads:
    def __init__(self) -> None:
        self._tallies: dict[Hashable, tuple[float, float, int]] = {}  # Since when; seconds; loads.
        self._has_spoken = False

    def is_worth_saying(self, value: Hashable, seconds: float, now: float) -> bool:
        """Count a load that has just ended. True at most once."""
        since, total, loads = self._tallies.pop(value, (now, -seconds, 0))  # The first is needed.
        total, loads = total + seconds, loads + 1
        is_much = total >= _WORTH_SAYING_SHARE * (now - since)
        if is_much or loads < _LEAST_LOADS:  # Else it starts afresh, since the work may change.
            self._tallies[value] = (since, total, loads)
        if len(self._tallies) > _MOST_REMEMBERED:
            del self._tallies[next(iter(self._tallies))]
        if self._has_spoken or not is_much or total < _WORTH_SAYING_SECONDS or loads < _LEAST_LOADS:
            return False
        self._has_spoken = True
        return True
