"""A file's zones, with their numbers and units."""

import math
import os
import re
from dataclasses import dataclass
from datetime import datetime

from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import UnreadableFile, printable, quote, read_text
from tidemill.model.price_files.cells import NUMBER, Cell, Column, PriceFileError, error, folded
from tidemill.model.price_files.hours import Hours
from tidemill.model.price_files.layout import lay_out
from tidemill.model.prices import PriceTable

MAX_FILE_SIZE = 16 * 2**20

_KWH_IN = {"": 1e-3, "k": 1.0, "m": 1e3, "g": 1e6}
_CENTS = r"(?<![a-z])(?:(?:euro?|us)?(?:c|ct|cts|cents?)|¢|p|pence|[oöø]re|rp)\.?"
_ENERGY = re.compile(rf"(?:({_CENTS})[ _/]*(?:per)?[ _]*|(?<![a-z])|(?<=per))([kmg]?)wh(?![a-z])")
_BRACKETS = re.compile(r"[\[(].*[\])]")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class PriceFile:
    """A row for each hour, and a column for each zone. Only the zones asked for are judged."""

    path: str
    # The first row's time: naive if neither it nor the column's name ("start_utc") gives a zone.
    start: datetime | None
    _columns: list[Column]
    _delimiter: str
    _remarks: list[Cell]  # Any other text, which may name the unit.

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(column.title for column in self._columns)

    def table(self, zone: str | None = None) -> PriceTable:
        """A zone's prices, as the file has them. A file with one zone needs no name."""
        column, prices = self._column(zone), []
        has_point = any("." in text for _, text in column.cells)
        doubtful = {mark for mark in ".," if not self._is_decimal(mark, column)}
        for line, text in column.cells:
            if not NUMBER.fullmatch(text) or math.isinf(price := float(text.replace(",", "."))):
                fault = f"is {quote(text)}" if text else "is missing"
            elif has_point and "," in text:
                fault = f"is {quote(text)}, but others have a decimal point"
            elif not doubtful.isdisjoint(text):
                fault = f"is {quote(text)}, which may mean {price:g} or {price * 1000:.0f}"
            else:
                prices.append(price)
                continue
            raise error(
                self.path,
                line,
                f"the price of {quote(column.title)} {fault}. Give a plain number, such as -12.5.",
            )
        return PriceTable(prices)

    def per_kwh(self, zone: str | None = None) -> PriceTable:
        """A zone's prices of electricity, which the file has per MWh unless it names a unit."""
        column = self._column(zone)
        for texts in ([Cell(0, f"{column.title} {column.unit}")], self._remarks):
            lines = {factor: line for line, text in texts for factor in _factors(text)}
            if len(lines) > 1:
                fault = f"{quote(column.title)} has more than one unit. Give one, such as EUR/MWh."
                raise error(self.path, max(lines.values()), fault)
            if lines:
                break
        return self.table(zone).scaled(next(iter(lines), 1 / _KWH_IN["m"]))

    def _column(self, zone: str | None) -> Column:
        name = folded(zone or "")
        found = [each for each in self._columns if zone is None or folded(each.title) == name]
        found = found or [e for e in self._columns if folded(_BRACKETS.sub("", e.title)) == name]
        if len(found) != 1:
            fault = "several columns of prices" if zone is None else f"no column {quote(zone)}"
            raise error(self.path, None, f"it has {fault}. Name one of {', '.join(self.zones)}.")
        return found[0]

    def _is_decimal(self, mark: str, column: Column) -> bool:
        """Rather than a separator of thousands, as it may be in 1,234."""
        is_usual = (mark == ",") == (self._delimiter == ";")
        if is_usual and (mark == "." or all(mark in text for _, text in column.cells)):
            return True
        return any(
            mark in text and NUMBER.fullmatch(text) and not _MAY_BE_THOUSANDS.fullmatch(text)
            for each in self._columns
            for _, text in each.cells
        )


@refusing_excess(PriceFileError)
def read_prices(path: str | os.PathLike[str]) -> PriceFile:
    """Read a CSV file of hourly prices. Raises PriceFileError for any fault."""
    name = os.fspath(path)
    try:
        layout = lay_out(name, read_text(path, MAX_FILE_SIZE))
    except UnreadableFile as problem:
        raise PriceFileError(printable(str(problem))) from None
    hours, remarks = Hours(name, layout.columns), list(layout.remarks)
    zones: dict[str, Column] = {}
    for column in hours.others:
        if not any(NUMBER.match(text) for _, text in column.cells):
            remarks += column.cells
        elif zones.setdefault(folded(column.title), column) is not column:
            raise error(name, None, f"two columns are named {quote(column.title)}. Rename one.")
    if not zones:
        raise error(name, None, "no column holds prices. Give one for each zone, with a name.")
    if layout.empty_lines and not hours.are_given:
        fault = "this row is empty, and may be a missing hour. Give it prices, or remove it."
        raise error(name, layout.empty_lines[0], fault)
    return PriceFile(name, hours.start(), list(zones.values()), layout.delimiter, remarks)


def _factors(text: str) -> list[float]:
    """For each unit in the text, what turns it into whole money per kWh."""
    units = _ENERGY.findall(text.casefold())
    return [(0.01 if cents else 1) / _KWH_IN[prefix] for cents, prefix in units]
