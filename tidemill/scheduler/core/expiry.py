"""Getting nodes out before their jobs end. No I/O and no clock."""

from tidemill.config.units import format_duration
from tidemill.model.resources import fits
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import Node, Task
from tidemill.scheduler.core.lifetimes import Lifetime, hand_over_seconds
from tidemill.scheduler.core.placement.turns import FIRST_TURN, Floor
from tidemill.scheduler.core.state import SchedulerState

_OVERRUNS_ALLOWED = 1


def expire_nodes(state: SchedulerState, now: float) -> None:
    """Call now and then, on a settled state, and settle again."""
    state.lifetimes.now = now
    for node, life in state.lifetimes.of.items():
        life.hand_over = hand_over_seconds(node)
    state.lifetimes.measure(state.nodes.values())
    for node, life in state.lifetimes.of.items():
        if now >= life.cut_off:
            cut_off(state, node)
        elif node.staying and (now >= life.last_task_ends or _is_in_the_way(state, node, life)):
            node.expired = True
            state.retire(list(node.workers), force=True)


def cut_off(state: SchedulerState, node: Node) -> None:
    """The job's time is up. What still runs there gets a whole job next time."""
    node.expired = True
    life = state.lifetimes.of[node]
    runs = [pair for worker in node.workers for pair in worker.runs().items()]
    stopping = {run for worker in node.workers for slot in worker.slots for run in slot.stops}
    runs = [(run, task) for run, task in runs if task.run == run and run not in stopping]
    overrunning = [(task, task.kind.started.get(run)) for run, task in runs]
    for task, started in overrunning:
        if started is not None and task.run:
            _note_overrun(state, task, life, had_whole_job=life.is_fresh(started))
    state.retire(list(node.workers), force=True, wait=False, grace=life.margin / 4)


def _note_overrun(state: SchedulerState, task: Task, life: Lifetime, had_whole_job: bool) -> None:
    constraint = task.options.constraint
    overruns = constraint.overruns + (had_whole_job or constraint.needs_whole_job)
    changed = constraint._replace(kind=task.kind, needs_whole_job=True, overruns=overruns)
    task.options = task.options._replace(constraint=changed)
    if overruns > _OVERRUNS_ALLOWED:
        message = (
            f"Task {task.key!r} has outlasted a whole job twice: it was still running after "
            f"{format_duration(life.cut_off - life.joined)}. Raise the walltime, or split the task."
        )
        state.graph.fail(task, Failure("RuntimeError", message))


def _is_in_the_way(state: SchedulerState, node: Node, life: Lifetime) -> bool:
    """Whether it is idle only for lack of time, so that its successor had better start."""
    if life.is_fresh(state.lifetimes.now) or any(worker.is_busy for worker in node.workers):
        return False

    def was_set_aside_here(floor: Floor) -> bool:
        constraint, among = floor
        workers = (worker for worker in node.available if among is None or worker in among)
        is_set_aside = constraint.kind is not None
        return is_set_aside and any(fits(constraint.needs, each.unclaimed) for each in workers)

    return state.placement.turns.first(FIRST_TURN, was_set_aside_here) is not None
