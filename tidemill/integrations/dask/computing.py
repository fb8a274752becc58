"""A client's ``get``, ``compute`` and ``persist``."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask
from dask._expr import _ExprSequence
from dask.core import flatten
from dask.optimization import cull

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.client.futures.gathering import values_of
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.options import TASK_OPTIONS
from tidemill.integrations.dask.abandoning import letting_go
from tidemill.integrations.dask.building import building_for
from tidemill.integrations.dask.graphs import materialize
from tidemill.integrations.dask.submission import submit_graph
from tidemill.runtime import stand_in

_SEVERAL = (list, tuple, set, frozenset)


def get(
    client: Client, source: Any, keys: Any, waiter: Waiter | None, options: Mapping[str, Any]
) -> Any:
    """The keys' values, or without a waiter their futures, in the same nested lists."""
    # dask passes every keyword of ``compute`` on, also those that are for other schedulers.
    given = {**dask.get_annotations(), **{k: v for k, v in options.items() if v is not None}}
    chosen = {name: given[name] for name in TASK_OPTIONS if name in given}
    if chosen.get("workers") is None:
        chosen.pop("allow_other_workers", None)
    if isinstance(priorities := chosen.get("priority"), Mapping):
        by_key = {key: each for owner, each in priorities.items() for key in _keys_in(owner)}
        chosen["priority"] = lambda key: by_key.get(key, 0)
    flat = list(flatten([keys]))
    actors = given.get("actors", False)
    with building_for(client):
        graph = materialize(source, flat)
    as_actors = set(flat if actors is True else () if actors is False else _keys_in(actors))
    if lost := as_actors - graph.nodes.keys():
        raise ValueError(
            f"The actor {lost.pop()!r} is not in the graph. Pass optimize_graph=False."
        )
    futures = submit_graph(client, graph, flat, chosen, as_actors, keep_names=waiter is None)
    if waiter is None:
        return _shaped_like(keys, iter(futures))
    return waiter.run(_collect(client, futures, waiter, functools.partial(_shaped_like, keys)))


def _keys_in(things: Any) -> list[Any]:
    """Of collections and keys, also in lists, or in a dict that says which of them count."""
    if dask.is_dask_collection(things):
        return list(flatten(things.__dask_keys__()))
    if isinstance(things, Mapping):
        things = [each for each, counts in things.items() if counts]
    is_a_key = isinstance(things, tuple) and things and isinstance(things[0], str)
    if isinstance(things, _SEVERAL) and not is_a_key:
        return [key for each in things for key in _keys_in(each)]
    return [things]


def normalize(client: Client, collection: Any) -> Any:
    graph, keys = dict(collection.__dask_graph__()), list(flatten(collection.__dask_keys__()))
    known = {key: future for key in graph if (future := client._submitter.reuse(key))}
    if not known or _is_expression(collection):  # Computing finds an expression's futures anyway.
        return collection
    rebuild, state = collection.__dask_postpersist__()
    return rebuild(cull({**graph, **known}, keys)[0], *state)


def compute(
    client: Client,
    collections: Any,
    optimize_graph: bool,
    traverse: bool,
    waiter: Waiter | None,
    options: Mapping[str, Any],
) -> Any:
    is_several = isinstance(collections, _SEVERAL)
    items = list(collections) if is_several else [collections]
    if traverse:  # A structure with collections in it becomes one value.
        items = [
            _as_one(client, each, optimize_graph, options) if _holds_collections(each) else each
            for each in items
        ]
    is_lazy = list(map(dask.is_dask_collection, items))
    lazy = [each for each, wanted in zip(items, is_lazy, strict=True) if wanted]
    futures = _through(dask.compute, client, lazy, optimize_graph, options)

    def in_place(outcomes: Iterator[Any]) -> Any:
        pairs = zip(items, is_lazy, strict=True)
        placed = [next(outcomes) if was_lazy else each for each, was_lazy in pairs]
        return placed if is_several else placed[0]

    if waiter is None:
        return in_place(iter(futures))
    return waiter.run(_collect(client, futures, waiter, in_place))


def persist(
    client: Client, collections: Any, optimize_graph: bool, options: Mapping[str, Any]
) -> Any:
    is_several = isinstance(collections, _SEVERAL)
    items = list(collections) if is_several else [collections]
    persisted = _through(_persist, client, items, optimize_graph, options)
    return persisted if is_several else persisted[0]


def _persist(*items: Any, scheduler: Callable[..., Any], **options: Any) -> Any:
    if not items or not _is_expression(items[0]):
        return dask.persist(*items, scheduler=scheduler, **options)
    # Optimising may change the partitions, and dask would rebuild a dataframe with the old ones.
    optimized = [item.optimize() for item in items]
    keys = [list(flatten(item.__dask_keys__())) for item in optimized]
    futures = scheduler(_ExprSequence(*(item.expr for item in optimized)), keys)
    persisted = []
    for item, its_keys, its_futures in zip(optimized, keys, futures, strict=True):
        rebuild, state = item.__dask_postpersist__()
        persisted.append(rebuild(dict(zip(its_keys, its_futures, strict=True)), *state))
    return persisted


def _through(
    entry: Callable[..., Any],
    client: Client,
    items: list[Any],
    optimize_graph: bool,
    options: Mapping[str, Any],
) -> list[Any]:
    """Call ``dask.compute`` or ``dask.persist`` with a scheduler that returns futures."""

    def schedule(expression: Any, keys: Any) -> Any:
        return get(client, expression, keys, None, options)

    # dask answers in the order of its optimisers, and cannot mix expressions with other graphs.
    expressions: list[int] = []
    by_optimizer: dict[Any, list[int]] = {}
    for index, item in enumerate(items):
        if _is_expression(item):
            expressions.append(index)
        else:
            by_optimizer.setdefault(getattr(item, "__dask_optimize__", None), []).append(index)
    outcomes: dict[int, Any] = {}
    with building_for(client):
        for indices in (expressions, list(itertools.chain(*by_optimizer.values()))):
            some = (items[index] for index in indices)
            found = entry(*some, traverse=False, optimize_graph=optimize_graph, scheduler=schedule)
            outcomes.update(zip(indices, found, strict=True))
    return [outcomes[index] for index in range(len(items))]


async def _collect(
    client: Client, futures: list[Future], waiter: Waiter, shape: Callable[[Iterator[Any]], Any]
) -> Any:
    def release() -> None:
        for future in futures:
            future.release()

    # A notebook keeps the last traceback, and a second try must not meet the old error.
    with letting_go(client._session, release):
        return shape(iter(await values_of(futures, False, waiter)))


def _shaped_like(keys: Any, values: Iterator[Any]) -> Any:
    return [_shaped_like(each, values) for each in keys] if isinstance(keys, list) else next(values)


def _is_expression(collection: Any) -> bool:
    return hasattr(type(collection), "expr") and hasattr(type(collection), "optimize")


def _as_one(
    client: Client, structure: Any, optimize_graph: bool, options: Mapping[str, Any]
) -> Any:
    """``dask.delayed`` of the structure itself would fail on a dataframe's scalars."""
    inner, repack = dask.base.unpack_collections(structure)
    if not inner:
        return dask.delayed(structure)
    return dask.delayed(repack)(_through(dask.compute, client, inner, optimize_graph, options))[0]


def _holds_collections(item: Any) -> bool:
    if stand_in.is_installed and isinstance(item, (list, set, tuple, dict)):
        return True
    return not dask.is_dask_collection(item) and bool(dask.base.unpack_collections(item)[0])
