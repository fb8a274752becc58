"""Futures inside lists, tuples, sets, dicts and dask collections."""

from collections import deque
from collections.abc import Callable, Iterator, KeysView, ValuesView
from typing import Any

from tidemill.client.future import Future

SKIPPED = object()  # In place of a value that is to be left out.

_COLLECTIONS = (list, tuple, set, frozenset, deque, Iterator, KeysView, ValuesView)


def is_list_of_futures(structure: Any) -> bool:
    # A loop in Python, so that the scheduler's thread gets turns while a long list is checked.
    return type(structure) is list and all(type(item) is Future for item in structure)


def futures_in(structure: Any) -> list[Future]:
    if is_list_of_futures(structure):
        return list(structure)
    found: list[Future] = []
    replace_futures(structure, found.append, lambda each: found.extend(futures_behind(each)))
    return found


def has_futures(structure: Any) -> bool:
    """Unlike the others here, it leaves an iterator as it is."""
    if isinstance(structure, dict | list | tuple | set | frozenset):
        return any(
            map(has_futures, structure.values() if isinstance(structure, dict) else structure)
        )
    is_dasks = hasattr(type(structure), "__dask_graph__")
    return bool(futures_behind(structure)) if is_dasks else isinstance(structure, Future)


def futures_behind(collection: Any) -> list[Future]:
    """The futures that a dask collection was persisted as, or is built on."""
    graph = collection.__dask_graph__() or {}
    values = (each.value if type(each).__name__ == "DataNode" else each for each in graph.values())
    return list(dict.fromkeys(each for each in values if isinstance(each, Future)))


def replace_futures(
    structure: Any,
    replace: Callable[[Future], Any],
    replace_collection: Callable[[Any], Any] = lambda collection: collection,
) -> Any:
    """Rebuild a structure with each future replaced, leaving out those that are skipped."""
    if isinstance(structure, Future):
        return replace(structure)
    if isinstance(structure, dict):
        pairs = (
            (key, replace_futures(item, replace, replace_collection))
            for key, item in structure.items()
        )
        return {key: item for key, item in pairs if item is not SKIPPED}
    if not isinstance(structure, _COLLECTIONS):
        is_dasks = hasattr(type(structure), "__dask_graph__")
        return replace_collection(structure) if is_dasks else structure
    items = [replace_futures(item, replace, replace_collection) for item in structure]
    if hasattr(structure, "_make"):
        return structure._make(None if item is SKIPPED else item for item in items)
    items = [item for item in items if item is not SKIPPED]
    kind: Any = type(structure)
    return kind(items) if kind in (tuple, set, frozenset) else items
