"""How much of what tasks print is shown. No I/O and no clock."""

import math

_BURST_SECONDS = 20
_BYTES_PER_LINE = 200  # Longer lines count as several.


class Throttle:
    def __init__(self, lines_per_second: float | None) -> None:
        self._rate = math.inf if lines_per_second is None else lines_per_second
        self._room = self._rate * _BURST_SECONDS
        self._then = -math.inf
        self.left_out = 0  # Lines; its owner reports and resets this.

    def admit(self, data: bytes, now: float) -> bytes:
        """The beginning of the data that there is room for."""
        if self._rate == math.inf:
            return data
        gain = self._rate and (now - self._then) * self._rate
        self._room, self._then = min(self._room + gain, self._rate * _BURST_SECONDS), now
        end = 0
        while end < len(data) and self._room >= 1:
            line_end = data.find(b"\n", end) + 1 or len(data)
            self._room -= 1 + (line_end - end) // _BYTES_PER_LINE
            end = line_end
        self.leave_out(data[end:])
        return data[:end]

    def leave_out(self, data: bytes) -> None:
        self.left_out += data.count(b"\n") or bool(data)
