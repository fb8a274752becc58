"""Getting nodes out before their jobs end. No I/O and no clock."""

from tidemill.config.units import format_duration
from tidemill.model.resources import OUTLASTS, Needs, fits
from tidemill.protocol.connections.node import JobEnds
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.entities import Node, Slot, Task, WorkerState
from tidemill.scheduler.core.lifetimes import Lifetime, hand_over_seconds
from tidemill.scheduler.core.placement.turns import FIRST_TURN, Floor
from tidemill.scheduler.core.state import SchedulerState

_OVERRUNS_ALLOWED = 1
_GROWTH, _WORTHWHILE = 2.0, 1.1  # Of the walltime that a task has outlasted.
_ANNOUNCE_AGAIN_SECONDS = 0.5


def expire_nodes(state: SchedulerState, now: float) -> None:
    """Call now and then, on a settled state, and settle again."""
    state.lifetimes.now = now
    for node, life in state.lifetimes.of.items():
        life.hand_over = hand_over_seconds(node)
        if abs(life.kill_at - life.announced) > _ANNOUNCE_AGAIN_SECONDS:
            life.announced = life.kill_at
            state.tell_node(node, JobEnds(life.kill_at - now, life.kill_at - life.joined))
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
    for worker in node.workers:
        stopping = {run for slot in worker.slots for run in slot.stops}
        for run, task in worker.runs().items():
            if task.run == run and run not in stopping:
                _note_overrun(state, task, worker, life)
    state.retire(list(node.workers), force=True, wait=False, grace=life.kill_at - life.cut_off)


def notice_given(state: SchedulerState, slot: Slot, run: int) -> None:
    """The supervisor is stopping a command that needs longer notice than the cut-off gives."""
    task, life = slot.runs.get(run), state.lifetimes.of.get(slot.worker.node)
    if task is not None and run not in slot.stops:
        slot.stops[run] = (interruptions.EVICTED, 0.0)
        if task.run == run and life is not None:
            _note_overrun(state, task, slot.worker, life)


def _note_overrun(state: SchedulerState, task: Task, worker: WorkerState, life: Lifetime) -> None:
    """Its verdict waits until it is put back, since a command first gets to save its state."""
    constraint, started = task.options.constraint, task.kind.started.get(task.run)
    if started is None or constraint.notice is not None:
        return
    overruns = constraint.overruns + (life.is_fresh(started) or constraint.needs_whole_job)
    if overruns > constraint.overruns and (needs := _in_a_longer_job(state, task, worker)):
        state.graph.verdicts[task] = needs
        changed = constraint._replace(kind=task.kind, needs_whole_job=False, overruns=0)
    else:
        changed = constraint._replace(kind=task.kind, needs_whole_job=True, overruns=overruns)
    task.options = task.options._replace(constraint=changed)
    if changed.overruns > _OVERRUNS_ALLOWED:
        fix = "give it restartable=True if it can resume" if task.options.is_program else "split it"
        message = (
            f"Task {task.key!r} has outlasted a whole job twice: it was still running after "
            f"{format_duration(state.lifetimes.now - started)}. Raise the walltime, add a pool of "
            f"longer jobs, or {fix}."
        )
        state.graph.verdicts[task] = Failure("RuntimeError", message)


def _in_a_longer_job(state: SchedulerState, task: Task, worker: WorkerState) -> Needs:
    """The needs that take it to a pool of longer jobs, if there is one."""
    needs, had = task.options.constraint.needs, worker.offer["walltime"]
    if task.options.constraint.workers and not task.options.constraint.loose:
        return ()
    walltimes = (each["walltime"] for each in state.supply.healthy if fits(needs, each))
    more = min(_GROWTH * had, max(walltimes, default=0.0))
    return (
        tuple(sorted({**dict(needs), OUTLASTS: more}.items())) if more > _WORTHWHILE * had else ()
    )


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
