"""From whatever dask hands a scheduler to a plain graph of nodes. No I/O."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dask._expr import Expr, HLGExpr, _ExprSequence, _HLGExprSequence
from dask._task_spec import GraphNode, convert_legacy_graph
from dask.blockwise import optimize_blockwise
from dask.highlevelgraph import HighLevelGraph

from tidemill.client.options import TASK_OPTIONS
from tidemill.integrations.dask import shuffles


class Graph(NamedTuple):
    nodes: dict[Any, GraphNode]
    annotations: dict[Any, dict[str, Any]]  # By key, for those that have any.


def materialize(source: Any, keys: list[Any]) -> Graph:
    """``source`` is an expression or a mapping, and either may hold old-style tuples."""
    if isinstance(source, HighLevelGraph):
        return _from_layers(source, keys)
    if isinstance(source, Mapping):
        return Graph(convert_legacy_graph(source), {})
    if not isinstance(source, Expr):
        raise TypeError(
            f"get takes a dask graph or expression, not a {type(source).__name__}. "
            "For a collection, use compute."
        )
    parts = list(source.walk())
    if all(isinstance(part, (HLGExpr, _HLGExprSequence, _ExprSequence)) for part in parts):
        stacks = [part.hlg for part in parts if isinstance(part, HLGExpr)]
        # dask's fusion of tasks would drop annotations, and bury the tasks of a shuffle.
        if any(_needs_care(layer) for stack in stacks for layer in stack.layers.values()):
            return _from_layers(HighLevelGraph.merge(*stacks), keys)
    tasks = dict(source.__dask_graph__())
    for part in parts:
        tasks.update(shuffles.instead_of_expression(part))
    return Graph(convert_legacy_graph(tasks), {})


def _needs_care(layer: Any) -> bool:
    return bool(_options_of(layer)) or shuffles.is_foreign_layer(layer)


def _options_of(layer: Any) -> dict[str, Any]:
    return {k: v for k, v in (layer.annotations or {}).items() if k in TASK_OPTIONS}


def _from_layers(stack: HighLevelGraph, keys: list[Any]) -> Graph:
    tasks: dict[Any, Any] = {}
    annotations: dict[Any, dict[str, Any]] = {}
    for layer in optimize_blockwise(stack, keys=keys).layers.values():
        part = shuffles.instead_of_layer(layer) if shuffles.is_foreign_layer(layer) else layer
        tasks.update(part)
        if options := _options_of(layer):
            annotations.update(dict.fromkeys(part, options))
    return Graph(convert_legacy_graph(tasks), annotations)
