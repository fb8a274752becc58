"""A study's runs, as tasks on a cluster."""

from collections.abc import Iterator, Mapping, Sequence

from tidemill.client.client import Client
from tidemill.client.futures.completion import as_completed
from tidemill.config.text import printable
from tidemill.geo.bound import lower_bound
from tidemill.geo.graphs import Graph
from tidemill.geo.simulation import simulate
from tidemill.geo.study import grid
from tidemill.geo.study.design import Factory, Study
from tidemill.geo.study.records import Row
from tidemill.geo.system import System

_PURPOSE = grid.Purpose.EVALUATION


def run_study(
    client: Client, study: Study, work: Mapping[grid.Cell, Sequence[str]]
) -> Iterator[list[Row]]:
    """Yield each instance's rows as they come."""
    pools = {
        source: client.scatter([study.pools[source]], hash=False)[0]
        if study.pools
        else client.submit(grid.make_pool, source, _PURPOSE, study.seed, pure=False)
        for source in dict.fromkeys((cell.recipe, cell.tasks) for cell in work)
    }
    (factories,) = client.scatter([study.planners], hash=False)
    futures = [
        client.submit(
            run_instance,
            study.system,
            pools[cell.recipe, cell.tasks],
            cell,
            study.seed,
            factories,
            names,
            pure=False,
            priority=-number,  # In the grid's order, whose every fifth is balanced.
        )
        for number, (cell, names) in enumerate(work.items())
    ]
    for future in as_completed(futures):
        yield future.result()


def run_instance(
    system: System,
    pool: Sequence[Graph],
    cell: grid.Cell,
    seed: int,
    factories: Mapping[str, Factory],
    names: Sequence[str],
) -> list[Row]:
    submissions = grid.make_instance(system, pool, cell, _PURPOSE, seed)
    bound = lower_bound(system, submissions)
    tasks = sum(len(submission.graph) for submission in submissions)
    rows = []
    for name in names:
        try:
            planner = factories[name](system, grid.cell_seed(cell, _PURPOSE, seed, name))
            outcome = simulate(system, submissions, planner)
        except Exception as error:
            where = f"{cell.recipe}, N={cell.workflows}, n={cell.tasks}, rho={cell.rho}"
            raise RuntimeError(
                printable(f"The planner {name} failed on {where}: {type(error).__name__}: {error}")
            ) from error
        results = outcome.cost, outcome.violations, round(outcome.seconds, 6)
        by_policy = getattr(planner, "placed_by_policy", 0)
        rows.append(Row(*cell[:4], name, *results, cell.repeat, tasks, by_policy, bound))
    return rows
