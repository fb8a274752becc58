"""Prices that change by the hour, and the CSV files that hold them."""

import contextlib
import csv
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Real

from tidemill.config.text import UnreadableFile, printable, quote, read_text

HOUR = 3600.0
MAX_FILE_SIZE = 16 * 2**20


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


class PriceFileError(ValueError):
    """A file of prices cannot be used. The message names the file, the cause and the fix."""


_Row = tuple[int, list[str]]  # With its line in the file.
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_TIME = r"\d+[-./]\d+[-./]\d+|\d\d?:\d\d"
_COUNTERS = ("", "hour", "hours", "index", "unnamed0")
_DAY_FORMS = ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y")
_CLOCK_FORMS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")


@dataclass(frozen=True)
class PriceFile:
    """A row for each hour, and a column for each zone. Only the zones asked for are judged."""

    path: str
    # The first row's time: naive if neither it nor the column's name ("start_utc") gives a zone.
    start: datetime | None
    _columns: dict[str, list[tuple[int, str]]]

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def table(self, zone: str | None = None) -> PriceTable:
        """A zone's prices, as the file has them. A file with one zone needs no name."""
        found = [name for name in self.zones if zone is None or _folded(name) == _folded(zone)]
        if len(found) != 1:
            fault = "several columns of prices" if zone is None else f"no column {quote(zone)}"
            raise _error(self.path, None, f"it has {fault}. Name one of {', '.join(self.zones)}.")
        cells = self._columns[found[0]]
        prices = []
        has_point = any("." in text for _, text in cells)
        for line, text in cells:
            if not re.fullmatch(_NUMBER, text) or math.isinf(price := _number(text)):
                fault = f"is {quote(text)}" if text else "is missing"
            elif has_point and "," in text:
                fault = f"is {quote(text)}, but others have a decimal point"
            else:
                prices.append(price)
                continue
            raise _error(
                self.path,
                line,
                f"the price of {quote(found[0])} {fault}. Give a plain number, such as -12.5.",
            )
        return PriceTable(prices)


def read_prices(path: str | os.PathLike[str]) -> PriceFile:
    """Read a CSV file of hourly prices. Raises PriceFileError for any fault."""
    name = os.fspath(path)
    try:
        rows = _rows(name, read_text(path, MAX_FILE_SIZE))
    except UnreadableFile as error:
        raise PriceFileError(printable(str(error))) from None
    header, body = _split_header(name, rows)
    columns: dict[str, list[tuple[int, str]]] = {}
    times = None
    for index, title in enumerate(header):
        cells = [(line, row[index] if index < len(row) else "") for line, row in body]
        if re.match(_TIME, cells[0][1]):
            times = times or (title, cells)
        elif _folded(title) in _COUNTERS:
            _check_counts_up(name, cells)
        elif any(re.fullmatch(_NUMBER, text) for _, text in cells):
            if _folded(title) in map(_folded, columns):
                raise _error(name, None, f"two columns are named {quote(title)}. Rename one.")
            columns[title] = cells
    if not columns:
        raise _error(name, None, "no column holds prices. Give one for each zone, with a name.")
    return PriceFile(name, _first_time(name, *times) if times else None, columns)


def _error(path: str, line: int | None, fault: str) -> PriceFileError:
    return PriceFileError(printable(f"{path}{f', line {line}' if line else ''}: {fault}"))


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _is_data(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell) or re.match(_TIME, cell))


def _rows(path: str, text: str) -> list[_Row]:
    text = text.replace("\N{MINUS SIGN}", "-")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    middle = lines[len(lines) // 2] if lines else ""
    delimiter = next((mark for mark in ";\t|" if mark in middle), ",")
    if lines and re.fullmatch(_NUMBER, middle.strip()) and "," not in lines[0]:
        delimiter = ";"  # One column, whose commas are decimal.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("#"):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise _error(path, reader.line_num, f"not CSV ({error}). Check its quotes.") from None
    return rows


def _split_header(path: str, rows: Sequence[_Row]) -> tuple[list[str], Sequence[_Row]]:
    """The header is the row above the first that is mostly data. Titles above it are skipped."""
    for first, (line, row) in enumerate(rows):
        if 2 * sum(map(_is_data, row)) >= sum(map(bool, row)) and any(
            re.fullmatch(_NUMBER, cell) for cell in row
        ):
            if not first and len(row) > 1:
                raise _error(path, line, "there is no header. Add a row that names each column.")
            break
    else:
        raise _error(path, None, "there are no prices. Give a header, then a row for each hour.")
    header = rows[first - 1][1] if first else ["price"]
    if any(re.match(_TIME, cell) for cell in header):
        raise _error(path, rows[first - 1][0], "this hour has no prices. Give it plain numbers.")
    for line, row in rows[first:]:
        if len(row) > len(header):
            raise _error(
                path,
                line,
                f"{len(row)} values under {len(header)} names. Name every column, and write "
                "decimals with a point, or else separate the columns with semicolons.",
            )
    return header, rows[first:]


def _check_counts_up(path: str, cells: Sequence[tuple[int, str]]) -> None:
    for (_, before), (line, text) in itertools.pairwise(cells):
        if re.fullmatch(r"\d{1,9} \d{1,9}", f"{before} {text}") and (
            int(text) % 24 != (int(before) + 1) % 24
        ):
            raise _error(path, line, f"hour {text} follows {before}. Give every hour, in order.")


def _first_time(path: str, title: str, cells: Sequence[tuple[int, str]]) -> datetime | None:
    """Whether the day or the month comes first shows in which reading counts up by hours."""
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", cells[0][1]):
        _check_counts_up(path, [(line, text.partition(":")[0]) for line, text in cells])
        return None
    parsers = [datetime.fromisoformat]
    parsers += [_parser(f"{day} {clock}") for day in _DAY_FORMS for clock in _CLOCK_FORMS]
    readings = [_hourly_run(parse, cells) for parse in parsers]
    longest = max(count for count, _ in readings)
    if longest < len(cells):
        line, text = cells[longest]
        fault = f"is not one hour after {quote(cells[longest - 1][1])}" if longest else "is no time"
        raise _error(
            path,
            line,
            f"{quote(text)} {fault}. Give a row for every hour, oldest first, with times such "
            "as 2024-07-01T13:00:00Z.",
        )
    starts = {start for count, start in readings if start and count == longest}
    if len(starts) > 1:
        line, text = cells[0]
        raise _error(path, line, f"{quote(text)} may mean two days. Write it as 2024-07-01 13:00.")
    start = starts.pop()
    return start.replace(tzinfo=UTC) if not start.tzinfo and "utc" in title.lower() else start


def _parser(form: str) -> Callable[[str], datetime]:
    return lambda text: datetime.strptime(text, form)


def _hourly_run(
    parse: Callable[[str], datetime], cells: Sequence[tuple[int, str]]
) -> tuple[int, datetime | None]:
    """How many cells follow each other by the hour, and the first one's time."""
    start = None
    for count, (_, text) in enumerate(cells):
        try:
            time = parse(text)
        except ValueError:
            return count, start
        start = start or time
        if bool(time.tzinfo) != bool(start.tzinfo) or time - start != timedelta(hours=count):
            return count, start
    return len(cells), start
