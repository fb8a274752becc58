"""A limit on the core-seconds of a whole cluster."""

import math
import re
from dataclasses import dataclass
from numbers import Real

from tidemill.config.units import parse_duration
from tidemill.model.wording import counted

_FORM = re.compile(r"\s*([\d.,_e+]+?)\s*(?:core|cpu)s?[\s_*-]*([a-z]+)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Spending:
    core_seconds: float = 0.0
    cores: float = 0.0  # Those that are billed now, or may be at any moment.
    unconfirmed: float = 0.0  # Core-seconds of jobs that may have started without our knowing.
    stop_seconds: float = 0.0  # How long a job takes to stop.
    blind_seconds: float = 0.0  # How long the start of a job may go unnoticed.


class Budget:
    def __init__(self, limit: float, before: Spending) -> None:
        self.limit = limit
        self.spending = before
        self.baseline = before.core_seconds  # What the cluster's spending counts from.
        self.earlier = 0.0  # What earlier runs have used of it.
        self._is_spent = False

    @property
    def used(self) -> float:
        return self.earlier + max(0.0, self.spending.core_seconds - self.baseline)

    def update(self, spending: Spending) -> bool:
        """Whether every job must stop now, even in the middle of a task."""
        self.spending = spending
        spare = self.limit - self.used - spending.cores * spending.stop_seconds
        self._is_spent |= spare <= 0 and not spending.unconfirmed
        return spending.cores > 0 and (self._is_spent or spare <= spending.unconfirmed)

    def affordable_cores(self, seconds: float, *, new: bool) -> float:
        """How many cores can work this much longer and then stop."""
        spending = self.spending
        seconds += spending.stop_seconds + new * (spending.blind_seconds + spending.stop_seconds)
        return 0.0 if self._is_spent else max(0.0, self.limit - self.used) / seconds


def parse_budget(value: object) -> float:
    """Core-seconds, from text such as "500 core-hours"."""
    match = _FORM.fullmatch(value) if isinstance(value, str) else None
    if match and re.fullmatch(r"[^,]*|\d{1,3}(,\d{3})+(\.\d*)?", match[1]):
        try:
            return parse_duration(f"{match[1].replace(',', '')} {match[2]}")
        except ValueError:
            pass
    needs_unit = isinstance(value, Real) and math.isfinite(value)
    raise ValueError(
        f"{value!r} is not a budget{', since it has no unit' if needs_unit else ''}. "
        "Give text such as '500 core-hours', '90 core-minutes' or '100 core-seconds'."
    )


def format_budget(core_seconds: float) -> str:
    if core_seconds < 3600:
        return counted(round(core_seconds), "core-second")
    hours = f"{core_seconds / 3600:,.1f}".removesuffix(".0")
    return f"{hours} core-hour{'s' * (hours != '1')}"
