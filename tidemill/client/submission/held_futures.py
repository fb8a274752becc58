"""Which of the futures that a function holds it uses for their values. No I/O.

A function may call ``result`` on a future, or compute with it as it would with an argument. Its
code tells which. In doubt a future stays a future, as it does with dask.
"""

import functools
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from tidemill.client.fingerprint.bytecode import captured, effects_of
from tidemill.client.fingerprint.fingerprint import Fingerprint
from tidemill.client.future import Future
from tidemill.client.provenance import provenance

_USERS_OF_FUTURES = frozenset({"tidemill", "dask", "distributed", "asyncio"})
_CONTAINERS = (list, tuple, dict)


def futures_used_as_values(function: Any, fingerprint: Fingerprint) -> set[Future]:
    modules = fingerprint.modules
    if (
        fingerprint.takes_futures
        or any(name.partition(".")[0] in _USERS_OF_FUTURES for name in modules)
        or provenance.sources.mention_futures(modules)
    ):
        return set()
    held = list(_holdings(function, set()))
    return {each for each, _ in held} - {each for each, is_asked in held if is_asked}


def asks_for_futures(function: FunctionType) -> bool:
    """Whether it, or a function that it refers to, may treat something as a future."""
    found = {function: None}
    for each in (pending := [function]):  # It grows.
        effects = effects_of(each.__code__)
        variables = captured(each)
        if effects.takes_futures or any(type(variables.get(n)) is Future for n in effects.asked):
            return True
        for value in variables.values():
            if type(value) is FunctionType and value not in found and not provenance.home_of(value):
                found[value] = None
                pending.append(value)
    return False


def _holdings(value: Any, seen: set[int]) -> Iterator[tuple[Future, bool]]:
    """The futures that its code can name, each with whether it uses a future's attributes."""
    if type(value) is Future:
        yield value, False
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, _CONTAINERS):
        parts = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
        names = effects_of(value.__func__.__code__).names
        attributes = getattr(value.__self__, "__dict__", {})
        parts = [value.__func__, *(each for name, each in attributes.items() if name in names)]
    elif isinstance(value, FunctionType) and provenance.home_of(value) is None:
        variables, asked = captured(value), effects_of(value.__code__).asked
        yield from ((variables[n], True) for n in asked if type(variables.get(n)) is Future)
        parts = [*variables.values(), *(value.__defaults__ or ())]
        parts += (value.__kwdefaults__ or {}).values()
    elif isinstance(call := vars(type(value)).get("__call__"), FunctionType):
        yield from _holdings(MethodType(call, value), seen)
    for part in parts:
        yield from _holdings(part, seen)
