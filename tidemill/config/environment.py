"""Configuration from environment variables."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from tidemill.config.entries import Entry, Layer, flatten, own_layer
from tidemill.config.keys import Role, locate, standard_spelling
from tidemill.config.schema import FORMS

_WORDS = {"none": None, "null": None, "true": True, "false": False}
_KEYS_WITHOUT_DOTS = {key.replace(".", "-") for key in FORMS}


def environment_layer() -> Layer:
    entries: list[Entry] = []
    for variable, names in variables("TIDEMILL_"):
        # Without "__" it is some other variable, unless it is a key or spelled very like one.
        if (
            len(names) > 1
            or locate(names).role is Role.SETTING
            or standard_spelling(names[0]) in _KEYS_WITHOUT_DOTS
        ):
            entries += variable_entries(variable, names)
    return own_layer(entries)


def variables(prefix: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Give each variable that has the prefix and a value, with the nested names it stands for."""
    for variable in sorted(name for name in os.environ if name.startswith(prefix)):
        if os.environ.get(variable, "").strip():
            yield variable, tuple(variable.removeprefix(prefix).split("__"))


def variable_entries(variable: str, names: tuple[str, ...]) -> Iterator[Entry]:
    text = os.environ.get(variable, "").strip()
    value = _interpret(text)
    if isinstance(value, int | float):
        yield Entry(names, value, f"${variable}", text)
    else:
        yield from flatten(names, value, f"${variable}")


def _interpret(text: str) -> Any:
    """Read JSON or a Python literal, as dask's users write them. Anything else is text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not re.match(r"""[\[{('"]|[+-]?[\d._]+$""", text):
            return text
    import ast

    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
