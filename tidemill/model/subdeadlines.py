"""Splitting a deadline over the tasks of a graph.

Tasks are numbered so that each comes after its parents (see `graph.topological_order`).
`durations[task]` is in seconds, and `parents[task]` holds numbers. Each split returns the time by
which each task should have finished: none is after the deadline or before a parent's.
"""

from collections import Counter
from collections.abc import Sequence

Parents = Sequence[Sequence[int]]


def earliest_finishes(durations: Sequence[float], parents: Parents) -> list[float]:
    """The longest path that ends with each task. The largest is the critical path."""
    finishes: list[float] = []
    for duration, before in zip(durations, parents, strict=True):
        finishes.append(duration + max([finishes[parent] for parent in before], default=0.0))
    return finishes


def upward_ranks(durations: Sequence[float], parents: Parents) -> list[float]:
    """The longest path that starts with each task."""
    ranks = [0.0] * len(durations)
    for task in reversed(range(len(durations))):
        rank = ranks[task] = ranks[task] + durations[task]
        for parent in parents[task]:
            if rank > ranks[parent]:
                ranks[parent] = rank
    return ranks


def depths(parents: Parents) -> list[int]:
    """Layers counted from the entries, which have 1."""
    return [int(depth) for depth in earliest_finishes([1.0] * len(parents), parents)]


def levels(parents: Parents) -> list[int]:
    """Layers counted from the exits, which have 1."""
    return [int(level) for level in upward_ranks([1.0] * len(parents), parents)]


def latest_finishes(durations: Sequence[float], parents: Parents, deadline: float) -> list[float]:
    """All slack to whoever takes it first: a task that ends later makes the graph late."""
    ranks = upward_ranks(durations, parents)
    return [deadline - (rank - duration) for rank, duration in zip(ranks, durations, strict=True)]


def split_in_proportion(
    durations: Sequence[float], parents: Parents, start: float, deadline: float
) -> list[float]:
    """Stretch, or squeeze, the earliest schedule until it ends at the deadline."""
    finishes = earliest_finishes(durations, parents)
    return _stretched(finishes, start, deadline)


def split_by_depth(
    durations: Sequence[float], parents: Parents, start: float, deadline: float
) -> list[float]:
    """An equal share of the slack for each layer. Without slack, split in proportion."""
    finishes = earliest_finishes(durations, parents)
    slack = deadline - start - max(finishes, default=0.0)
    if slack <= 0:
        return _stretched(finishes, start, deadline)
    layers = depths(parents)
    share = slack / max(layers, default=1)
    return [
        min(deadline, start + finish + share * layer)
        for finish, layer in zip(finishes, layers, strict=True)
    ]


def bottleneck_ranks(durations: Sequence[float], parents: Parents, beta: float) -> list[float]:
    """Upward ranks, where a layer earns `beta` seconds times its width over the next layer's."""
    layers = levels(parents)
    width = Counter(layers)
    padded = [
        duration + (beta * width[layer] / width[layer - 1] if layer > 1 else 0.0)
        for duration, layer in zip(durations, layers, strict=True)
    ]
    return upward_ranks(padded, parents)


def split_by_bottlenecks(
    durations: Sequence[float], parents: Parents, start: float, deadline: float, beta: float = 1.0
) -> list[float]:
    """Stretch the latest schedule, so that every exit gets the deadline itself."""
    ranks = bottleneck_ranks(durations, parents, beta)
    longest = max(ranks, default=0.0)
    finishes = [longest - rank + duration for rank, duration in zip(ranks, durations, strict=True)]
    return _stretched(finishes, start, deadline)


def _stretched(finishes: Sequence[float], start: float, deadline: float) -> list[float]:
    longest = max(finishes, default=0.0)
    if longest <= 0:
        return [deadline] * len(finishes)
    return [min(deadline, start + (deadline - start) * finish / longest) for finish in finishes]
