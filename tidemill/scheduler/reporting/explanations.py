"""Why a task is where it is, in plain sentences: the answer, then the numbers. No I/O, no clock."""

from collections import Counter

from tidemill.model.keys import Key
from tidemill.model.resources import ALONE, deadline_of, describe_needs, fits
from tidemill.model.wording import about, are, counted, roughly
from tidemill.protocol.messages import PRIVATE, Failure
from tidemill.scheduler.core.entities import ACTIVE, MEMORY, PROCESSING, QUEUED, WAITING, Blob, Task
from tidemill.scheduler.core.recipes import failed_input
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.core.supply import reason_to_wait
from tidemill.scheduler.port import Provider
from tidemill.scheduler.reporting.waits import Wait, wait_of

_LONGEST_WALK = 100_000
_QUEUES_SHOWN = 5


def explain_task(state: SchedulerState, key: Key, now: float, provider: Provider | None) -> str:
    task = state.graph.tasks.get(key)
    if task is None:
        return no_such_task(key)
    lines = []
    if task.state is WAITING:
        answer, blocker = _describe_inputs(task)
        lines, task = [answer, *_describe_earlier_runs(task)], blocker
    is_queued = task.state is QUEUED
    lines += _describe_queued(state, task, provider) if is_queued else _where(state, task, now)
    text, needs = " ".join([*lines, *_describe_earlier_runs(task)]), task.options.constraint.needs
    if provider and (is_queued or (task.state is PROCESSING and deadline_of(needs))):
        return f"{text}\n{provider.explain(needs)}"
    return text


def no_such_task(key: Key) -> str:
    return f"There is no task {key!r}: it was cancelled, released or never submitted."


def explain_cluster(state: SchedulerState, provider: Provider | None) -> str:
    """What the tasks are doing, why the cluster has its size, and then the counts."""
    workers = state.roster.workers.values()
    running = sum(len(worker.tasks_at_work()) for worker in workers)
    # Quick tasks are sent to a worker ahead of their turn, and wait there.
    waiting = state.placement.queued + sum(worker.live_runs for worker in workers) - running
    blocked = state.stages.unfinished - waiting - running
    lines = _describe_activity(state, running, waiting, blocked, provider)
    if provider:
        lines.append(provider.explain(None))
    tasks = (
        f"{running:,} running, {waiting:,} waiting for a worker, {blocked:,} waiting for inputs, "
        f"{state.runs.finished:,} finished"
    )
    if failed := sum(kind.failed for kind in state.durations.kinds):
        tasks += f", {failed:,} failed"
    if state.graph.cancelled:
        tasks += f", {state.graph.cancelled:,} cancelled"
    busy = sum(bool(slot.runs) or slot.is_lent for worker in workers for slot in worker.slots)
    threads = f", with {busy:,} of {counted(state.roster.threads, 'thread')} busy"
    connected = f"{len(workers):,}{threads}" if workers else "none"
    return "\n".join([*lines, "", f"Tasks:   {tasks}", f"Workers: {connected}"])


def _describe_activity(
    state: SchedulerState, running: int, waiting: int, blocked: int, provider: Provider | None
) -> list[str]:
    at_work = f"{are(running, 'task')} running"
    if not waiting:
        if not running:
            return ["Nothing is running."]
        if blocked:
            return [f"{at_work}, and {are(blocked, 'other task')} waiting for inputs."]
        return [f"{at_work}, and none is waiting."]
    queues = sorted(state.placement.queues.values(), key=lambda queue: -queue.count)
    counts = Counter[str]()
    for queue in queues[:_QUEUES_SHOWN]:
        first = queue.line()[0]
        it = f"task {first.key!r}" if queue.count == 1 else "each"
        counts[_why_queued(state, first, provider, it)] += queue.count
    answer = f"{are(waiting, 'task')} waiting"
    if running:
        answer = f"{at_work}, and {waiting:,} {'is' if waiting == 1 else 'are'} waiting"
    if not counts:
        return [f"{answer} in line on the workers."]
    if len(counts) == 1 and len(queues) <= _QUEUES_SHOWN:
        return [f"{answer} because {next(iter(counts))}."]
    causes = [f"{are(count, 'task')} waiting because {cause}." for cause, count in counts.items()]
    return [f"{answer}.", *causes]


def _describe_inputs(task: Task) -> tuple[str, Task]:
    """What it waits for, and the task at the end of that line."""
    nearest = blocker = _unfinished_input(task)
    for _ in range(_LONGEST_WALK):
        if blocker.state is not WAITING:
            break
        blocker = _unfinished_input(blocker)
    inputs = f"its input {nearest.key!r}"
    if task.missing > 1:
        every = len(task.dependencies)
        some = f"{task.missing:,} of its {every:,}" if task.missing < every else f"its {every:,}"
        inputs = f"{some} inputs, such as {nearest.key!r}"
    further = f", which in turn waits for {blocker.key!r}" if blocker is not nearest else ""
    return f"Task {task.key!r} is waiting for {inputs}{further}.", blocker


def _unfinished_input(task: Task) -> Task:
    return next(each for each in task.dependencies if each.state in ACTIVE)


def _where(state: SchedulerState, task: Task, now: float) -> list[str]:
    subject = f"Task {task.key!r}"
    if task.state is MEMORY:
        return [f"{subject} has finished."]
    if isinstance(task.value, Failure):
        cause, origin = failed_input(task), task.value.origin
        why = f", because its input {cause.key!r} did" if cause else ""
        if origin != (cause or task).key:
            why += f". The first to fail was {origin!r}"
        message = task.value.message
        if message.startswith(f"{subject} "):  # Tidemill's own failures name the task already.
            message = "it" + message.removeprefix(subject)
        return [f"{subject} has failed{why}: {message}"]
    if task.state is WAITING:
        return []
    if task.state is not PROCESSING or task.slot is None:
        return [f"{subject} has no result stored, because nothing needs it at present."]
    worker = task.slot.worker
    if task not in worker.tasks_at_work():
        return [f"{subject} is in line on worker {worker.name!r}, behind other tasks."]
    lines = [f"{subject} is running on worker {worker.name!r}."]
    if (seconds := now - task.stage.started.get(task.run, now)) >= 1:
        lines.append(f"It started {roughly(seconds)} ago.")
    if task.run in worker.seceded:
        lines.append("It has given up its thread while it waits for other tasks.")
    if not task.kind.is_unseen:
        lines.append(f"Tasks like it take {about(task.kind.expected(state.durations.unknown))}.")
    return lines


def _describe_earlier_runs(task: Task) -> list[str]:
    if task.state not in ACTIVE:
        return []
    lines = []
    if task.losses:
        runs = "An earlier run was" if task.losses == 1 else f"{task.losses} earlier runs were"
        lines.append(f"{runs} lost, because a worker died or an input went missing.")
    if task.retried:
        lines.append(
            f"It raised an error, and this is retry {task.retried} of {task.options.retries}."
        )
    return lines


def _describe_queued(state: SchedulerState, task: Task, provider: Provider | None) -> list[str]:
    lines = [f"Task {task.key!r} is queued, because {_why_queued(state, task, provider)}."]
    others = state.placement.queues[task.options.constraint].count - 1
    if others and provider is None:  # A cluster counts them itself.
        lines.append(f"{are(others, 'other task')} queued with it.")
    return lines


def _why_queued(
    state: SchedulerState, task: Task, provider: Provider | None, it: str = "it"
) -> str:
    """To follow "because". ``it`` is what to call the task."""
    constraint, roster = task.options.constraint, state.roster
    names = " or ".join(map(repr, constraint.workers))
    match wait_of(state, task):
        case Wait.PLANNED:
            return f"{it} is planned for another pool or a later hour, within its deadline"
        case Wait.NAMED_WORKER_MISSING:
            return f"{it} may only run on {names}, and no such worker is connected"
        case Wait.NO_WORKER_FITS:
            lack = provider.explain_lack(constraint.needs) if provider else ""
            if not roster.workers:
                return lack or "no worker is connected"
            if lack:
                return f"{it} needs {describe_needs(constraint.needs)}, and {lack}"
            return it + reason_to_wait(constraint, roster).removeprefix("it")
        case Wait.WALLTIME:
            needed = state.durations.cautious(task.kind, state.lifetimes.now)
            needed = dict(constraint.needs).get("walltime", needed)
            wants = "a job's whole walltime" if constraint.needs_whole_job else about(needed)
            return f"{it} needs {wants}, and the jobs of the free workers end sooner"
        case Wait.SAVED_FOR_ANOTHER:
            ahead = next(queue for queue in state.placement.queues.values() if queue.awaits)
            first, needs = ahead.line()[0], describe_needs(ahead.constraint.needs)
            return f"what is free is being saved for {first.key!r}, which needs {needs}"
        case Wait.PREPARING:
            return "the workers are setting up plugins or uploaded files"
        case Wait.PAUSED:
            return "the workers are short of memory, and take no tasks until theirs have ended"
        case Wait.LEAVING:
            return "the workers are leaving, and take no new tasks"
        case Wait.RESOURCES_IN_USE if ALONE in dict(constraint.needs):
            return f"{it} must run alone after a worker's death, and no worker is idle"
        case Wait.RESOURCES_IN_USE:
            able = sum(fits(constraint.needs, worker.offer) for worker in roster.workers.values())
            return (
                f"{it} needs {describe_needs(constraint.needs)}, which other tasks are using "
                f"on the {counted(able, 'worker')} that could run it"
            )
        case Wait.NAMED_WORKER_BUSY:
            return f"{it} may only run on {names}, which is busy"
        case Wait.ALL_BUSY:
            count = len(roster.workers)
            every = {1: "the only worker is", 2: "both workers are"}
            return f"{every.get(count, f'all {count:,} workers are')} busy"


def explain_reloading(blob: Blob | None) -> str:
    setting = "set worker.share-inputs to true before you start the cluster"
    if blob is not None and blob.task.options.sharing == PRIVATE:
        what, fix = "argument", "pass a future from client.scatter([value], shared=True) instead"
    elif blob is not None:
        what, fix = f"input, {blob.task.key!r},", f"scatter it with shared=True, or {setting}"
    else:
        what, fix = "input or function", setting
    return (
        f"Workers spend much of their time unpickling the same {what} again for each task, since "
        f"each task gets its own copy. If your tasks do not change it, {fix}."
    )
