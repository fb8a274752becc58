"""The instances of the experiment, and the seeds that they come from."""

import itertools
import zlib
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidemill.config.text import printable, quote
from tidemill.geo.graphs import Graph, read_graph
from tidemill.geo.recipes import RECIPES, generate_graph
from tidemill.geo.submissions import Submission, draw_submissions
from tidemill.geo.system import System

COUNTS = (40, 60, 80, 100, 120)
SIZES = (100, 150, 200)
RHOS = (0.2, 0.4, 0.6, 0.8, 1.0)
POOL = 40  # Graphs for each recipe and size, from which an instance draws its workflows.


class Purpose(IntEnum):
    """Part of every seed, so that no --seed can bring back what was trained or tuned on."""

    EVALUATION = 1
    TRAINING = 2  # Tuning too.


class Cell(NamedTuple):
    recipe: str
    workflows: int  # N.
    tasks: int  # n.
    rho: float
    repeat: int = 0


Source = tuple[str, int]  # A recipe and a size.
SOURCES = tuple(itertools.product(RECIPES, SIZES))


def full_grid(sources: Sequence[Source], repeats: int, fifths: int = 5) -> list[Cell]:
    """Each fifth is a Latin square: every N and every rho, once for each recipe and size."""
    return [
        Cell(recipe, count, size, RHOS[(row + number + fifth + 2 * repeat) % len(RHOS)], repeat)
        for repeat, fifth in itertools.product(range(repeats), range(fifths))
        for number, (recipe, size) in enumerate(sources)
        for row, count in enumerate(COUNTS)
    ]


def quick_grid(sources: Sequence[Source], repeats: int) -> list[Cell]:
    smallest = dict(sorted(sources, reverse=True))
    return [
        Cell(recipe, COUNTS[0], size, rho, repeat)
        for repeat in range(repeats)
        for recipe, size in sources
        if size == smallest[recipe]
        for rho in (RHOS[0], RHOS[-1])
    ]


def make_pool(source: Source, purpose: Purpose, seed: int) -> list[Graph]:
    recipe, size = source
    return [
        generate_graph(recipe, size, [purpose, _number(recipe), size, number, seed])
        for number in range(POOL)
    ]


def pools_of_files(paths: Sequence[str]) -> dict[Source, list[Graph]]:
    """Each file stands in for a recipe, under its name."""
    pools: dict[Source, list[Graph]] = {}
    for path in paths:
        # A spreadsheet would take a name that starts with one of these for a formula.
        name = printable(Path(path).stem).lstrip("=+-@ ") or "workflow"
        if any(name == other for other, _ in pools):
            raise ValueError(f"Two workflow files are named {quote(name)}. Rename one.")
        graph = read_graph(path)
        pools[name, len(graph)] = [graph]
    return pools


def cell_seed(cell: Cell, purpose: Purpose, seed: int, stream: str) -> list[int]:
    coordinates = cell.workflows, cell.tasks, round(1000 * cell.rho), cell.repeat
    return [purpose, _number(stream), _number(cell.recipe), *coordinates, seed]


def make_instance(
    system: System, pool: Sequence[Graph], cell: Cell, purpose: Purpose, seed: int
) -> list[Submission]:
    random = np.random.default_rng(cell_seed(cell, purpose, seed, "graphs"))
    graphs = [pool[number] for number in random.integers(len(pool), size=cell.workflows)]
    # Any day of a long table of prices, or a month's file would be judged by its first day.
    days = max(1, *(len(centre.prices.hourly) // 24 for centre in system.centres))
    arrivals = cell_seed(cell, purpose, seed, "arrivals")
    return draw_submissions(system, graphs, cell.rho, arrivals, int(random.integers(days)))


def _number(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))
