"""From a file's text to its columns, without what stands above, between and below them."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from tidemill.model.price_files.cells import GAP, NUMBER, TIME, Cell, Column, error

_UNIT = re.compile(r"-?|[\[(].*[\])]|.*(?:/|\bper) ?[kmg]?wh", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|average|avg|mean|median|min(?:imum)?|max(?:imum)?)\b",
    re.IGNORECASE,
)


class _Row(NamedTuple):
    line: int
    cells: list[str]  # Without empty ones at the end.
    is_blank_line: bool


class Layout(NamedTuple):
    columns: list[Column]
    delimiter: str
    remarks: list[Cell]  # Titles, comments and footnotes.
    empty_lines: list[int]  # Among the hours.


def lay_out(path: str, text: str) -> Layout:
    text = text.replace("\N{MINUS SIGN}", "-")
    delimiter = _delimiter(text)
    rows, remarks = _rows(path, text, delimiter)
    filled = [row for row in rows if row.cells]
    first = _first_hour(path, filled)
    above, body = filled[:first], filled[first:]
    empty = _empty_lines(rows, above[-1] if above else body[0])
    units = above.pop().cells if _ends_with_units(above, body[0]) else []
    header = above.pop() if above else _Row(0, ["price"], False)
    if any(map(TIME.match, header.cells)):
        raise error(path, header.line, "this hour has no prices. Give it plain numbers.")
    while len(body) > 1 and _is_footer(body[-1], len(header.cells)):
        above.append(body.pop())
    for line, cells, _ in body:
        if len(cells) > len(header.cells):
            raise error(
                path,
                line,
                f"{len(cells)} values under {len(header.cells)} names. Name every column, and "
                "write decimals with a point, or else separate the columns with semicolons.",
            )
        if any(map(_SUMMARY.fullmatch, cells)):
            raise error(path, line, "this row sums up others, among the hours. Remove it.")
    columns = [
        Column(title, _at(units, n), [Cell(row.line, _at(row.cells, n)) for row in body])
        for n, title in enumerate(header.cells)
    ]
    remarks += [Cell(row.line, " ".join(row.cells)) for row in above]
    return Layout(columns, delimiter, remarks, [line for line in empty if line < body[-1].line])


def _at(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _is_comment(text: str) -> bool:
    return text.startswith("#") and not GAP.match(text)


def _delimiter(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip() and not _is_comment(line)]
    middle = lines[len(lines) // 2] if lines else ""
    if lines and NUMBER.fullmatch(middle.strip()) and "," not in lines[0]:
        return "\x1f"  # One column, whose commas are part of its numbers.
    return next((mark for mark in ";\t|" if mark in middle), ",")


def _rows(path: str, text: str, delimiter: str) -> tuple[list[_Row], list[Cell]]:
    """The rows and the comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows, comments = [], []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and _is_comment(cells[0]):
                comments.append(Cell(reader.line_num, " ".join(cells)))
            else:
                rows.append(_Row(reader.line_num, cells, not row))
    except csv.Error as problem:
        raise error(path, reader.line_num, f"not CSV ({problem}). Check its quotes.") from None
    return rows, comments


def _first_hour(path: str, rows: Sequence[_Row]) -> int:
    """The first row that is mostly data, or the rows of gaps right above it."""
    for first, (line, cells, _) in enumerate(rows):
        data = sum(bool(NUMBER.fullmatch(cell) or TIME.match(cell)) for cell in cells)
        words = sum(bool(cell) and not GAP.fullmatch(cell) for cell in cells) - data
        if data >= words and any(map(NUMBER.fullmatch, cells)):
            has_time = any(map(TIME.match, cells))
            while first and _is_an_hour_of_gaps(rows[first - 1], has_time):
                first -= 1
            if not first and len(cells) > 1:
                raise error(path, line, "there is no header. Add a row that names each column.")
            return first
    raise error(path, None, "there are no prices. Give a header, then a row for each hour.")


def _is_an_hour_of_gaps(row: _Row, would_have_a_time: bool) -> bool:
    is_units = would_have_a_time and all(map(_UNIT.fullmatch, row.cells))  # Dashes are both.
    return not is_units and all(map(GAP.fullmatch, filter(None, row.cells)))


def _ends_with_units(above: Sequence[_Row], first_hour: _Row) -> bool:
    if len(above) < 2 or len(above[-2].cells) < len(first_hour.cells):
        return False
    return all(map(_UNIT.fullmatch, above[-1].cells[1:] or above[-1].cells))


def _is_footer(row: _Row, width: int) -> bool:
    first = next(filter(None, row.cells))
    is_note = width > 1 and len(row.cells) == 1 and ":" in first and not TIME.match(first)
    return bool(_SUMMARY.match(first)) or (is_note and first[0].isalpha())


def _empty_lines(rows: Sequence[_Row], top: _Row) -> list[int]:
    """Those below the top row, unless the file has a blank line after every row."""
    below = [row for row in rows if row.line > top.line]
    while below and not below[-1].cells:
        below.pop()
    if len(below) > 2 and all(row.is_blank_line for row in below[::2]):
        below = below[1::2]
    return [row.line for row in below if not row.cells]
