"""What a worker does with a node of a dask graph."""

from typing import Any

from dask._task_spec import GraphNode

from tidemill.integrations.dask import netcdf

netcdf.guard()  # Client and workers load this module before they pickle or unpickle a node.


def run_node(node: GraphNode, inputs: dict[Any, Any]) -> Any:
    return node(inputs)
