"""The forms that values take: how each is parsed, and how it is described in an error."""

import math
import os
import shlex
import string
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from tidemill.config.units import DURATION_FORMS, SIZE_FORMS, parse_duration, parse_size


class Form(NamedTuple):
    parse: Callable[[Any], Any]  # Raises ValueError. The caller words the message.
    accepts: str
    by_name: bool = False  # The key holds a mapping from the user's names to such values.
    verbatim: bool = False  # An unquoted 1.10 or "on" is meant as text.


def by_name(form: Form) -> Form:
    return form._replace(by_name=True)


def optional(form: Form, meaning: str) -> Form:
    def parse(value: object) -> Any:
        return None if _is_off(value) else form.parse(value)

    return form._replace(parse=parse, accepts=f"{form.accepts}, or null {meaning}")


def choice(*options: str) -> Form:
    def parse(value: object) -> str:
        option = _text(value).strip().lower()
        _require(option in options)
        return option

    return Form(parse, "one of " + ", ".join(map(repr, options)))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _is_off(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("", "null", "none", "false", "off", "no")
    return value is None or value is False


def _switch(value: object) -> bool:
    is_on = str(value).strip().lower() in ("true", "yes", "on", "1")
    _require(is_on or _is_off(value) or str(value) == "0")
    return is_on


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError
    return value


def _number(value: object) -> float:
    if isinstance(value, str):
        value = value.lower().replace(".inf", "inf")
    elif isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError
    try:
        number = float(value)
    except OverflowError:
        raise ValueError from None
    _require(number >= 0)
    return number


def _count(value: object) -> int:
    number = _number(value)
    _require(number.is_integer())
    return int(number)


def _limit(value: object) -> float:
    return math.inf if value is None or _number(value) == math.inf else _count(value)


def _factor(value: object) -> float:
    number = _number(value)
    _require(number > 0)
    return number


def _fraction(value: object) -> float | None:
    if isinstance(value, str) and value.endswith("%"):
        number = _number(value[:-1]) / 100
    else:
        number = _number(value)
    _require(number <= 1)
    return number or None  # To dask, zero switches a threshold off.


def _amount(value: object) -> float:
    try:
        return _number(value)
    except ValueError:
        return float(parse_size(value))


def _period(value: object) -> float:
    return _factor(parse_duration(value))


def _folder(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    return os.path.expanduser(os.path.expandvars(_text(path)))


def _variable(value: object) -> str:
    return _text(str(value) if isinstance(value, Real | os.PathLike) else value)


def _texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(_text(os.fspath(i) if isinstance(i, os.PathLike) else i) for i in items if i != "")


def _command(value: object) -> str:
    _require(bool(shlex.split(_text(value))))
    return str(value)


def _template(value: object) -> str:
    template = _text(value)
    fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    _require(all(field.isidentifier() for field in fields))
    return template


SWITCH = Form(_switch, "true or false")
COUNT = Form(_count, "a whole number, 0 or more")
LIMIT = Form(_limit, "a whole number, 0 or more, or .inf for no limit")
FACTOR = Form(_factor, "a number above 0, or .inf")
FRACTION = Form(_fraction, "a fraction from 0 to 1")
AMOUNT = Form(_amount, "a number, 0 or more, or a size such as '4 GiB'")
DURATION = Form(parse_duration, f"a duration of 0 or more ({DURATION_FORMS})")
PERIOD = Form(_period, f"a duration above 0 ({DURATION_FORMS})")
SIZE = Form(parse_size, f"a size of 0 or more ({SIZE_FORMS})")
FOLDER = Form(_folder, "the path of a folder", verbatim=True)
VARIABLE = Form(_variable, "text or a number", verbatim=True)
PRELOADS = Form(_texts, "a list of names of modules, paths of scripts or pieces of code")
COMMAND = Form(_command, "'auto', or a command such as 'srun --mpi=pmix' or 'mpiexec'")
TEMPLATE = Form(_template, "quoted text with named fields, such as '{scheme}://{host}:{port}/'")
