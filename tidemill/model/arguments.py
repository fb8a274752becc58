"""Checks of the arguments that users pass, with errors that name them."""

import inspect
import math
import operator
import warnings
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from tidemill.config.units import parse_duration


def whole_number(value: Any, name: str, minimum: int = 0) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    return number


def positive_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def port_range(text: str) -> range:
    """One port, or all from the first to the last, as in ``"9000:9100"``."""
    first, _, last = text.partition(":")
    last = last or first
    if not (first.isdigit() and last.isdigit() and int(first) <= int(last) < 2**16):
        raise ValueError(f"Give a port such as 9000, or a range such as 9000:9100, not {text!r}.")
    return range(int(first), int(last) + 1)


def timeout_seconds(timeout: Any) -> float | None:
    """Seconds to wait, or None for ever. A deadline that has passed leaves no time."""
    if timeout is None or timeout == float("inf"):
        return None
    if isinstance(timeout, (int, float)):
        return max(0.0, timeout)
    return parse_duration(timeout)


def check_foreign_options(
    owner: str, options: Mapping[str, Any], harmless: Collection[str], unsupported: Collection[str]
) -> None:
    """Accept dask's options that mean nothing here, and refuse those that would have mattered."""
    for name, value in options.items():
        if name in unsupported:
            if value:
                raise NotImplementedError(f"{owner} does not support {name}={value!r}. Remove it.")
        elif name not in harmless:
            raise TypeError(f"{owner} got an unexpected keyword argument {name!r}.")


def parameters_of(function: Any) -> Collection[str]:
    """Their names. Some built-in functions do not say."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return ()


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in Tidemill the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tidemill."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)
