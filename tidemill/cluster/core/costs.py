"""What a cluster's pools cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tidemill.model.arguments import positive_number

if TYPE_CHECKING:
    from tidemill.model.tariffs import Tariff


class Terms(NamedTuple):
    tariff: Tariff | None
    speed: float

    @classmethod
    def parse(cls, price: Any, speed: Any) -> Terms:
        speed = positive_number(speed, "speed")
        if price is None:
            return cls(None, speed)
        from tidemill.model.tariffs import parse_tariff  # Most clusters never need it.

        return cls(parse_tariff(price), speed)


class Bill:
    """One pool's, added up piece by piece."""

    def __init__(self) -> None:
        self.core_seconds = 0.0
        self.cost: float | None = None  # None for a pool that has no price.

    def update(self, core_seconds: float, tariff: Tariff | None, when: float) -> None:
        """What is new was used in the moments before ``when``, a Unix time."""
        if tariff is not None:
            hours = (core_seconds - self.core_seconds) / 3600
            self.cost = (self.cost or 0.0) + hours * tariff.mean(when, when)
        self.core_seconds = core_seconds
