"""What a cluster's pools have cost. No I/O and no clock."""

import math
from numbers import Real
from typing import Any


def check_price(price: Any) -> None:
    is_number = isinstance(price, Real) and not isinstance(price, bool) and math.isfinite(price)
    if price is not None and not is_number:
        raise ValueError(f"price is a number for each core-hour, such as 0.04, not {price!r}.")


def cost_of(price: Any, core_seconds: float, when: float) -> float:
    """The cost of what was used in the moments before ``when``, a Unix time."""
    return float(price) * core_seconds / 3600


class Bill:
    """One pool's, added up piece by piece."""

    def __init__(self) -> None:
        self.core_seconds = 0.0
        self.cost: float | None = None  # None for a pool that has no price.

    def update(self, core_seconds: float, price: Any, when: float) -> None:
        if price is not None:
            self.cost = (self.cost or 0.0) + cost_of(price, core_seconds - self.core_seconds, when)
        self.core_seconds = core_seconds
