"""The keywords of ``submit`` and ``map`` that once went to the function."""

import inspect
import sys
from typing import Any

from tidemill.runtime import stand_in

LATER_KEYWORDS = frozenset({"actor", "actors", "fifo_timeout"})


def take_later_keywords(function: Any, n_args: int, kwargs: dict[str, Any]) -> bool:
    """Remove those that the function does not name as parameters. True if it is to be an actor."""
    parameters = _parameters_of(function)
    named = {
        each.name
        for place, each in enumerate(parameters)
        if each.kind is each.KEYWORD_ONLY
        or (each.kind is each.POSITIONAL_OR_KEYWORD and place >= n_args)
    }
    if not stand_in.is_installed and any(each.kind is each.VAR_KEYWORD for each in parameters):
        named |= {name for name in ("actor", "actors") if type(kwargs.get(name)) is not bool}
    taken = {name: kwargs.pop(name) for name in LATER_KEYWORDS - named if name in kwargs}
    return bool(taken.get("actor") or taken.get("actors"))


def take_pool(function: Any, kwargs: dict[str, Any]) -> str | None:
    """Remove ``pool``, unless the function could take it."""
    is_pythons = inspect.isbuiltin(function) and function.__module__ in sys.stdlib_module_names
    could_take = (e.name == "pool" or e.kind is e.VAR_KEYWORD for e in _parameters_of(function))
    if isinstance(kwargs["pool"], str | None) and (is_pythons or not any(could_take)):
        pool: str | None = kwargs.pop("pool")
        return pool
    return None


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        # A library for dask wraps users' functions, and passes dask's keywords with every call.
        signature = inspect.signature(function, follow_wrapped=not stand_in.is_installed)
    except (TypeError, ValueError):
        return [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)]
    return list(signature.parameters.values())
