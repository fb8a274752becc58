"""What a worker does with a node of a dask graph."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tidemill.integrations.dask import netcdf
from tidemill.model.extras import require
from tidemill.protocol.pickling import dumps

if TYPE_CHECKING:
    from dask._task_spec import GraphNode

# Client and workers load this module before they pickle or unpickle a node.
require("dask", "dask", "A task of a dask collection")
netcdf.guard()


def run_node(node: "GraphNode", inputs: dict[Any, Any]) -> Any:
    return node(inputs)


def run_node_to_its_end(node: "GraphNode", inputs: dict[Any, Any]) -> Any:
    """For graphs with partitions. A bag's may be generators, but every result has to travel."""
    return _portable(node(inputs))


def _portable(value: Any) -> Any:
    if isinstance(value, Iterator):
        with contextlib.suppress(Exception):
            dumps(value)
            return value
        return iter(list(map(_portable, value)))  # The next task may call ``next`` on it.
    if type(value) is list and value and isinstance(value[0], Iterator):
        return list(map(_portable, value))
    return value
