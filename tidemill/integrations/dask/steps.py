"""Which nodes of a graph make up each of the cluster's tasks. No I/O.

dask moves data between blocks with a task for each piece, and each of those would load the whole
block. Here one step takes all the pieces of a block, and has each as an output of its own.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dask._task_spec import Alias, DataNode, GraphNode, Task, TaskRef

_LABELS = (int, str, bytes, float)


@dataclass(eq=False, slots=True)
class Step:
    """Nodes that run one after another in a task, each on the result of the one before."""

    nodes: list[tuple[Any, GraphNode]]
    reads: list[Any]  # The keys that it is given.
    # If it splits the last node's value, or else its only input: each piece's key and selection.
    pieces: dict[Any, int] = field(default_factory=dict)
    selections: list[tuple[Callable[..., Any], Any]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class SplitOf:
    """In place of a key, for the step that splits this one."""

    key: Any


@dataclass
class Plan:
    steps: dict[Any, Step]
    origins: dict[Any, Any]  # For aliases and pieces: the key of the step that gives their value.

    def inputs_of(self, step: Step) -> list[Any]:
        return list(dict.fromkeys(self.origins.get(key, key) for key in step.reads))


def plan_steps(
    nodes: Mapping[Any, GraphNode], wanted: Collection[Any], annotated: Collection[Any]
) -> Plan:
    """A wanted key is the result of a step, and an annotated node is a step by itself."""
    origins = {key: end_of_aliases(nodes, key) for key, n in nodes.items() if isinstance(n, Alias)}
    kept = {*(origins.get(key, key) for key in wanted), *annotated}
    steps = {
        key: Step([(key, node)], list(node.dependencies))
        for key, node in nodes.items()
        if key not in origins
    }
    plan = Plan(steps, origins)
    if splits := _splits(plan, kept):
        pieces = {key: (name, n) for name, step in splits.items() for key, n in step.pieces.items()}
        for key in pieces:
            del steps[key]
        for alias, target in list(origins.items()):
            if target in pieces:
                name, number = pieces[target]
                origins[alias], splits[name].pieces[alias] = name, number
        origins.update((key, name) for key, (name, _) in pieces.items())
        steps.update(splits)
        _fuse_around_splits(plan, kept, annotated)
    return plan


def end_of_aliases(nodes: Mapping[Any, GraphNode], key: Any) -> Any:
    for _ in range(len(nodes) + 1):
        if not isinstance(node := nodes.get(key), Alias):
            return key
        key = node.target
    raise RuntimeError(f"The graph has a cycle of aliases, through {key!r}.")


def _splits(plan: Plan, kept: Collection[Any]) -> dict[Any, Step]:
    getters = (operator.getitem, getattr(sys.modules.get("dask.array.chunk"), "getitem", None))
    found: dict[Any, list[tuple[Any, Any, Any]]] = {}
    for key, step in plan.steps.items():
        node = step.nodes[0][1]
        if type(node) is not Task or not (node.func is getters[0] or node.func is getters[1]):
            continue
        if key not in kept and (index := _index_in(node)) is not None:
            source = step.reads[0]
            found.setdefault(plan.origins.get(source, source), []).append((key, node.func, index))
    splits = {}
    for source, members in found.items():
        if len(members) > 1 and _overlap_little([index for *_, index in members]):
            split = splits[SplitOf(source)] = Step([], [source])
            numbers: dict[str, int] = {}
            for key, getter, index in members:
                split.pieces[key] = numbers.setdefault(repr(index), len(numbers))
                if len(numbers) > len(split.selections):
                    split.selections.append((getter, index))
    return splits


def _index_in(node: Task) -> Any:
    """What a call of ``getitem`` selects from another node, if that is a label or plain slices."""
    if len(node.args) != 2 or node.kwargs or not isinstance(node.args[0], (TaskRef, Alias)):
        return None
    index = node.args[1].value if isinstance(node.args[1], DataNode) else node.args[1]
    if type(index) in _LABELS:
        return index
    is_plain = type(index) is tuple and all(type(each) is slice for each in index)
    return index if is_plain and any(map(_bounds, index)) and all(map(_is_plain, index)) else None


def _is_plain(cut: slice) -> bool:
    ends = (cut.start, cut.stop)
    return cut.step in (None, 1) and all(e is None or hasattr(e, "__index__") for e in ends)


def _bounds(cut: slice) -> tuple[Any, Any] | None:
    return None if cut.start is None and cut.stop is None else (cut.start, cut.stop)


def _overlap_little(indices: list[Any]) -> bool:
    """If not, as with sliding windows, the pieces together would be far larger than the whole."""
    for cuts in itertools.zip_longest(*(each for each in indices if type(each) is tuple)):
        spans = {bounds for cut in cuts if cut is not None and (bounds := _bounds(cut))}
        # The length is not known, so the two ends are taken to lie far apart.
        placed = sorted((_placed(start, 0), _placed(stop, sys.maxsize)) for start, stop in spans)
        if sum(later[0] < earlier[1] for earlier, later in itertools.pairwise(placed)) > 2:
            return False
    return True


def _placed(bound: Any, default: int) -> int:
    return default if bound is None else int(bound) + (sys.maxsize if bound < 0 else 0)


def _fuse_around_splits(plan: Plan, kept: Collection[Any], annotated: Collection[Any]) -> None:
    """A block that is put together and then taken apart again need not be stored in between."""
    readers: dict[Any, list[Any]] = {}
    only_inputs: dict[Any, Any] = {}
    gatherers = []
    for key, step in plan.steps.items():
        inputs = plan.inputs_of(step)
        for each in inputs:
            readers.setdefault(each, []).append(key)
        if len(inputs) == 1:
            only_inputs[key] = inputs[0]
        if SplitOf in map(type, inputs):
            gatherers.append(key)

    def is_a_link(earlier: Any) -> bool:
        """Whether a step can become the start of its only reader."""
        if earlier not in plan.steps or len(readers.get(earlier, ())) != 1:
            return False
        (later,) = readers[earlier]
        if later not in only_inputs or later in annotated or earlier in kept:
            return False
        return _is_a_block(earlier, plan) and (type(later) is SplitOf or _is_a_block(later, plan))

    def fuse(earlier: Any) -> Any:
        (later,) = readers.pop(earlier)
        first, second = plan.steps.pop(earlier), plan.steps[later]
        aliases = [(key, Alias(key, earlier)) for key in second.reads if key != earlier]
        second.nodes, second.reads = [*first.nodes, *aliases, *second.nodes], first.reads
        del only_inputs[later]
        if earlier in only_inputs:
            only_inputs[later] = only_inputs.pop(earlier)
            if len(readers[only_inputs[later]]) == 1:
                readers[only_inputs[later]] = [later]
        return later

    for key in [key for key in plan.steps if type(key) is SplitOf]:
        while key in only_inputs and is_a_link(only_inputs[key]):
            fuse(only_inputs[key])
    for key in gatherers:
        while is_a_link(key):
            key = fuse(key)


def _is_a_block(key: Any, plan: Plan) -> bool:
    """dask fuses only those of collections, and leaves each delayed call a task of its own."""
    nodes = plan.steps[key].nodes
    return type(key) is tuple and all(
        isinstance(n, (Task, Alias)) and not n.block_fusion for _, n in nodes
    )
