"""Shuffles made of tasks, in place of those that only work elsewhere. No I/O.

dask's "disk" method leaves rows on the node that wrote them, and silently loses them if another
reads. Its "p2p" method needs dask's own workers. The default client sets the method to "tasks",
but a collection may name another, or be older than the client.
"""

from collections.abc import Mapping
from typing import Any

from dask._task_spec import Alias, GraphNode, List, Task, TaskRef
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer


def check_none_is_left(nodes: Mapping[Any, GraphNode]) -> None:
    for key, node in nodes.items():
        name = key[0] if type(key) is tuple and len(key) == 1 else key
        is_on_disk = name is not key and str(name).startswith(("zpartd-", "partd-"))
        if is_on_disk or type(node).__name__ == "P2PBarrierTask":
            raise NotImplementedError(
                f"This graph holds a {'disk' if is_on_disk else 'p2p'} shuffle, which cannot run "
                "on Tidemill. Build the collection while a Tidemill client is the default, and "
                "leave its shuffle method unset or 'tasks'."
            )


def instead_of_expression(expression: Any) -> dict[Any, Any]:
    """Tasks that give a dataframe's shuffle or join its partitions; none for anything else."""
    kind = type(expression).__name__
    if kind == "HashJoinP2P":
        return _join(expression)
    if kind not in ("DiskShuffle", "P2PShuffle"):
        return {}
    from dask.dataframe.dask_expr._shuffle import SimpleShuffle, TaskShuffle

    # Only the simple one, which has no stages, can make fewer partitions than it takes.
    shrinks = expression.npartitions_out < expression.frame.npartitions
    shuffle = (SimpleShuffle if shrinks else TaskShuffle)(*expression.operands)
    tasks: dict[Any, Any] = shuffle._layer()
    for key, source in zip(expression.__dask_keys__(), shuffle.__dask_keys__(), strict=True):
        if kind == "DiskShuffle":
            tasks[key] = Alias(key, source)
        else:
            tasks[key] = Task(key, _without, TaskRef(source), expression.partitioning_index)
    return tasks


def _without(frame: Any, columns: Any) -> Any:
    return frame.drop(columns=columns)


def _join(join: Any) -> dict[Any, Any]:
    from dask.dataframe.dask_expr._merge import Merge

    shared = {name: join.operand(name) for name in Merge._parameters if name in join._parameters}
    merge = Merge(**shared, shuffle_method="tasks", broadcast=False).lower_completely()
    tasks = {}
    known = {part._name for side in (join.left, join.right) for part in side.walk()}
    for part in merge.walk():
        if part._name not in known:
            tasks.update(part._layer())
    for key, index in zip(join.__dask_keys__(), join._partitions, strict=True):
        tasks[key] = Alias(key, (merge._name, index))
    return tasks


def is_foreign_layer(layer: Any) -> bool:
    """Whether it is an array's p2p rechunk, or a bag's group-by on disk."""
    if not isinstance(layer, MaterializedLayer):
        return type(layer).__name__ == "P2PRechunkLayer"
    first = next(iter(layer), None)
    if type(first) is not tuple or len(first) != 1 or not str(first[0]).startswith("partd-"):
        return False
    return bool(_tasks_that_call("partition", layer))


def instead_of_layer(layer: Any) -> dict[Any, Any]:
    return _group_by(layer) if isinstance(layer, MaterializedLayer) else _rechunk(layer)


def _rechunk(layer: Any) -> dict[Any, Any]:
    from dask.array import Array

    source = Array(_stand_in(layer.name_input), layer.name_input, layer.chunks_input, float)
    result = source.rechunk(layer.chunks, method="tasks")
    tasks = dict(result.dask)
    for key in flatten(result.__dask_keys__()):
        tasks[layer.name, *key[1:]] = Alias((layer.name, *key[1:]), key)
    return tasks


def _group_by(layer: Any) -> dict[Any, Any]:
    from dask.bag import Bag

    writers, readers = _tasks_that_call("partition", layer), _tasks_that_call("collect", layer)
    _, grouper, (name, _), *_ = layer[writers[0]]
    result = Bag(_stand_in(name), name, len(writers)).groupby(grouper, shuffle="tasks")
    tasks, parts = dict(result.dask), result.__dask_keys__()
    for index, key in enumerate(readers):
        tasks[key] = Task(key, _chain, List(*map(TaskRef, parts[index :: len(readers)])))
    return tasks


def _chain(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


def _tasks_that_call(name: str, layer: Any) -> list[Any]:
    heads = ((key, task[0]) for key, task in layer.items() if type(task) is tuple and task)
    return [key for key, head in heads if getattr(head, "__name__", None) == name]


def _stand_in(name: str) -> HighLevelGraph:
    """For a layer whose tasks are elsewhere in the graph."""
    return HighLevelGraph({name: {}}, {name: set()})
