"""Sorting a cluster's workers into the units that can leave together. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Set

from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.model.resources import Needs
from tidemill.scheduler.core.entities import WorkerState
from tidemill.scheduler.core.state import SchedulerState


def group_into_units(
    jobs: Iterable[tuple[Hashable, ...]],
    observed: Set[Hashable],
    state: SchedulerState | None,
    worker_key: Callable[[WorkerState], Hashable] | None = None,
    is_own: Callable[[Needs], bool] | None = None,
) -> list[Unit]:
    """``jobs`` holds the names of each job's workers. A key joins whole jobs into one unit.

    Tasks that fail ``is_own`` are another pool's, and no reason for a job to stay.
    """
    live = state.roster.by_name if state else {}
    if worker_key is not None:
        groups: dict[Hashable, tuple[Hashable, ...]] = {}
        for names in jobs:
            first = next((live[name] for name in names if name in live), None)
            key = (True, worker_key(first)) if first else (False, names)
            groups[key] = groups.get(key, ()) + names
        jobs = groups.values()
    units = []
    for members in jobs:
        busy, runs_started, pinned = False, 0, False
        for name in members:
            if state and (worker := live.get(name)):
                if is_own is None:
                    busy |= worker.is_busy
                    runs_started += worker.runs_started
                else:
                    busy |= worker.lent > 0 or _runs_any(worker, is_own)
                if worker.node.nbytes and not state.retirements.can_hand_over(worker):
                    pinned = True
        arrived = not observed.isdisjoint(members)
        units.append(Unit(members, arrived, busy, runs_started, pinned))
    return units


def _runs_any(worker: WorkerState, is_own: Callable[[Needs], bool]) -> bool:
    runs = worker.runs().items() if worker.live_runs else ()
    return any(task.run == run and is_own(task.stage.needs) for run, task in runs)
