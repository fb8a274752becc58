"""Which ready task goes to which slot, and how many at a time. No I/O."""

import itertools
import math
from collections import OrderedDict
from typing import Any

from tidemill.model.resources import ALONE, fits, ranks_of
from tidemill.protocol.connections.slot import RUN_TASKS, ForgetFunction, GrantRun, LearnFunction
from tidemill.protocol.messages import INLINE_LIMIT
from tidemill.scheduler.core.deadlines import Deadlines
from tidemill.scheduler.core.entities import (
    ANYWHERE,
    PROCESSING,
    QUEUED,
    WAITING,
    Blob,
    Constraint,
    Instruction,
    Node,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.lifetimes import Lifetimes
from tidemill.scheduler.core.placement.packing import Packing
from tidemill.scheduler.core.placement.queues import ReadyQueue
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.placement.turns import FIRST_TURN, Floor, Turns, after
from tidemill.scheduler.core.stages import Stages

# Each 0.1 of saturation above 1 lets a slot be sent this much work in one batch.
_BATCH_SECONDS_PER_SATURATION = 0.04
_LONGEST_BATCH_SECONDS = 0.01
_OVERHEAD_SECONDS = 10e-6
# A message costs as much as several tiny tasks, so they are not spread thinly over many slots.
_LEAST_BATCH_SECONDS = 0.002
_ALWAYS_SPREAD_OVER = 4
_BATCH_BYTES = 2**20
_FUNCTIONS_PER_SLOT = 128
_MOST_SET_ASIDE_AT_ONCE = 1000
_MOST_QUEUES = 64
# In one dispatch: how many queues have room saved, and how many are tried in vain one by one.
_MOST_SAVED_FOR = 16
_MISSES_BEFORE_SIFTING = 4


class Placement:
    def __init__(
        self, roster: Roster, stages: Stages, lifetimes: Lifetimes, outbox: list[Instruction]
    ) -> None:
        self._lifetimes = lifetimes
        self._roster = roster
        self._stages = stages
        self._outbox = outbox
        self.packing = Packing(roster)
        self.deadlines = Deadlines()
        self.abandoned: list[tuple[Slot, int]] | None = None  # If a list: runs that were withdrawn.
        self._dispatches = 0
        self._saved_before: dict[WorkerState, None] = {}
        self.queues: dict[Constraint, ReadyQueue] = {}  # Only those that hold tasks.
        self.turns = Turns(roster)
        self._queue_numbers = itertools.count()
        self._saved_for = 0
        self.nearly_idle_slots: OrderedDict[Slot, None] = (
            OrderedDict()
        )  # Busy, but soon out of work.
        self.new_constraints: list[Constraint] = []
        self.retiring_changed: dict[
            WorkerState, None
        ] = {}  # Retiring workers that finished something.
        self.enqueued = 0
        self.inline_limit = INLINE_LIMIT
        self._batch_seconds = 0.0
        self._last_run = 0
        self._set_aside_now = 0

    def set_saturation(self, saturation: float) -> None:
        ahead = max(0.0, saturation - 1) * _BATCH_SECONDS_PER_SATURATION
        self._batch_seconds = min(ahead, _LONGEST_BATCH_SECONDS)

    @property
    def queued(self) -> int:
        return sum(queue.count for queue in list(self.queues.values()))

    def enqueue(self, task: Task, *, front: bool = False) -> None:
        constraint = task.options.constraint
        queue = self.queues.get(constraint)
        if queue is None:
            queue = self.queues[constraint] = ReadyQueue(constraint, next(self._queue_numbers))
            queue.served = self._dispatches
            self.new_constraints.append(constraint)
        task.state = QUEUED
        queue.push(task, front=front)
        self.turns.moved[queue] = None
        self._stages.count(task.stage, +1)
        self.enqueued += 1

    def input_arrived(self, dependent: Task) -> None:
        """A task that was sent ahead of its last input only now counts as runnable."""
        dependent.missing = 0
        self._stages.count(dependent.stage, +1)

    def withdraw(self, task: Task) -> None:
        """Make a queued or processing task wait. A run that has begun goes on, unwanted."""
        was_queued = task.state is QUEUED
        task.state = WAITING
        if not task.missing:
            self._stages.count(task.stage, -1)
        if was_queued:
            queue = self.queues[task.options.constraint]
            queue.discard(task)
            self._tidy(queue)
            return
        if task.stage.started:
            task.stage.started.pop(task.run, None)
            task.kind.started.pop(task.run, None)
        assert task.slot is not None
        if task.options.constraint.needs:
            self._unlend(task.run)
        if self.abandoned is not None:
            self.abandoned.append((task.slot, task.run))
        task.run = 0
        worker = task.slot.worker
        worker.live_runs -= 1
        if worker.retiring:
            self.retiring_changed[worker] = None

    def end_run(self, slot: Slot, run: int) -> Task | None:
        """Strike a run off its worker, unless that is done: a run may be reported twice."""
        task = slot.runs.pop(run, None) or slot.worker.seceded.pop(run, None)
        if task is not None and task.options.constraint.needs:
            self.give_back(run)
        if slot.stops:
            slot.stops.pop(run, None)
        return task

    def give_back(self, run: int) -> None:
        """Free whatever a run has held besides its own slot."""
        if run in self.packing.holdings:
            self._unlend(run)
            for slot in self.packing.give_back(run):
                self.refresh(slot)

    def give_back_cores(self, run: int) -> None:
        if run in self.packing.holdings:
            self._unlend(run)
            for slot in self.packing.give_back_cores(run):
                self.refresh(slot)

    def _unlend(self, run: int) -> None:
        self.retiring_changed.update(
            (each, None) for each in self.packing.abandon(run) if each.retiring
        )

    def refresh(self, slot: Slot) -> None:
        """File a slot by how much it has left to do."""
        accepting = slot.worker.accepting
        if not slot.runs:
            slot.stalled = False
            self.nearly_idle_slots.pop(slot, None)
            if accepting and not slot.is_lent:
                self._roster.mark_idle(slot)
        elif accepting and not slot.stalled and len(slot.runs) * slot.pace <= self._batch_seconds:
            self.nearly_idle_slots[slot] = None
        else:
            self.nearly_idle_slots.pop(slot, None)

    def set_accepting(self, worker: WorkerState, accepting: bool) -> None:
        worker.accepting, worker.node.totals = accepting, None
        while worker.idle:
            self._roster.take_slot(worker)
        for slot in worker.slots:
            self.refresh(slot)
        self.look_afresh()  # Tasks that preferred this worker may now go anywhere.

    def look_afresh(self) -> None:
        """Try blocked queues on every available worker again."""
        self._roster.version += 1

    def dispatch(self) -> None:
        """Hand out ready tasks until no slot can use another."""
        roster = self._roster
        if self._saved_before:
            roster.freed.update(self._saved_before)
            self._saved_before.clear()
        if len(self.queues) == 1:
            (queue,) = self.queues.values()
            while queue.count and self._place_next(queue):
                pass
        elif self.queues and (roster.available or self.nearly_idle_slots):
            self._take_turns()
        roster.freed.clear()
        self._set_aside_now = 0

    def _take_turns(self) -> None:
        roster, turns, saved = self._roster, self.turns, self.packing.saved
        self._dispatches += 1
        since, served, misses = FIRST_TURN, [], 0
        while roster.available or self.nearly_idle_slots:
            sieve = self._is_worth_a_turn if misses >= _MISSES_BEFORE_SIFTING else None
            if (found := turns.first(since, sieve)) is None:
                break
            since, queue = found
            if self._place_next(queue):
                served.append(queue)
                continue
            since, misses = after(since), misses + 1
            if self._may_save_for(queue.constraint) and turns.first(since):
                queue.awaits = self.packing.save_for(queue.constraint, queue.awaits)
                self._saved_for += queue.awaits is not None
        for queue in served:
            if queue.count:
                queue.served, turns.moved[queue] = self._dispatches, None
        for node in saved:  # What was saved may be free for all next time.
            self._saved_before.update(node.available)
        saved.clear()
        self._saved_for = 0

    def _may_save_for(self, constraint: Constraint) -> bool:
        is_set_aside = constraint.kind is not None
        return bool(constraint.needs) and not is_set_aside and self._saved_for < _MOST_SAVED_FOR

    def _is_worth_a_turn(self, floor: Floor) -> bool:
        """Whether a task that needs this could start, be set aside, or have room saved for it."""
        roster, packing, (constraint, among) = self._roster, self.packing, floor
        needs, kind = constraint.needs, constraint.kind
        if not needs and among is None and kind is None:
            return True
        for worker in roster.available if among is None else roster.available.keys() & among:
            if (
                not packing.is_barred(worker.node, needs)
                and fits(needs, worker.unclaimed)
                and (kind is None or self._lifetimes.has_time_for(worker, constraint, kind))
                and (not needs or packing.layout(needs, worker))
            ):
                return True
        workers = roster.workers.values() if among is None else among
        return self._may_save_for(constraint) and any(packing.could_lead(w, needs) for w in workers)

    def _place_next(self, queue: ReadyQueue) -> bool:
        roster = self._roster
        task = queue.line()[0]
        if queue.constraint != ANYWHERE or self.packing.saved:
            if not self._place_constrained(queue, task):
                return False
        elif roster.available:
            share = _share(queue.count, task, roster.idle_slots + len(self.nearly_idle_slots))
            worker = roster.nearest_worker(task) if task.dependencies else roster.any_worker()
            if self._lifetimes.of and not self._lifetimes.has_time(worker, task):
                return self._place_constrained(queue, task) and self._tidy(queue)
            self._send(roster.take_slot(worker), queue, share, alone=not self._is_light(task))
        elif self.nearly_idle_slots and self._is_light(task):
            share = _share(queue.count, task, len(self.nearly_idle_slots))
            self._send(self.nearly_idle_slots.popitem(last=False)[0], queue, share, alone=False)
        else:
            return False
        return self._tidy(queue)

    def _tidy(self, queue: ReadyQueue) -> bool:
        if queue.count:
            self.turns.moved[queue] = None
        else:
            self.queues.pop(queue.constraint, None)
            self.turns.remove(queue)
        return True

    def _place_constrained(self, queue: ReadyQueue, task: Task) -> bool:
        """Find a worker that has the resources and the time. False if nothing has changed."""
        roster, packing, needs = self._roster, self.packing, queue.constraint.needs
        only_freed = (
            queue.blocked_at == roster.version
            and not self._lifetimes.of
            and not ranks_of(needs)
            and ALONE not in dict(needs)
        )
        lacked_time, too_full = False, set[Node]()
        for worker in roster.fitting_workers(queue.constraint, only_freed):
            if worker.node in too_full or packing.is_barred(worker.node, needs):
                continue
            layout = packing.layout(needs, worker) if needs else []
            if layout is None:
                too_full.update([] if worker.devices or ALONE in dict(needs) else [worker.node])
            elif not self._lifetimes.has_time(worker, task):
                lacked_time = True
            elif needs and not self.deadlines.admit(worker, task):
                lacked_time |= len(self.queues) < _MOST_QUEUES  # Tasks of other kinds may pass.
            elif needs:
                holding = packing.take(self._last_run + 1, needs, worker, layout)
                self._outbox.append(
                    (holding.lead, GrantRun(self._last_run + 1, packing.grant(holding)))
                )
                self._send(holding.lead, queue, 1, alone=True)
                queue.awaits = None
                return True
            else:
                self._send(roster.take_slot(worker), queue, 1, alone=True)
                return True
        queue.blocked_at = roster.version
        return lacked_time and self._set_aside(task)

    def _set_aside(self, task: Task) -> bool:
        """Move a task out of the way of shorter ones. False if that is done, or enough for now."""
        constraint = task.options.constraint
        if constraint.kind is not None or self._set_aside_now >= _MOST_SET_ASIDE_AT_ONCE:
            return False
        self._set_aside_now += 1
        self.withdraw(task)
        task.options = task.options._replace(constraint=constraint._replace(kind=task.kind))
        self.enqueue(task)
        return True

    def _is_light(self, task: Task) -> bool:
        """Whether it is so quick that it may queue behind others in a slot, and they behind it."""
        if task.kind.pace + _OVERHEAD_SECONDS > self._batch_seconds:
            return False
        return all(type(dependency.value) is bytes for dependency in task.dependencies)

    def _send(self, slot: Slot, queue: ReadyQueue, most: int, *, alone: bool) -> None:
        """Give a slot the next task, and unless that goes alone, light ones that follow it."""
        line, stale, runs, batch = queue.line(), queue.stale, slot.runs, []
        run, seconds, nbytes, function = self._last_run, 0.0, 0, None
        task, taken = line.popleft(), 1
        while True:
            if task.function is not function:
                function = task.function
                self._send_function(slot, task)
            assert function is not None
            run += 1
            task.state, task.run, task.slot = PROCESSING, run, slot
            runs[run] = task
            inputs: list[Any] | None = None
            if task.dependencies:
                inputs = [_reference(dependency) for dependency in task.dependencies]
                nbytes += sum(map(len, filter(None, inputs)))
            batch.append((run, function.id, task.payload, inputs))
            seconds += task.kind.pace + _OVERHEAD_SECONDS
            nbytes += len(task.payload or b"")
            if alone or nbytes > _BATCH_BYTES:
                break
            room = self._batch_seconds - seconds - _OVERHEAD_SECONDS
            if (
                task.dependents
                and (dependent := _chained_dependent(task))
                and dependent.kind.pace <= room
            ):
                task = dependent
                continue
            if taken >= most or not line:
                break
            task = line[0]
            if task in stale or task.kind.pace > room:
                break
            if task.dependencies and not self._is_light(task):
                break
            line.popleft()
            taken += 1
        self._last_run = run
        queue.count -= taken
        slot.pace = math.inf if alone else seconds / len(batch)
        slot.worker.live_runs += len(batch)
        slot.worker.runs_started += len(batch)
        self._outbox.append((slot, (RUN_TASKS, slot.epoch, self.inline_limit, batch)))
        self._forget_old_functions(slot)
        self.refresh(slot)

    def _send_function(self, slot: Slot, task: Task) -> None:
        assert task.function is not None
        if task.function.id in slot.functions:
            slot.functions.move_to_end(task.function.id)
        else:
            slot.functions[task.function.id] = None
            self._outbox.append((slot, LearnFunction(*task.function)))

    def _forget_old_functions(self, slot: Slot) -> None:
        while len(slot.functions) > _FUNCTIONS_PER_SLOT:
            self._outbox.append((slot, ForgetFunction(slot.functions.popitem(last=False)[0])))


def _share(queued: int, task: Task, slots: int) -> int:
    """How many of the queued tasks one of these slots should get."""
    if slots > _ALWAYS_SPREAD_OVER:
        worthwhile = queued * (task.kind.pace + _OVERHEAD_SECONDS) / _LEAST_BATCH_SECONDS
        if worthwhile < slots:
            slots = max(_ALWAYS_SPREAD_OVER, int(worthwhile))
    return -(-queued // slots)


def _chained_dependent(task: Task) -> Task | None:
    """The task's only dependent, if it lacks nothing else and so can follow in the same batch."""
    if task.dependents is None or len(task.dependents) != 1:
        return None
    (dependent,) = task.dependents
    if (
        dependent.state is not WAITING
        or dependent.missing != 1
        or dependent.options != task.options
    ):
        return None
    small = all(each is task or type(each.value) is bytes for each in dependent.dependencies)
    return dependent if small else None


def _reference(task: Task) -> Any:
    """An input as a worker gets it: a small value, a blob's places, or None for the run before."""
    value = task.value
    return (value.name, value.sources) if type(value) is Blob else value
