"""The cost of many runs at once."""

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.geo.system import System
from tidemill.model.prices import HOUR

JOULES_PER_KWH = 3.6e6


class Tariff:
    """The prices of the hours from `start` to `end`. Costs outside those mean nothing.

    The running totals of all data centres lie end to end on one axis, so that a single
    interpolation serves VMs anywhere.
    """

    def __init__(self, system: System, start: float, end: float) -> None:
        self.first_hour = int(start // HOUR)
        hours = np.arange(self.first_hour, int(end // HOUR) + 2)
        tables = [centre.prices for centre in system.centres]
        # A row for each data centre, and a column for each hour.
        self.prices = np.array([[table.at(hour * HOUR) for hour in hours] for table in tables])
        self._axis = HOUR * np.arange(self.prices.size + 1)
        self._totals = HOUR * np.concatenate([[0.0], self.prices.cumsum()])
        self._shift = HOUR * (system.centre_of * len(hours) - self.first_hour)
        self._draw = system.power / JOULES_PER_KWH
        # Money for a second, with a row for each hour and a column for each VM.
        self.rates = np.ascontiguousarray(self.prices.T[:, system.centre_of] * self._draw)
        self._centre_of: list[int] = system.centre_of.tolist()
        self._draws: list[float] = self._draw.tolist()
        self._tables = tables

    def column(self, time: float) -> int:
        return int(time // HOUR) - self.first_hour

    def costs(self, starts: Floats, finishes: Floats, vms: Indices | slice = slice(None)) -> Floats:
        shift = self._shift[vms]
        before = np.interp(starts + shift, self._axis, self._totals)
        costs: Floats = np.interp(finishes + shift, self._axis, self._totals) - before
        costs *= self._draw[vms]
        return costs

    def cost(self, vm: int, start: float, finish: float) -> float:
        """Of one run, at any time."""
        table = self._tables[self._centre_of[vm]]
        hour = start // HOUR
        if finish // HOUR == hour:
            hourly = table.hourly
            return self._draws[vm] * hourly[int(hour) % len(hourly)] * (finish - start)
        return self._draws[vm] * HOUR * table.integral(start, finish)
