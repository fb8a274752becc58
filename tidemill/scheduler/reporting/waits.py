"""Why a queued task has not started. No I/O and no clock."""

import enum

from tidemill.model.resources import DEADLINE, deadline_of
from tidemill.scheduler.core.entities import Task
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.core.supply import reason_to_wait


class Wait(enum.Enum):
    PLANNED = enum.auto()  # Its deadline's plan has it elsewhere, or later.
    NAMED_WORKER_MISSING = enum.auto()
    NO_WORKER_FITS = enum.auto()
    WALLTIME = enum.auto()
    SAVED_FOR_ANOTHER = enum.auto()
    PREPARING = enum.auto()
    PAUSED = enum.auto()
    LEAVING = enum.auto()
    RESOURCES_IN_USE = enum.auto()
    NAMED_WORKER_BUSY = enum.auto()
    ALL_BUSY = enum.auto()


def wait_of(state: SchedulerState, task: Task) -> Wait:
    constraint, roster = task.options.constraint, state.roster
    workers, is_named = roster.workers.values(), constraint.workers and not constraint.loose
    fitting = roster.fitting_workers(constraint, only_freed=False)
    free = [each for each in fitting if state.placement.packing.layout(constraint.needs, each)]
    if deadline_of(constraint.needs) in state.deadlines.of and (free or not workers):
        return Wait.PLANNED
    if roster.restricted_to(constraint) == []:
        return Wait.NAMED_WORKER_MISSING
    if reason_to_wait(constraint, roster):
        return Wait.NO_WORKER_FITS
    if free and state.lifetimes.of and not any(state.lifetimes.has_time(w, task) for w in free):
        return Wait.WALLTIME
    if free and any(queue.awaits for queue in state.placement.queues.values()):
        return Wait.SAVED_FOR_ANOTHER
    if all(worker.is_preparing for worker in workers):
        return Wait.PREPARING
    if all(worker.is_paused for worker in workers):
        return Wait.PAUSED
    if all(worker.retiring for worker in workers):
        return Wait.LEAVING
    if any(name not in (DEADLINE, "walltime") for name, _ in constraint.needs):
        return Wait.RESOURCES_IN_USE
    return Wait.NAMED_WORKER_BUSY if is_named else Wait.ALL_BUSY
