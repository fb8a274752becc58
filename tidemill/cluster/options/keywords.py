"""The keywords of the clusters' signatures: their types, which were given, and which are mistakes.

A signature spells its options out, so that ``help``, editors and type checkers can show them. Its
body then passes them on as one dict, from ``given(locals())``, and does not list them again.
"""

import asyncio
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

from tornado.ioloop import IOLoop

from tidemill.model.arguments import check_foreign_options

Folder: TypeAlias = str | os.PathLike[str]
Lines: TypeAlias = str | Sequence[str]
Loop: TypeAlias = IOLoop | asyncio.AbstractEventLoop
Packages: TypeAlias = Mapping[str, Sequence[str | os.PathLike[str]]]
Price: TypeAlias = float | Sequence[float] | Mapping[int, float] | str | os.PathLike[str]

# Other tools' words for our options, which spelling alone would not lead to.
_SYNONYMS = {
    "cpus": "cores",
    "cpus_per_task": "cores",
    "max_workers": "maximum",
    "maximum_workers": "maximum",
    "min_workers": "minimum",
    "minimum_workers": "minimum",
    "nthreads": "threads_per_worker",
    "partition": "queue",
    "threads": "threads_per_worker",
    "time": "walltime",
}


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


# The default of a keyword for which None says something else than leaving it out.
UNSET: Any = _Unset()


def given(
    arguments: Mapping[str, Any], without: Collection[str] = (), unset: object = UNSET
) -> dict[str, Any]:
    """A method's arguments that are not ``unset``, with those in its ``**options``.

    Call it with ``locals()``, before the method has any other variable.
    """
    others = {"self", "__class__", "options", *without}
    named = {k: v for k, v in arguments.items() if k not in others and v is not unset}
    return {**named, **arguments["options"]}


def keywords_of(method: Callable[..., Any]) -> list[str]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]


def check_keywords(
    owner: str,
    options: Mapping[str, Any],
    method: Callable[..., Any],
    harmless: Collection[str] = (),
    unsupported: Collection[str] = (),
    elsewhere: Callable[[], Mapping[str, str]] = dict,
) -> None:
    """Check the ``**options`` of ``method``, and guess what was meant by one that is unknown.

    ``elsewhere`` gives the keywords that belong to a related call, each with the name of that call.
    """
    for name in options:
        if name not in harmless and name not in unsupported:
            advice = _advice(name, keywords_of(method), elsewhere())
            raise TypeError(f"{owner} got an unexpected keyword argument {name!r}.{advice}")
    check_foreign_options(owner, options, harmless, unsupported)


def check_pool_keywords(
    cls: Any,
    options: Mapping[str, Any],
    harmless: Collection[str],
    unsupported: Collection[str] = (),
) -> None:
    """The same for a class's ``add_pool``, which takes only some of its constructor's keywords."""

    def of_the_cluster() -> dict[str, str]:
        return dict.fromkeys(keywords_of(cls.__init__), "the cluster's constructor")

    check_keywords("add_pool", options, cls.add_pool, harmless, unsupported, of_the_cluster)


def _advice(name: str, known: Sequence[str], elsewhere: Mapping[str, str]) -> str:
    if name in elsewhere:
        return f" Give it to {elsewhere[name]}."
    if _SYNONYMS.get(name) in known:
        return f" Did you mean {_SYNONYMS[name]!r}?"
    for near in get_close_matches(name, [*known, *elsewhere], 1):
        where = "" if near in known else f", which {elsewhere[near]} takes"
        return f" Did you mean {near!r}{where}?"
    return ""
