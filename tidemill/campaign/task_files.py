"""What a submission has a task for: each number of an array, or each line or row of a file."""

import csv
import io
import re
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tidemill.campaign.templates import names_in
from tidemill.config.text import quote, read_text

MOST_TASKS = 2_000_000
LARGEST_FILE = 256 * 2**20

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_DECIMAL_COMMA = re.compile(r"[-+]?[\d. ]*\d,\d+([eE][-+]?\d+)?")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\u200b\u2028\u2029\u2060\ufeff]")
# A word processor puts these in place of what was typed. In quotes they are the user's own text.
_TYPOGRAPHY = re.compile("[\u2018\u2019\u201c\u201d\u00a0\u202f]|(?<!\\S)[\u2013\u2014\u2212]")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<!\S)#.*""")
_MAY_GO_ON = re.compile(
    r"[|&({]$|<<|^(?:for|while|until|if|case|do|done|then|elif|else|fi|esac|\})(?!\S)"
)


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[dict[str, str]]


def parse_array(text: str) -> list[str]:
    """Such as ``1-300``, ``0-100:10`` or ``3,7,20-25``. Zeros in front, as in ``001-300``, stay."""
    spans = []
    for part in text.replace(" ", "").split(","):
        if not (found := _RANGE.fullmatch(part)) or int(found[3] or 1) < 1:
            raise ValueError(
                f"{quote(text)} is not an array. Write it like 1-300, 0-100:10 or 3,7."
            )
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not numbers:
            raise ValueError(f"The range {part} is empty. Give the lower number first.")
        spans.append((numbers, len(found[1]) if found[1].startswith("0") else 0))
    _check_count(sum(len(numbers) for numbers, _ in spans), "The array")
    return list(dict.fromkeys(str(n).zfill(width) for numbers, width in spans for n in numbers))


def read_values(path: str) -> list[str]:
    """One from each line that is not blank."""
    values = [text for _, text in _lines(path) if text]
    _check_count(len(values), path)
    return values


def read_commands(path: str) -> list[str]:
    """A line for bash from each line, apart from comments. A backslash at the end continues one."""
    commands, begun, first = [], "", 0
    for number, text in _lines(path):
        if not begun and (not text or text.startswith("#")):
            continue
        first = first if begun else number
        if (len(text) - len(text.rstrip("\\"))) % 2 and not _ends_in_comment(begun + text):
            begun += text[:-1].rstrip() + " "
            continue
        commands.append((begun + text).strip())
        _check_command(commands[-1], f"{path}, line {first}")
        begun = ""
    if begun:
        raise ValueError(f"{path}, line {first}: it ends with a backslash, but nothing follows.")
    _check_count(len(commands), path)
    return commands


def read_table(path: str, templates: Sequence[str]) -> Table:
    """Its header is the first line that has the most of the names in the templates."""
    lines = io.StringIO(_text_of(path), newline=None).readlines()
    wanted = set(names_in(templates))
    heads = (
        (
            place,
            delimiter,
            _cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))),
        )
        for place, line in enumerate(lines[:_LINES_BEFORE_HEADER])
        if line.strip(_DELIMITERS + " \n") and not line.lower().startswith("sep=")
        for delimiter in _DELIMITERS
    )
    try:
        best = max(heads, key=lambda h: (len(wanted & {*h[2]}), -h[0], len(h[2])), default=None)
    except csv.Error as error:
        raise ValueError(f"{path}: this is not a CSV file ({error}). Save it as one.") from None
    if best is None:
        raise ValueError(
            f"{path} is empty. Give it a line of column names, and a line for each task."
        )
    place, delimiter, columns = best
    for name in (each for each in wanted if each and columns.count(each) > 1):
        raise ValueError(
            f"{path}, line {place + 1}: two columns are called {quote(name)}. Rename one."
        )
    used, rows = wanted.intersection(filter(None, columns)), []
    for number, cells in _records(path, lines, place + 1, delimiter):
        if (
            cells
            and cells != columns
            and not (cells[0].startswith("#") and len(cells) < len(columns))
        ):
            rows.append(_row(cells, columns, used, delimiter, f"{path}, line {number}"))
    _check_count(len(rows), path)
    return Table(list(filter(None, columns)), rows)


def _records(
    path: str, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for record in reader:
            yield number, _cells(record)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {number}: {error}. Check its quotation marks.") from None


def _cells(record: Sequence[str]) -> list[str]:
    """Spreadsheets add empty ones at the end."""
    cells = [cell.strip() for cell in record]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _row(
    cells: list[str], columns: Sequence[str], used: set[str], delimiter: str, where: str
) -> dict[str, str]:
    if len(cells) > len(columns):
        raise ValueError(
            f"{where}: it has {len(cells)} values for {len(columns)} columns. Put a value that "
            f"holds {delimiter!r} in quotation marks."
        )
    row = {name: cell for name, cell in zip(columns, cells, strict=False) if name in used}
    for name in sorted(used):
        if not (value := row.get(name)):
            raise ValueError(
                f"{where}: there is no value for {quote(name)}. Give one, or delete the line."
            )
        if delimiter != "," and _DECIMAL_COMMA.fullmatch(value):
            raise ValueError(
                f"{where}: {quote(name)} is {quote(value)}, which most programs would misread. "
                "Save numbers with a decimal point, or the file with commas between its columns."
            )
        _check_visible(value.replace("\n", " "), where)
    return row


def _text_of(path: str) -> str:
    text = read_text("/dev/stdin" if path == "-" else path, LARGEST_FILE)
    if text.startswith(("PK\x03\x04", "{\\rtf")):
        raise ValueError(
            f"{path}, line 1: this is a document, not plain text. Save it as text or CSV."
        )
    if text.count("\n") > 2 * MOST_TASKS:
        _check_count(text.count("\n"), path)
    return text.removesuffix("\x1a")


def _lines(path: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(io.StringIO(_text_of(path), newline=None), 1):
        text = line.lstrip("\ufeff").strip()  # Each of several joined files may have had a mark.
        _check_visible(text, f"{path}, line {number}")
        yield number, text


def _check_visible(text: str, where: str) -> None:
    if found := _INVISIBLE.search(text):
        raise ValueError(f"{where}: it holds the invisible character {found[0]!a}. Take that out.")


def _check_command(line: str, where: str) -> None:
    if not line.isascii() and (found := _TYPOGRAPHY.search(_QUOTED.sub("_", line))):
        raise ValueError(
            f"{where}: {found[0]!a} is what a word processor makes of a quotation mark, a space or "
            "a hyphen. Type the plain one, or put it in quotes if it is meant."
        )
    bare = _QUOTED.sub("_", line).rstrip("_ ") if re.search("['\"#\\\\]", line) else line
    is_in_doubt = "'" in bare or '"' in bare or (_MAY_GO_ON.search(bare) and not _is_closed(bare))
    if is_in_doubt:
        done = subprocess.run(
            ["bash", "-nc", line], capture_output=True, text=True, errors="replace"
        )
        if (
            complaint := done.stderr.partition("\n")[0]
            .rpartition("line 1: ")[2]
            .rpartition("line 2: ")[2]
        ):
            raise ValueError(
                f"{where}: bash cannot read it ({complaint}). Put each command on one line."
            )


def _ends_in_comment(line: str) -> bool:
    return any(found[0].startswith("#") for found in _QUOTED.finditer(line))


def _is_closed(bare: str) -> bool:
    """Spares asking bash about each of a million loops that are plainly whole."""
    return "<<" not in bare and bool(re.search(r";\s*(done|fi|esac)$", bare))


def _check_count(count: int, what: str) -> None:
    if not count:
        raise ValueError(f"{what} holds nothing to run. Check that it is the right file.")
    if count > MOST_TASKS:
        raise ValueError(f"{what} is for {count:,} tasks. Submit at most {MOST_TASKS:,} at a time.")
