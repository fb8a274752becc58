"""What a worker does with a node of a dask graph."""

from typing import Any

from dask._task_spec import GraphNode


def run_node(node: GraphNode, inputs: dict[Any, Any]) -> Any:
    return node(inputs)
