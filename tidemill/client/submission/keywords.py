"""The keywords of dask's ``submit`` and ``map`` that once went to the function here."""

import inspect
from typing import Any

from tidemill.runtime import stand_in

LATER_KEYWORDS = frozenset({"actor", "actors", "fifo_timeout"})


def take_later_keywords(function: Any, n_args: int, kwargs: dict[str, Any]) -> bool:
    """Remove those that the function does not name as parameters. True if it is to be an actor."""
    try:
        # A library for dask wraps users' functions, and passes these keywords with every call.
        signature = inspect.signature(function, follow_wrapped=not stand_in.is_installed)
        parameters = list(signature.parameters.values())
    except (TypeError, ValueError):
        parameters = [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)]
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
