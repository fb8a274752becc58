"""The steps by which an array gets new chunks. No I/O.

dask's own plan saves tasks by going through blocks of 128 MiB, which small workers cannot hold and
many cannot share. Pieces are cheap here, so this one keeps blocks about the size that they have.
"""

import itertools
import math
import operator
from typing import TypeAlias

Chunks: TypeAlias = tuple[tuple[int, ...], ...]

_BYTES_AS_DEAR_AS_A_PIECE = 200_000
_MOST_STAGES = 4
# On the way, small blocks may grow to this size, as long as there are many.
_HANDY_BYTES, _MANY_BLOCKS = 16 * 2**20, 32


def plan_rechunk(old: Chunks, new: Chunks, itemsize: int) -> list[Chunks]:
    """The chunks after each stage, which end with the new ones."""
    sizes = [sum(axis) for axis in (*old, *new)]
    if not all(size > 0 for size in sizes):  # Also if one is unknown.
        return [new]
    nbytes = itemsize * math.prod(sizes[: len(old)])

    def cost(plan: list[Chunks]) -> int:
        pieces = sum(itertools.starmap(_pieces, itertools.pairwise([old, *plan])))
        return len(plan) * nbytes + pieces * _BYTES_AS_DEAR_AS_A_PIECE

    plans = (
        [*(_between(old, new, done / stages, nbytes) for done in range(1, stages)), new]
        for stages in range(1, _MOST_STAGES + 1)
    )
    return min(plans, key=cost)


def _between(old: Chunks, new: Chunks, progress: float, nbytes: int) -> Chunks:
    counts = [len(a) ** (1 - progress) * len(b) ** progress for a, b in zip(old, new, strict=True)]
    growth = max(1.0, math.prod(counts) / max(_MANY_BLOCKS, nbytes / _HANDY_BYTES))
    changing = sum(map(operator.ne, old, new))
    axes = []
    for before, after, even in zip(old, new, counts, strict=True):
        count = len(before) if before == after else max(1, round(even / growth ** (1 / changing)))
        finer = max(before, after, key=len)
        edges = [len(finer) * n // count for n in range(count + 1)]
        axes.append(tuple(sum(finer[a:b]) for a, b in itertools.pairwise(edges)))
    return tuple(axes)


def _pieces(old: Chunks, new: Chunks) -> int:
    return math.prod(
        len({*itertools.accumulate(before), *itertools.accumulate(after)})
        for before, after in zip(old, new, strict=True)
    )
