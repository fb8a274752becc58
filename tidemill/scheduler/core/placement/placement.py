"""Which ready task goes to which slot, and how many at a time. No I/O."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Mapping

from tidemill.model.resources import ALONE, fits, ranks_of
from tidemill.protocol.connections.node import RecallRuns
from tidemill.protocol.connections.slot import GrantRun
from tidemill.scheduler.core.deadlines import Deadlines
from tidemill.scheduler.core.entities import (
    ANYWHERE,
    PROCESSING,
    QUEUED,
    WAITING,
    Constraint,
    Held,
    Instruction,
    Node,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.lifetimes import Lifetimes
from tidemill.scheduler.core.placement.batches import Batcher
from tidemill.scheduler.core.placement.consolidation import Consolidation
from tidemill.scheduler.core.placement.locality import Locality
from tidemill.scheduler.core.placement.packing import Packing
from tidemill.scheduler.core.placement.queues import ReadyQueue
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.placement.turns import FIRST_TURN, Floor, Turns, after
from tidemill.scheduler.core.residents import Residents
from tidemill.scheduler.core.stages import Outlook, Stage, Stages

_MOST_SET_ASIDE_AT_ONCE = 1000
_MOST_QUEUES = 64
_MOST_REORDERED = 5000
_MOST_ALTERNATIVES = 8
# In one dispatch: how many queues have room saved, and how many are tried in vain one by one.
_MOST_SAVED_FOR = 16
_MISSES_BEFORE_SIFTING = 4


class Placement:
    def __init__(
        self,
        roster: Roster,
        stages: Stages,
        lifetimes: Lifetimes,
        residents: Residents,
        outbox: list[Instruction],
    ) -> None:
        self._lifetimes = lifetimes
        self._roster = roster
        self._stages = stages
        self._outbox = outbox
        self._residents = residents
        self._locality = Locality(roster, outbox)
        self._consolidation = Consolidation(roster)
        self._pinned: dict[Task, Constraint] = {}  # With where they might run otherwise.
        self._just_served: list[tuple[ReadyQueue, Node]] = []
        self.batcher = Batcher(roster, residents, outbox)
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
        self._set_aside_now = 0

    @property
    def queued(self) -> int:
        return sum(queue.count for queue in list(self.queues.values()))

    def enqueue(self, task: Task, *, front: bool = False) -> None:
        if self._residents.held:
            self._pin(task)
        constraint = task.options.constraint
        queue = self.queues.get(constraint)
        if queue is None:
            queue = self.queues[constraint] = ReadyQueue(constraint, next(self._queue_numbers))
            queue.served = self._dispatches
            self.new_constraints.append(constraint)
        task.state = QUEUED
        queue.push(task, front=front)
        if task.dependencies and self._roster.remote:
            self._locality.file(queue, task)
        self.turns.moved[queue] = None
        self._stages.count(task.stage, +1)
        self.enqueued += 1

    def expect(self, outlooks: Mapping[Stage, Outlook]) -> None:
        """Tasks that are in line already follow it too, unless they are very many."""
        moved = [s for s, new in outlooks.items() if s.outlook.rank != new.rank]
        for stage, outlook in outlooks.items():
            stage.expect(outlook)
        if any(s.runnable > len(s.started) for s in moved) and self.queued <= _MOST_REORDERED:
            for queue in self.queues.values():
                queue.reorder()

    def input_arrived(self, dependent: Task) -> None:
        """A task that was sent ahead of its last input only now counts as runnable."""
        dependent.missing = 0
        self._stages.count(dependent.stage, +1)

    def withdraw(self, task: Task) -> None:
        """Make a queued or processing task wait. A run that has begun goes on, unwanted."""
        was_queued, slot = task.state is QUEUED, task.slot
        task.state = WAITING
        if not task.missing:
            self._stages.count(task.stage, -1)
        if was_queued:
            queue = self.queues[task.options.constraint]
            queue.discard(task)
            self._tidy(queue)
        elif slot is not None:
            if task.stage.started:
                task.stage.started.pop(task.run, None)
                task.kind.started.pop(task.run, None)
            if slot.has_leeway and task.run in slot.runs:
                self._recall(slot)
            if task.options.constraint.needs:
                self._unlend(task.run)
            if self.abandoned is not None:
                self.abandoned.append((slot, task.run))
            task.run, worker = 0, slot.worker
            worker.live_runs -= 1
            if worker.retiring:
                self.retiring_changed[worker] = None
        if self._pinned and (own := self._pinned.pop(task, None)):
            _restrict(task, own.workers, loose=own.loose)

    def seat(self, slot: Slot, run: int, task: Task) -> None:
        """Put a run in the slot that is at it already, and that does not accept tasks yet."""
        if task.state is QUEUED:
            self.withdraw(task)
        if task.state is WAITING:
            task.state, task.run, task.slot = PROCESSING, run, slot
            slot.worker.live_runs += 1
            if not task.missing:
                self._stages.count(task.stage, +1)
        slot.runs[run], slot.counted, slot.stalled, slot.pace = task, run, True, math.inf

    def avoid(self, task: Task, worker: WorkerState) -> None:
        """Have a waiting task's next run be elsewhere, if another worker could take it."""
        constraint, roster = task.options.constraint, self._roster
        named = None if constraint.loose else roster.restricted_to(constraint)
        able = (w for w in named or roster.workers.values() if fits(constraint.needs, w.offer))
        others = [each for each in able if each is not worker and each.accepting]
        if others and named != []:
            chosen = tuple(each.address for each in sorted(others, key=_load)[:_MOST_ALTERNATIVES])
            self._pinned[task] = constraint
            if named:  # It must not go to a worker that it does not name.
                _restrict(task, tuple(each.address for each in others), loose=False)
            else:
                _restrict(task, chosen, loose=True)

    def _recall(self, slot: Slot) -> None:
        slot.has_leeway, worker = False, slot.worker
        recall = RecallRuns(worker.address, worker.slots.index(slot), slot.epoch)
        self._outbox.append((worker.node, recall))

    def end_run(self, slot: Slot, run: int) -> Task | None:
        """Strike a run off its worker, unless that is done: a run may be reported twice."""
        task = slot.runs.pop(run, None) or slot.worker.seceded.pop(run, None)
        if task is not None and task.options.constraint.needs:
            self.give_back(run)
        if slot.stops:
            slot.stops.pop(run, None)
            if slot.worker.retiring:
                self.retiring_changed[slot.worker] = None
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
        elif (
            accepting
            and not slot.stalled
            and len(slot.runs) * slot.pace <= self.batcher.usual_seconds
        ):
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
        while self._just_served:  # Only now is it known which tasks have to wait.
            self._locality.fetch_ahead(*self._just_served.pop())
        roster.freed.clear()
        self._set_aside_now = 0
        if self._consolidation.busy_for:
            self._consolidation.busy_for.clear()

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
        roster, nearly_idle = self._roster, self.nearly_idle_slots
        task = self._locality.next_task(queue) if queue.homes else queue.line()[0]
        if queue.constraint != ANYWHERE or self.packing.saved:
            if not self._place_constrained(queue, task):
                return False
        elif roster.available:
            free_slots = roster.idle_slots + len(nearly_idle)
            worker = roster.any_worker(self._near(queue, task))
            if self._lifetimes.of and not self._lifetimes.has_time(worker, task):
                return self._place_constrained(queue, task) and self._tidy(queue)
            self._send(roster.take_slot(worker), queue, task, free_slots)
        elif nearly_idle and self.batcher.is_light(task, next(iter(nearly_idle)).worker):
            free_slots = len(nearly_idle)
            self._send(nearly_idle.popitem(last=False)[0], queue, task, free_slots)
        else:
            return False
        return self._tidy(queue)

    def _near(self, queue: ReadyQueue, task: Task) -> Node | None:
        roster = self._roster
        if not (roster.remote and roster.available):
            return None
        node = self._locality.best_node(queue, task) if task.dependencies else None
        if node is None and task.stage.outlook.seconds and queue.count < roster.idle_slots:
            return self._consolidation.best_node(task, self._lifetimes.now)
        return node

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
        for worker in roster.fitting_workers(queue.constraint, only_freed, self._near(queue, task)):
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
                run = self.batcher.last_run + 1
                holding = packing.take(run, needs, worker, layout)
                self._outbox.append((holding.lead, GrantRun(run, packing.grant(holding))))
                self._send(holding.lead, queue, task, 0)
                queue.awaits = None
                return True
            else:
                self._send(roster.take_slot(worker), queue, task, 0)
                return True
        queue.blocked_at = roster.version
        return lacked_time and self._set_aside(task)

    def _set_aside(self, task: Task) -> bool:
        """Move a task out of the way of shorter ones. False if that is done, or enough for now."""
        if (
            task.options.constraint.kind is not None
            or self._set_aside_now >= _MOST_SET_ASIDE_AT_ONCE
        ):
            return False
        self._set_aside_now += 1
        self.withdraw(task)
        constraint = task.options.constraint._replace(kind=task.kind)
        task.options = task.options._replace(constraint=constraint)
        self.enqueue(task)
        return True

    def _send(self, slot: Slot, queue: ReadyQueue, task: Task, free_slots: int) -> None:
        self.batcher.send(slot, queue, task, free_slots)
        self.refresh(slot)
        if queue.homes:
            self._just_served.append((queue, slot.worker.node))

    def _pin(self, task: Task) -> None:
        """Keep it to the worker that has an input which cannot move. If that won't do, it fails."""
        constraint = self._pinned.get(task, task.options.constraint)
        for index, each in enumerate(task.dependencies):
            if isinstance(held := each.value, Held) and task.parts_of(index) != ():
                names = () if constraint.loose else constraint.workers
                is_allowed = not names or held.worker.answers_to(names)
                if is_allowed and fits(constraint.needs, held.worker.offer):
                    self._pinned[task] = constraint
                    _restrict(task, (held.worker.address,), loose=False)
                return


def _load(worker: WorkerState) -> tuple[bool, int]:
    """Those that have run least come first, so that a task which keeps moving tries them all."""
    return not worker.idle, worker.runs_started


def _restrict(task: Task, workers: tuple[object, ...], *, loose: bool) -> None:
    constraint = task.options.constraint._replace(workers=workers, loose=loose)
    task.options = task.options._replace(constraint=constraint)
