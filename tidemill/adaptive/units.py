"""Sorting a cluster's workers into the units that can leave together. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Set

from tidemill.adaptive.policy import Unit
from tidemill.scheduler.entities import WorkerState
from tidemill.scheduler.state import SchedulerState


def group_into_units(
    jobs: Iterable[tuple[Hashable, ...]],
    observed: Set[Hashable],
    state: SchedulerState | None,
    worker_key: Callable[[WorkerState], Hashable] | None,
) -> list[Unit]:
    """``jobs`` holds the names of each job's workers. A key joins whole jobs into one unit."""
    live = state.roster.by_name if state else {}
    groups: dict[Hashable, list[Hashable]] = {}
    for names in jobs:
        first = next((live[name] for name in names if name in live), None) if worker_key else None
        key = (True, worker_key(first)) if worker_key and first else (False, names)
        groups.setdefault(key, []).extend(names)
    units = []
    for members in groups.values():
        busy, runs_started, pinned = False, 0, False
        for name in members:
            if state and (worker := live.get(name)):
                busy |= worker.live_runs > 0
                runs_started += worker.runs_started
                pinned |= bool(worker.node.nbytes) and not state.retirements.can_hand_over(worker)
        arrived = not observed.isdisjoint(members)
        units.append(Unit(tuple(members), arrived, busy, runs_started, pinned))
    return units
