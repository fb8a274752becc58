"""What must hold of a settled scheduler state. Checking scans everything, so only tests do."""

from collections import Counter

from tidemill.model.resources import NOT_USED_UP, deadline_of, fits
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import (
    ACTIVE,
    ERRED,
    FORGOTTEN,
    MEMORY,
    PASSED_ON,
    PROCESSING,
    QUEUED,
    WAITING,
    Blob,
    Held,
    PassedOn,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.stages import NO_STAGE
from tidemill.scheduler.core.state import SchedulerState


def validate(state: SchedulerState) -> None:
    tasks = _all_tasks(state)
    anchored = Counter(each for anchors in state.graph.anchors.values() for each in anchors)
    assert all(task.state in ACTIVE for task in state.graph.anchors)
    for task in tasks:
        _validate_task(state, task, anchored[task])
    for worker in state.roster.workers.values():
        _validate_worker(state, worker)
    wants = Counter(client for task in tasks for client in task.wanted_by)
    assert all(client.wants == count for client, count in wants.items())
    _validate_queues(state, tasks)
    _validate_stages(state, tasks)
    _validate_packing(state)
    _validate_storage(state, tasks)


def _all_tasks(state: SchedulerState) -> set[Task]:
    """Those with a key, and ancestors whose key has been given to a newer task."""
    tasks = set(state.graph.tasks.values())
    stack = list(tasks)
    while stack:
        task = stack.pop()
        new = {*task.dependencies, *(task.dependents or ())} - tasks
        tasks |= new
        stack += new
    return tasks


def _validate_task(state: SchedulerState, task: Task, anchored: int) -> None:
    dependents = task.dependents or {}
    needed = bool(task.wanted_by or task.needed_by)
    assert task.state is not FORGOTTEN, task
    assert needed or dependents, f"{task} is garbage"
    assert task.needed_by == anchored + sum(each.state in ACTIVE for each in dependents), task
    assert all(task in each.dependencies for each in dependents), task
    assert all(task in (each.dependents or ()) for each in task.dependencies), task
    assert isinstance(task.value, (bytes, Blob, Held, PassedOn)) == (task.state is MEMORY), task
    assert isinstance(task.value, Failure) == (task.state is ERRED), task
    assert bool(task.run) == (task.state is PROCESSING), task
    if task.value is PASSED_ON:
        assert not task.wanted_by, task
        assert [each.state for each in dependents if each.state in ACTIVE] == [PROCESSING], task
    if task.function is None:
        assert task.state in (MEMORY, ERRED), task
    elif task.state is not ERRED:
        assert needed == (task.state in ACTIVE or task.state is MEMORY), task
    lacking = [each for each in task.dependencies if each.state is not MEMORY]
    if task.state is WAITING:
        assert task.missing == len(lacking) > 0, task
        assert all(each.state in ACTIVE for each in lacking), f"{task} would wait for ever"
    elif task.state is QUEUED:
        assert not lacking, task
    elif task.state is PROCESSING:
        assert task.slot is not None, task
        assert state.roster.workers.get(task.slot.worker.address) is task.slot.worker, task
        assert task.slot.worker.runs()[task.run] is task, task


def _validate_worker(state: SchedulerState, worker: WorkerState) -> None:
    roster, runs = state.roster, worker.runs()
    assert worker.live_runs == sum(task.run == run for run, task in runs.items()), worker
    assert worker.accepting == worker.may_accept, worker
    assert worker.retiring == (worker in state.retirements.of), worker
    idle = {slot for slot in worker.slots if worker.accepting and not (slot.runs or slot.is_lent)}
    assert idle == set(worker.idle), worker
    assert bool(idle) == (worker in roster.available) == (worker in worker.node.available), worker
    assert (len(idle) == worker.nthreads) == (worker in worker.node.vacant), worker
    claimed: dict[str, float] = {}
    holdings = state.placement.packing.holdings
    for run in runs.keys() & holdings.keys():
        for name, amount in holdings[run].needs:
            if name not in NOT_USED_UP:
                claimed[name] = amount + claimed.get(name, 0)
    assert fits(tuple(claimed.items()), worker.offer), f"{worker} is oversubscribed"
    for slot in worker.slots:
        assert not (slot.stalled and slot in state.placement.nearly_idle_slots), worker


def _validate_queues(state: SchedulerState, tasks: set[Task]) -> None:
    roster, packing, queued = state.roster, state.placement.packing, set[Task]()
    is_saving = any(queue.awaits for queue in state.placement.queues.values())
    for constraint, queue in state.placement.queues.items():
        assert queue.count == len(queue.tasks()) > 0, constraint
        workers = roster.fitting_workers(constraint, False)
        idle = next((w for w in workers if packing.layout(constraint.needs, w)), None)
        is_timed = state.lifetimes.of or deadline_of(queue.constraint.needs)
        assert not idle or is_timed or is_saving or state.holds, "A task waits beside an idle slot"
        assert queue.homes.keys() <= set(queue.tasks()), constraint
        queued.update(queue.tasks())
    assert queued == {task for task in tasks if task.state is QUEUED}
    filed = {node: n for n, nodes in roster.nodes_by_idle_slots.items() for node in nodes}
    assert filed == Counter(w.node for w in roster.workers.values() for _ in w.idle)
    assert roster.idle_slots == sum(len(worker.idle) for worker in roster.workers.values())
    assert roster.threads == sum(worker.nthreads for worker in roster.workers.values())
    assert all(slot.runs and slot.worker.accepting for slot in state.placement.nearly_idle_slots)


def _validate_packing(state: SchedulerState) -> None:
    holdings = state.placement.packing.holdings
    runs = {run: task for w in state.roster.workers.values() for run, task in w.runs().items()}
    granted = {run for run, task in runs.items() if task.options.constraint.needs}
    # A task's needs may have grown since a run of it was given up.
    assert granted >= holdings.keys() >= {run for run in granted if runs[run].run == run}
    borrowed = [slot for each in holdings.values() for slot in each.borrowed]
    assert len(borrowed) == len(set(borrowed))
    assert all(slot.is_lent and not slot.runs for slot in borrowed)
    lent = Counter(s.worker for each in holdings.values() if each.is_wanted for s in each.borrowed)
    assert all(worker.lent == lent[worker] for worker in state.roster.workers.values())
    for node in state.nodes.values():
        cores = [
            n for each in holdings.values() if node in each.shares for n in each.shares[node].cores
        ]
        assert sorted(cores) == sorted(node.cores), "Two tasks share a core"
        assert all(-1e-6 < load < 1 + 1e-6 for load in node.device_load.values())


def _validate_stages(state: SchedulerState, tasks: set[Task]) -> None:
    assert all((task.stage is not NO_STAGE) == (task.state in ACTIVE) for task in tasks)
    unfinished = Counter(task.stage for task in tasks if task.state in ACTIVE)
    assert unfinished == {stage: stage.unfinished for stage in state.stages.open.values()}
    runnable = Counter(t.stage for t in tasks if t.state in (QUEUED, PROCESSING) and not t.missing)
    assert runnable == {stage: stage.runnable for stage in state.stages.active}
    running = {task.run for task in tasks}
    for stage in unfinished:
        assert running >= stage.kind.started.keys() >= stage.started.keys()
        assert all(child.depth > stage.depth for child in stage.children)


def _validate_storage(state: SchedulerState, tasks: set[Task]) -> None:
    values = [task.value for task in tasks]
    blobs = {value for value in values if isinstance(value, Blob)}
    nodes = {*state.nodes.values(), state.replicas.spill}
    assert state.graph.inline_bytes == sum(len(each) for each in values if type(each) is bytes)
    assert blobs == set(state.replicas.blobs.values())
    assert all(blob.holders and nodes.issuperset(blob.holders) for blob in blobs)
    held = {value for value in values if isinstance(value, Held)}
    workers = state.roster.workers.values()
    assert (
        held == set(state.residents.held.values()) == {h for w in workers for h in w.held.values()}
    )
    assert all(task.state is MEMORY for task in state.residents.of)
    for node in nodes:
        assert node.bytes_in_memory == sum(blob.nbytes for blob in node.in_memory)
        assert all(node in blob.holders for blob in node.in_memory)
        assert set(node.blobs.values()) == {blob for blob in blobs if node in blob.holders}
        assert node.nbytes == sum(blob.nbytes for blob in node.blobs.values())
        assert node.staying == sum(not worker.retiring for worker in node.workers)
