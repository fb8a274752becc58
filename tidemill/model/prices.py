"""Prices that change by the hour."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Set
from numbers import Real

from tidemill.config.text import quote

HOUR = 3600.0


class PriceTable:
    """One price for each hour, repeated for ever. Time is in seconds from the first hour."""

    def __init__(self, prices: float | Iterable[float]) -> None:
        is_table = isinstance(prices, Iterable) and not isinstance(
            prices, str | bytes | Mapping | Set
        )
        values: list[object] = list(prices) if is_table else [prices]  # type: ignore[arg-type]
        if not values:
            raise ValueError("The table of prices is empty. Give one price for each hour.")
        self.hourly = tuple(_as_price(value) for value in values)
        self._totals = (0.0, *itertools.accumulate(self.hourly))

    def __repr__(self) -> str:
        return f"PriceTable({quote(list(self.hourly))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PriceTable) and self.hourly == other.hourly

    def __hash__(self) -> int:
        return hash(self.hourly)

    def at(self, time: float) -> float:
        return self.hourly[int(time // HOUR) % len(self.hourly)]

    def integral(self, start: float, end: float) -> float:
        """Price times hours: what it costs to use one unit from `start` to `end`."""
        # Whole periods are taken out first, so that a time since 1970 loses no digits.
        origin = start - start % (HOUR * len(self.hourly))
        return self._total_until(end - origin) - self._total_until(start - origin)

    def mean(self, start: float, end: float) -> float:
        if start // HOUR == end // HOUR:
            return self.at(start)
        return self.integral(start, end) * HOUR / (end - start)

    def starting_at(self, hour: int) -> "PriceTable":
        """The same cycle, with that hour first."""
        cut = hour % len(self.hourly)
        return PriceTable(self.hourly[cut:] + self.hourly[:cut])

    def scaled(self, factor: float) -> "PriceTable":
        return PriceTable([price * factor for price in self.hourly])

    def _total_until(self, time: float) -> float:
        hours, seconds = divmod(time, HOUR)
        periods, hour = divmod(int(hours), len(self.hourly))
        return periods * self._totals[-1] + self._totals[hour] + self.hourly[hour] * seconds / HOUR


def _as_price(value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            if math.isfinite(value):
                return float(value)
    raise ValueError(
        f"{quote(value)} is not a price. Give a finite number, or a list with one for each hour."
    )
