"""The columns that say which hour a row is: they must count up by hours, and give the start."""

import itertools
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone

from tidemill.config.text import quote
from tidemill.model.price_files.cells import GAP, NUMBER, TIME, WEEKDAY, Cell, Column, error, folded

_HOUR_TITLE = re.compile(r"hours?(?:ending|beginning|ofday)?|hr|he|stunde|time|period")
_INDEX_TITLE = re.compile(r"|index|unnamed0")
_TIME_TITLE = re.compile(r"(?:start|end|unix|epoch|utc|date|time|stamp|ts)+")
_DATE_PARTS = ("year", "month", "day")
_STAMP = re.compile(r"(?:19|20)\d{6}(?:T\d+Z?)?|\d{10,19}(?:\.0+)?")
_CLOCK = re.compile(r"(\d\d?)(?::(\d\d)(?::00)?)? ?([ap]m)?", re.IGNORECASE)
_COUNT = re.compile(r"(?:he?|hour)? ?(\d{1,9})(?:[.,]0+)?(?: ?- ?\d\d?)?h?", re.IGNORECASE)
_DAY_FORMS = (
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d-%m-%Y", "%Y-%m-%d", "%Y%m%d"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y"),
)
_CLOCK_FORMS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I %p", "%H:%M %z", "%H:%M:%S %z")
_MIDNIGHT = re.compile(r"[ T]00?:00(?::00)?$")  # Which a spreadsheet adds to a date.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Hours:
    """A file's columns, sorted into those that are about time and the ``others``."""

    def __init__(self, path: str, columns: Sequence[Column]) -> None:
        self._path = path
        self._dates: list[Column] = []  # With or without a time of day.
        self._clocks: list[Column] = []
        self._indices: list[Column] = []
        self.others: list[Column] = []
        parts = {folded(each.title): each for each in columns if folded(each.title) in _DATE_PARTS}
        if len(parts) == len(_DATE_PARTS):
            self._dates.append(_joined([parts[name] for name in _DATE_PARTS], "-"))
            columns = [each for each in columns if folded(each.title) not in parts]
        for column in columns:
            self._group_of(column).append(column)

    @property
    def are_given(self) -> bool:
        """Whether a missing hour would show. An index may have been made after it went."""
        return bool(self._dates or self._clocks)

    def start(self) -> datetime | None:
        """Check the rows' order, and return the first one's time, unless that is any midnight."""
        timed = [each for each in self._dates if ":" in each.cells[0].text]
        if self._dates and self._clocks and (not timed or _is_only_a_day(timed[0])):
            return self._first_time(self._with_clock(self._dates[0], self._clocks[0]))
        if self._dates:
            return self._first_time((timed or self._dates)[0])
        for column in self._clocks[:1] or self._indices:
            self._check_counts_up(column)
        if not self._clocks:
            return None
        numbers = self._numbers(self._clocks[0])
        by_ends = 24 in numbers or _is_plain_one(self._clocks[0].cells[0].text)
        first = numbers[0] - (by_ends and 0 not in numbers)
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight.replace(hour=first % 24) if first % 24 else None

    def _group_of(self, column: Column) -> list[Column]:
        texts = (text for _, text in column.cells if text and not GAP.fullmatch(text))
        title, text = folded(column.title), _start_of(next(texts, ""))
        if _CLOCK.fullmatch(text) and not text.isdigit():
            return self._clocks
        if TIME.match(text) or _STAMP.fullmatch(text) or re.search(r"\w.* \d\d?:\d\d", text):
            return self._dates
        if _TIME_TITLE.fullmatch(title) and NUMBER.fullmatch(text) and _float(text) > 10_000:
            return self._dates
        if _HOUR_TITLE.fullmatch(title) or _TIME_TITLE.fullmatch(title):
            return self._clocks if _COUNT.fullmatch(text) else self._dates
        if _INDEX_TITLE.fullmatch(title):
            return self._indices if _COUNT.fullmatch(text) else []
        return self.others

    def _numbers(self, column: Column) -> list[int]:
        numbers, minutes = [], set[str]()
        for line, text in column.cells:
            if clock := _CLOCK.fullmatch(_start_of(text)):
                hour, half = int(clock[1]), (clock[3] or "").lower()
                numbers.append(hour % 12 + 12 * (half == "pm") if half else hour)
                minutes.add(clock[2] or "00")
            elif count := _COUNT.fullmatch(text):
                numbers.append(int(count[1]))
            if not (clock or count) or len(minutes) > 1:
                fault = f"{quote(text)} under {quote(column.title)} is no whole hour"
                raise error(self._path, line, f"{fault}. Give one row for each hour, and no other.")
        return numbers

    def _check_counts_up(self, column: Column) -> None:
        pairs = itertools.pairwise(self._numbers(column))
        for (before, hour), (line, _) in zip(pairs, column.cells[1:], strict=True):
            if hour != before + 1 and (before, hour) not in ((23, 0), (24, 1)):
                fault = f"hour {hour} follows {before}. Give every hour, in order."
                raise error(self._path, line, fault)

    def _with_clock(self, days: Column, clock: Column) -> Column:
        """A day's hours may be numbered from 0, by their starts, or from 1, by their ends."""
        numbers = self._numbers(clock)
        by_ends = 24 in numbers or "ending" in folded(clock.title)
        if _is_plain_one(clock.cells[0].text) and not (by_ends or 0 in numbers):
            raise error(
                self._path,
                clock.cells[0].line,
                "hour 1 may begin at 00:00 or at 01:00. Write the hours as times, such as 01:00.",
            )
        first = _CLOCK.fullmatch(_start_of(clock.cells[0].text))
        minutes = (first and first[2]) or "00"
        cells = [
            Cell(line, f"{_MIDNIGHT.sub('', day)} {number - by_ends:02}:{minutes}")
            for (line, day), number in zip(days.cells, numbers, strict=True)
        ]
        return Column(f"{days.title} {clock.title}", f"{days.unit} {clock.unit}", cells)

    def _first_time(self, column: Column) -> datetime:
        """Whether the day or the month comes first shows in which reading counts up by hours."""
        cells = column.cells
        parsers = [datetime.fromisoformat, _from_number]
        parsers += [_parser(f"{day} {clock}") for day in _DAY_FORMS for clock in _CLOCK_FORMS]
        readings = [_hourly_run(parse, cells) for parse in parsers]
        longest = max(count for count, _ in readings)
        if longest < len(cells):
            line, text = cells[longest]
            before = quote(cells[longest - 1].text)
            fault = f"is not one hour after {before}" if longest else "is no time"
            raise error(
                self._path,
                line,
                f"{quote(text)} {fault}. Give a row for every hour, oldest first, with times such "
                "as 2024-07-01T13:00:00Z.",
            )
        starts = {start for count, start in readings if start and count == longest}
        if len(starts) > 1:
            line, text = cells[0]
            fault = f"{quote(text)} may mean two days. Write it as 2024-07-01 13:00."
            raise error(self._path, line, fault)
        start = starts.pop()
        return start if start.tzinfo else start.replace(tzinfo=_zone_in(column))


def _is_plain_one(text: str) -> bool:
    return bool((count := _COUNT.fullmatch(text)) and int(count[1]) == 1 and "-" not in text)


def _is_only_a_day(column: Column) -> bool:
    return all(_MIDNIGHT.search(text) for _, text in column.cells)


def _joined(columns: Sequence[Column], mark: str) -> Column:
    rows = zip(*(column.cells for column in columns), strict=True)
    return Column("", "", [Cell(row[0].line, mark.join(text for _, text in row)) for row in rows])


def _start_of(text: str) -> str:
    """Of a span, such as 13:00 - 14:00."""
    span = re.match(r"(\d\d?:\d\d)-\d\d?:\d\d$|(.*:.*) [-\N{EN DASH}] ", text)
    return (span[1] or span[2]) if span else text


def _float(text: str) -> float:
    return float(text.replace(",", "."))


def _zone_in(column: Column) -> timezone | None:
    heading = f"{column.title} {column.unit}".lower()
    named = re.search(r"(?:utc|gmt)(?: ?([-+][01]?\d)(?::?([0-5]\d))?)?", heading)
    if not named:
        return None
    hours = named[1] or "+0"
    return timezone(timedelta(hours=int(hours), minutes=int(hours[0] + (named[2] or "0"))))


def _from_number(text: str) -> datetime:
    """Digits as in 2024070113, a spreadsheet's days, or Unix time in any of its usual units."""
    if re.fullmatch(r"20\d\d[01]\d[0-3]\d(?:\d\d){1,3}", text):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    number = _float(text)
    if 10_000 < number < 100_000:
        return _SPREADSHEET_EPOCH + timedelta(minutes=round(number * 1440))
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 < number / per_second < 10**10:
            return datetime.fromtimestamp(round(number / per_second), UTC)
    raise ValueError(text)


def _parser(form: str) -> Callable[[str], datetime]:
    def parse(text: str) -> datetime:
        text = re.sub(f"^{WEEKDAY}|,", " ", text, flags=re.IGNORECASE)
        return datetime.strptime(re.sub("(UTC|GMT)$", "Z", text.strip()), form)

    return parse


def _hourly_run(
    parse: Callable[[str], datetime], cells: Sequence[Cell]
) -> tuple[int, datetime | None]:
    """How many cells follow each other by the hour, and the first one's time."""
    start = None
    for count, (_, text) in enumerate(cells):
        try:
            time = parse(_start_of(text))
        except ValueError:
            return count, start
        start = start or time
        if bool(time.tzinfo) != bool(start.tzinfo) or time - start != timedelta(hours=count):
            return count, start
    return len(cells), start
