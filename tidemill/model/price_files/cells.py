"""What the cells of a price file look like, and how a fault in one is reported."""

import re
from typing import NamedTuple

from tidemill.config.text import printable

NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
TIME = re.compile(
    rf"(?:{WEEKDAY})?(?:\d+[-./]\d+[-./]\d+|\d\d?:\d\d|\d\d? ?[ap]m\b"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d?[-. ]+{_MONTH}[-, ]+\d\d)",
    re.IGNORECASE,
)
# What spreadsheets and exports write for a value that they do not have.
GAP = re.compile(r"n[/.]?[ae]\.?|nan|null|none|-+|\?|#N/A|#[A-Z/0]+[!?]|#{4,}", re.IGNORECASE)


class PriceFileError(ValueError):
    """A file of prices cannot be used. The message names the file, the cause and the fix."""


class Cell(NamedTuple):
    line: int
    text: str


class Column(NamedTuple):
    title: str
    unit: str  # Its cell in a row of units.
    cells: list[Cell]


def error(path: str, line: int | None, fault: str) -> PriceFileError:
    return PriceFileError(printable(f"{path}{f', line {line}' if line else ''}: {fault}"))


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
