"""From whatever dask hands a scheduler to a plain graph of nodes. No I/O."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dask import config
from dask._expr import Expr, HLGExpr, _ExprSequence, _HLGExprSequence
from dask._task_spec import GraphNode, convert_legacy_graph
from dask.blockwise import Blockwise, optimize_blockwise
from dask.delayed import optimize as optimize_delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from tidemill.client.submission.options import TASK_OPTIONS
from tidemill.integrations.dask import shuffles


class Graph(NamedTuple):
    nodes: dict[Any, GraphNode]
    annotations: dict[Any, dict[str, Any]]  # By key, for those that have any.


def materialize(source: Any, keys: list[Any]) -> Graph:
    """``source`` is an expression or a mapping, and either may hold old-style tuples."""
    if isinstance(source, HighLevelGraph):
        return _from_layers(source, keys, is_optimized=False)
    if isinstance(source, Mapping):
        return Graph(convert_legacy_graph(source), {})
    if not isinstance(source, Expr):
        raise TypeError(
            f"get takes a dask graph or expression, not a {type(source).__name__}. "
            "For a collection, use compute."
        )
    parts = list(source.walk())
    if all(isinstance(part, (HLGExpr, _HLGExprSequence, _ExprSequence)) for part in parts):
        layered = [part for part in parts if isinstance(part, HLGExpr)]
        stack = HighLevelGraph.merge(*(part.hlg for part in layered))
        # dask's fusion of tasks would drop annotations, and bury the tasks of a shuffle.
        if any(map(_needs_care, stack.layers.values())) or _would_only_be_culled(layered, stack):
            return _from_layers(stack, keys, any(part.low_level_optimizer for part in layered))
    tasks = dict(source.__dask_graph__())
    for part in parts:
        tasks.update(shuffles.instead_of_expression(part))
    return Graph(convert_legacy_graph(tasks), {})


def _needs_care(layer: Any) -> bool:
    return bool(_options_of(layer)) or shuffles.is_foreign_layer(layer)


def _would_only_be_culled(parts: list[HLGExpr], stack: HighLevelGraph) -> bool:
    """As ``delayed`` is. dask takes quadratic time over that, and submitting culls anyway."""
    return (
        all(part.low_level_optimizer is optimize_delayed for part in parts)
        and all(isinstance(layer, MaterializedLayer) for layer in stack.layers.values())
        and not config.get("optimization.fuse.delayed", False)
    )


def _options_of(layer: Any) -> dict[str, Any]:
    return {k: v for k, v in (layer.annotations or {}).items() if k in TASK_OPTIONS}


def _from_layers(stack: HighLevelGraph, keys: list[Any], is_optimized: bool) -> Graph:
    tasks: dict[Any, Any] = {}
    annotations: dict[Any, dict[str, Any]] = {}
    # Fusing layers merges their annotations, which dask cannot do with functions.
    asked = [value for layer in stack.layers.values() for value in _options_of(layer).values()]
    may_fuse = not any(map(callable, asked)) if is_optimized else not asked
    if may_fuse and any(isinstance(layer, Blockwise) for layer in stack.layers.values()):
        stack = optimize_blockwise(stack, keys=keys)
    for layer in stack.layers.values():
        part = shuffles.instead_of_layer(layer) if shuffles.is_foreign_layer(layer) else layer
        tasks.update(part)
        if options := _options_of(layer):
            annotations.update(dict.fromkeys(part, options))
    return Graph(convert_legacy_graph(tasks), annotations)
