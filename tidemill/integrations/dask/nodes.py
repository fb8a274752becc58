"""What a worker does with a step of a dask graph."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tidemill.integrations.dask import netcdf
from tidemill.model.extras import require
from tidemill.protocol.pickling import Parts, dumps

if TYPE_CHECKING:
    from dask._task_spec import GraphNode

# Client and workers load this module before they pickle or unpickle a node.
require("dask", "dask", "A task of a dask collection")
netcdf.guard()


Nodes: TypeAlias = Sequence[tuple[Any, "GraphNode"]]
Selections: TypeAlias = Sequence[tuple[Callable[[Any, Any], Any], Any]]


def run_step(
    nodes: Nodes, values: dict[Any, Any], selections: Selections, has_partitions: bool
) -> Any:
    """A bag's partitions may be generators, but every result has to travel."""
    for key, node in nodes:
        is_an_alias = type(node).__name__ == "Alias"
        values = {**(values if is_an_alias else {}), key: _call(node, values)}
    value = next(reversed(values.values()))
    if selections:
        pieces = (getter(value, index) for getter, index in selections)
        return Parts(map(_portable, pieces) if has_partitions else pieces)
    return _portable(value) if has_partitions else value


def _call(node: Any, values: dict[Any, Any]) -> Any:
    if getattr(node, "func", None) is sys.modules["dask._task_spec"]._execute_subgraph:
        node.func = _run_fused  # The node is this task's own copy.
    return node(values)


def _run_fused(nodes: dict[Any, "GraphNode"], last: Any, names: Sequence[Any], *given: Any) -> Any:
    """dask would order these few nodes like a whole graph, which takes longer than many tasks."""
    values, stack = dict(zip(names, given, strict=True)), [last]
    readers = Counter(key for node in nodes.values() for key in node.dependencies)
    while last not in values:
        node = nodes[stack[-1]]
        if lacking := [key for key in node.dependencies if key not in values]:
            stack.append(lacking[0])
            continue
        values[stack.pop()] = _call(node, values)
        for key in node.dependencies:
            readers[key] -= 1
            if not readers[key]:
                del values[key]
    return values[last]


def item_if_plain(value: Any, label: Any) -> tuple[Any] | None:
    if isinstance(value, tuple) and type(value).__getitem__ is tuple.__getitem__:
        value = tuple(value)  # A named one.
    with contextlib.suppress(LookupError, TypeError):
        return (value[label],) if type(value) in (tuple, list, dict) else None
    return None


def whole_unless_plain(value: Any, labels: Sequence[Any]) -> Any:
    return None if all(item_if_plain(value, label) for label in labels) else value


def item_of(whole: Any, piece: tuple[Any] | None, label: Any) -> Any:
    return whole[label] if piece is None else piece[0]


def _portable(value: Any) -> Any:
    if isinstance(value, Iterator):
        with contextlib.suppress(Exception):
            dumps(value)
            return value
        return iter(list(map(_portable, value)))  # The next task may call ``next`` on it.
    if type(value) is list and value and isinstance(value[0], Iterator):
        return list(map(_portable, value))
    return value
