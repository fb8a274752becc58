"""Reading one option's value, as an argument gives it or as YAML does."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from tidemill.config.units import parse_duration
from tidemill.model.arguments import whole_number

CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029]")  # All but the tab.


def count(value: Any) -> int:
    return whole_number(int(value) if isinstance(value, str) else value, "It", minimum=1)


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Give true or false.")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, os.PathLike)):
        raise TypeError("Give text.")
    if CONTROL.search(str(value)):
        raise ValueError("Give one line of text, without control characters.")
    return str(value)


def lines(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):  # As YAML reads {-C geyser}.
        value = [key if item is None else f"{key} {item}" for key, item in value.items()]
    items = value.splitlines() if isinstance(value, str) else [v for v in value if v is not None]
    if not all(isinstance(item, str) for item in items):
        raise TypeError("Give a list of lines, and quote any that holds ': '.")
    return tuple(item for item in items if item.strip() not in ("", "None", "null"))


def clock_seconds(clock: str) -> int | None:
    """From H:M:S, M:S or S. None for anything else."""
    if not re.fullmatch(r"\d+(:\d+){0,2}", clock):
        return None
    return sum(int(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def format_clock(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def as_clock(value: Any) -> str:
    """A time of that form as it is, and any other duration as H:M:S."""
    if isinstance(value, str | int) and clock_seconds(str(value).strip()) is not None:
        return str(value).strip()
    if isinstance(value, str) and (days := re.fullmatch(r"(\d+)[-:](\d+:\d+:\d+)", value.strip())):
        return format_clock(86400 * int(days[1]) + (clock_seconds(days[2]) or 0))
    return format_clock(parse_duration(value))


def binary_size(size: str, bare_unit: str = "") -> int | None:
    """The bytes in a size such as ``4G`` or ``4gb``, as batch systems read it. None for others."""
    match = re.fullmatch(r"(\d+)\s*(?:([KMGT])i?)?(B?)", size, re.IGNORECASE)
    if match is None:
        return None
    unit = (match[2] or ("" if match[3] else bare_unit)).upper()
    return int(int(match[1]) * 1024 ** ("KMGT".index(unit) + 1 if unit else 0))
