"""Which nodes of a graph make up each of the cluster's tasks. No I/O.

dask moves data between blocks with a task for each piece, and each of those would load the whole
block. Here one step takes all the pieces of a block, and has each as an output of its own.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dask._task_spec import Alias, DataNode, GraphNode, Task, TaskRef

from tidemill.integrations.dask.nodes import item_if_plain, item_of, whole_unless_plain

_Selection: TypeAlias = tuple[Any, Callable[..., Any], Any]  # Its key, its getter and its index.

_MANY_OUTPUTS = 3
_LABELS = (int, str, bytes, float)
# dask's functions that only put pieces together or sort rows into pieces. Another graph may share
# a user's node by its key, which matters if that is slow or random, so only these are ever fused.
_PLUMBING = ("_concat", "concatenate_shaped", "_shuffle_group", "shuffle_group_2")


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
    if splits := _splits(plan, kept, annotated):
        pieces = {key: (name, n) for name, step in splits.items() for key, n in step.pieces.items()}
        for key in pieces:
            steps.pop(key, None)
        for alias, target in list(origins.items()):
            if target in pieces:
                name, number = pieces[target]
                origins[alias], splits[name].pieces[alias] = name, number
        origins.update((key, name) for key, (name, _) in pieces.items())
        steps.update(splits)
        _fuse_plumbing(plan, kept, annotated)
    return plan


def end_of_aliases(nodes: Mapping[Any, GraphNode], key: Any) -> Any:
    for _ in range(len(nodes) + 1):
        if not isinstance(node := nodes.get(key), Alias):
            return key
        key = node.target
    raise RuntimeError(f"The graph has a cycle of aliases, through {key!r}.")


def _splits(plan: Plan, kept: Collection[Any], annotated: Collection[Any]) -> dict[Any, Step]:
    getters = (operator.getitem, getattr(sys.modules.get("dask.array.chunk"), "getitem", None))
    of_blocks: dict[Any, list[_Selection]] = {}
    of_others: dict[Any, list[_Selection]] = {}
    for key, step in plan.steps.items():
        node = step.nodes[0][1]
        if type(node) is not Task or not (node.func is getters[0] or node.func is getters[1]):
            continue
        if key not in annotated and (index := _index_in(node)) is not None:
            [read] = step.reads
            source, selection = plan.origins.get(read, read), (key, node.func, index)
            if type(key) is tuple and type(read) is tuple and key not in kept:
                of_blocks.setdefault(source, []).append(selection)
            elif type(key) is str and type(index) in _LABELS and node.func is operator.getitem:
                of_others.setdefault(source, []).append(selection)
    splits = {
        SplitOf(source): _split_of_outputs(plan, source, members)
        for source, members in of_others.items()
        if len(members) >= _MANY_OUTPUTS and source not in of_blocks
    }
    for source, members in of_blocks.items():
        if len(members) > 1 and _overlap_little([index for *_, index in members]):
            splits[SplitOf(source)] = _split_of_block(source, members)
    return splits


def _split_of_block(source: Any, members: list[_Selection]) -> Step:
    split, numbers = Step([], [source]), dict[str, int]()
    for key, getter, index in members:
        split.pieces[key] = numbers.setdefault(repr(index), len(numbers))
        if len(numbers) > len(split.selections):
            split.selections.append((getter, index))
    return split


def _split_of_outputs(plan: Plan, source: Any, members: list[_Selection]) -> Step:
    """For ``delayed``, whose value may do real work in its ``__getitem__``.

    So each item stays a task. It reads only its own piece if the value is a plain container.
    """
    whole = f"{members[0][0]}-whole"
    split = Step([], [source], {whole: 0}, [(whole_unless_plain, [each[2] for each in members])])
    for key, _, label in members:
        split.pieces[piece := f"{key}-piece"] = len(split.selections)
        split.selections.append((item_if_plain, label))
        node = Task(key, item_of, TaskRef(whole), TaskRef(piece), label)
        plan.steps[key] = Step([(key, node)], [whole, piece])
    return split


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


def _fuse_plumbing(plan: Plan, kept: Collection[Any], annotated: Collection[Any]) -> None:
    """A block that is put together only to be used or taken apart need not be stored."""
    readers: dict[Any, list[Any]] = {}
    for key, step in plan.steps.items():
        for each in plan.inputs_of(step):
            readers.setdefault(each, []).append(key)
    for later in list(plan.steps):
        second = plan.steps.get(later)
        while second and later not in annotated and len(inputs := plan.inputs_of(second)) == 1:
            [earlier] = inputs
            first = plan.steps.get(earlier)
            if not first or earlier in kept or len(readers[earlier]) > 1 or not _is_plumbing(first):
                break
            aliases = [(key, Alias(key, earlier)) for key in second.reads if key != earlier]
            second.nodes, second.reads = [*first.nodes, *aliases, *second.nodes], first.reads
            del plan.steps[earlier]


def _is_plumbing(step: Step) -> bool:
    function = getattr(step.nodes[-1][1], "func", None) if step.nodes else None
    is_dasks = str(getattr(function, "__module__", "")).startswith("dask.")
    return is_dasks and not step.pieces and getattr(function, "__name__", "") in _PLUMBING
