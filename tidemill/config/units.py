"""Durations and sizes as people write them."""

import math
import re
from datetime import timedelta
from numbers import Integral, Real
from typing import TypeAlias

from tidemill.config.text import quote

Duration: TypeAlias = float | str | timedelta
Size: TypeAlias = float | str

DURATION_FORMS = "seconds, or text such as '250ms', '5 minutes', '1h30m' or '12:00:00'"
SIZE_FORMS = "bytes, or text such as '512 MB', '8g' or '4 GiB'"

# Whole nanoseconds, so that "300ms" is exactly 0.3.
_SECOND = 10**9
_NANOSECONDS = {
    spelling: nanoseconds
    for nanoseconds, spellings in {
        1: "ns nanosecond nanoseconds",
        10**3: "us \N{GREEK SMALL LETTER MU}s microsecond microseconds",
        10**6: "ms msec millisecond milliseconds",
        _SECOND: "s sec secs second seconds",
        60 * _SECOND: "m min mins minute minutes",
        3600 * _SECOND: "h hr hrs hour hours",
        86400 * _SECOND: "d day days",
        604800 * _SECOND: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}

# Patterns are compiled on first use, to keep importing cheap.
_NUMBER = r"(?:\d++(?:_\d++)*+(?:\.\d*+)?|\.\d++)(?:e[+-]?\d++)?"
_TERM = rf"({_NUMBER})\s*+([^\W\d_]*+)\s*+"
# Slurm reads "5:30" as minutes and seconds and most people as hours and minutes, so it is refused.
_CLOCK = r"(\d++):([0-5]?\d):([0-5]?\d(?:\.\d++)?)"
_DAYS_AND_CLOCK = r"(\d++)-(\d\d?):([0-5]?\d)(?::([0-5]?\d))?"


def parse_duration(value: object) -> float:
    """Return the seconds in a number, a timedelta, or text such as "20 ms" or "1-00:00:00"."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _seconds_in(value.strip().casefold())
    else:
        seconds = _as_float(value)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{quote(value)} is not a duration. Give {DURATION_FORMS}, not negative.")
    return seconds


def parse_size(value: object) -> int:
    """Return the bytes in a number, or text such as "8g" (decimal) or "4 GiB" (binary)."""
    size = _bytes_in(value.strip().casefold()) if isinstance(value, str) else _as_float(value)
    if not 0 <= size < math.inf:
        raise ValueError(f"{quote(value)} is not a size. Give {SIZE_FORMS}, not negative.")
    if isinstance(value, Integral):
        return int(value)
    return int(round(size, 3))  # 8.2 * 1e9 falls just short of a whole number.


def format_size(n: float) -> str:
    """Write bytes in binary units, such as "1.5 GiB"."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(round(n, 2)) < 1024:
            return f"{round(n, 2):g} {unit}"
        n /= 1024
    return f"{round(n, 2):g} PiB"


def format_duration(seconds: float) -> str:
    """Write seconds briefly, such as "250 ms", "1.5 s" or "2h 5m"."""
    if not math.isfinite(seconds):
        return str(seconds)
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if 0 < seconds < 0.0009995:
        return f"{seconds * 1e6:.3g} us"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s")]
    while not parts[0][0]:
        del parts[0]
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


# These three give NaN for what they cannot read, which fails their callers' range check.


def _as_float(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def _seconds_in(text: str) -> float:
    if text in _NANOSECONDS:
        return _NANOSECONDS[text] / _SECOND
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(f"(?:{_TERM})++", text):
        terms = re.findall(_TERM, text)
        return sum(float(n) * _NANOSECONDS.get(unit, math.nan) for n, unit in terms) / _SECOND
    if clock := re.fullmatch(_CLOCK, text) or re.fullmatch(_DAYS_AND_CLOCK, text):
        fields = reversed(clock.groups("0"))
        return sum(float(n) * unit for n, unit in zip(fields, (1, 60, 3600, 86400), strict=False))
    return math.nan


def _bytes_in(text: str) -> float:
    if text and text in _BYTES:
        return _BYTES[text]
    term = re.fullmatch(_TERM, text)
    return float(term[1]) * _BYTES.get(term[2], math.nan) if term else math.nan
