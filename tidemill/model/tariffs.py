"""A pool's price for each core-hour, on the calendar."""

import math
import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tidemill.model.prices import HOUR, PriceTable

_MOST_CHANGES = 24 * 14


class Tariff(NamedTuple):
    table: PriceTable
    origin: float = 0.0  # The Unix time at which the table's first hour begins.

    @property
    def is_flat(self) -> bool:
        return len(self.table.hourly) == 1

    def mean(self, start: float, end: float) -> float:
        return self.table.mean(start - self.origin, end - self.origin)

    def cost(self, start: float, end: float) -> float:
        """Of one core."""
        return self.mean(start, end) * (end - start) / HOUR

    def next_hour(self, after: float) -> float:
        if self.is_flat:
            return math.inf
        return self.origin + HOUR * ((after - self.origin + 1e-3) // HOUR + 1)

    def hours(self, start: float, end: float) -> list[float]:
        """When the price may change between these times, for two weeks at most."""
        first = self.next_hour(start)
        count = 0 if first >= end else min(math.ceil((end - first) / HOUR), _MOST_CHANGES)
        return [first + HOUR * n for n in range(count)]

    def seen_from(self, now: float) -> "Tariff":
        """The same prices, for times that count from now."""
        return self._replace(origin=self.origin - now)


FREE = Tariff(PriceTable(0))


def parse_tariff(price: Any) -> Tariff:
    """A number, prices by the hour from the last local midnight, or a CSV file of them."""
    start = None
    if isinstance(price, os.PathLike) or (
        isinstance(price, str) and price.lower().endswith(".csv")
    ):
        from tidemill.model.price_files import read_prices  # Most clusters never need it.

        file = read_prices(os.path.expanduser(price))
        table, start = file.table(), file.start
    else:
        table = PriceTable(_by_hour(price) if isinstance(price, Mapping) else price)
    start = start or datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    is_flat = len(set(table.hourly)) == 1
    return Tariff(PriceTable(table.hourly[0]) if is_flat else table, start.timestamp())


def _by_hour(changes: Mapping[Any, Any]) -> list[Any]:
    if not changes or not all(hour in range(24) for hour in changes):
        raise ValueError(
            "A dict of prices has hours of the day, 0 to 23, each with the price from then on, "
            f"such as {{7: 0.18, 21: 0.06}}, not {changes!r}."
        )
    latest = [max((h for h in changes if h <= hour), default=max(changes)) for hour in range(24)]
    return [changes[hour] for hour in latest]
