"""Why a task is where it is, in plain sentences. No I/O and no clock."""

from collections.abc import Callable

from tidemill.config.units import format_duration
from tidemill.model.keys import Key
from tidemill.model.resources import Needs, deadline_of, describe_needs, fits
from tidemill.model.wording import counted
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import ACTIVE, MEMORY, PROCESSING, QUEUED, WAITING, Task
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.core.supply import reason_to_wait

_LONGEST_WALK = 100_000
_QUEUES_SHOWN = 5


def explain_task(
    state: SchedulerState, key: Key, now: float, explain_supply: Callable[[Needs | None], str]
) -> str:
    task = state.graph.tasks.get(key)
    if task is None:
        return no_such_task(key)
    lines = []
    if task.state is WAITING:
        inputs = counted(len(task.dependencies), "input")
        lines.append(f"Task {key!r} waits for {task.missing:,} of its {inputs}.")
        for _ in range(_LONGEST_WALK):
            if task.state is WAITING:
                task = next(each for each in task.dependencies if each.state in ACTIVE)
        lines.append(f"It is held up by {task.key!r}.")
    if task.state is QUEUED:
        lines += _why_queued(state, task)
        return "\n".join([" ".join(lines), explain_supply(task.options.constraint.needs)]).strip()
    text = " ".join([*lines, _where(state, task, now)])
    is_planned = task.state is PROCESSING and deadline_of(task.stage.needs)
    return f"{text}\n{explain_supply(task.stage.needs)}".strip() if is_planned else text


def no_such_task(key: Key) -> str:
    return f"The scheduler has no task {key!r}. It was cancelled, released or never submitted."


def explain_cluster(state: SchedulerState, explain_supply: Callable[[Needs | None], str]) -> str:
    workers, queued = state.roster.workers.values(), state.placement.queued
    running = sum(worker.live_runs for worker in workers)
    waiting = sum(stage.unfinished for stage in state.stages.open.values()) - queued - running
    lines = [
        f"Tasks: {running:,} running, {queued:,} queued, {waiting:,} waiting for inputs, "
        f"{state.runs.finished:,} finished.",
        f"Workers: {len(workers):,}, with {state.roster.idle_slots:,} of "
        f"{counted(state.roster.threads, 'slot')} free.",
    ]
    for queue in list(state.placement.queues.values())[:_QUEUES_SHOWN]:
        lines.append(" ".join(_why_queued(state, queue.line()[0])))
    return "\n".join([*lines, explain_supply(None)]).strip()


def _where(state: SchedulerState, task: Task, now: float) -> str:
    subject = f"Task {task.key!r}"
    if task.state is MEMORY:
        return f"{subject} has finished."
    if isinstance(task.value, Failure):
        return f"{subject} has failed: {task.value.message}"
    if task.state is not PROCESSING or task.slot is None:
        return f"{subject} is {task.state}."
    text = f"{subject} is running on the worker {task.slot.worker.name!r}"
    if (started := task.stage.started.get(task.run)) is not None:
        text += f", for {format_duration(now - started)} so far"
    if task.kind.is_unseen:
        return f"{text}."
    usual = format_duration(task.kind.expected(state.durations.unknown))
    return f"{text}. Tasks of its kind take about {usual}."


def _why_queued(state: SchedulerState, task: Task) -> list[str]:
    constraint, roster = task.options.constraint, state.roster
    others = state.placement.queues[constraint].count - 1
    beside = f", with {counted(others, 'other')}" if others else ""
    fitting = roster.fitting_workers(constraint, only_freed=False)
    free = [each for each in fitting if state.placement.packing.layout(constraint.needs, each)]
    if deadline_of(constraint.needs) in state.deadlines.of and (free or not roster.workers):
        reason = "it waits for the pool and the hour that its deadline's plan gives it"
    elif reason := reason_to_wait(constraint, roster):
        pass
    elif free and state.lifetimes.of and not any(state.lifetimes.has_time(w, task) for w in free):
        needed = state.durations.cautious(task.kind, state.lifetimes.now)
        needed = dict(constraint.needs).get("walltime", needed)
        wants = "a whole job" if constraint.needs_whole_job else format_duration(needed)
        reason = f"it needs {wants}, and the jobs of the free workers end sooner"
    elif free and (ahead := [queue for queue in state.placement.queues.values() if queue.awaits]):
        first, needs = ahead[0].line()[0], describe_needs(ahead[0].constraint.needs)
        reason = f"what is free is being saved for {first.key!r}, which needs {needs}"
    elif all(worker.is_preparing for worker in roster.workers.values()):
        reason = "the workers are setting up plugins or uploaded files"
    elif all(worker.is_paused for worker in roster.workers.values()):
        reason = "the workers are short of memory, and take no tasks until theirs have ended"
    elif constraint.needs:
        able = sum(fits(constraint.needs, worker.offer) for worker in roster.workers.values())
        reason = (
            f"it needs {describe_needs(constraint.needs)}, and too little of that is free on the "
            f"{counted(able, 'worker')} that can offer it"
        )
    elif constraint.workers:
        reason = f"it may only run on {', '.join(map(repr, constraint.workers))}, which is busy"
    else:
        reason = f"none of the cluster's {counted(roster.threads, 'slot')} is free"
    return [f"Task {task.key!r} is queued{beside}: {reason}."]
