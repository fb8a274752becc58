"""Reading one option's value, as an argument gives it or as YAML does."""

import os
import re
from collections.abc import Mapping
from typing import Any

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
