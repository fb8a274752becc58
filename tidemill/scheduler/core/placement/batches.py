"""How many tasks a slot is sent at once, and which. No I/O."""

import math

from tidemill.protocol.connections.slot import (
    RUN_TASKS,
    ForgetFunction,
    LearnFunction,
    Leeway,
    RunSpec,
)
from tidemill.protocol.messages import INLINE_LIMIT
from tidemill.scheduler.core.durations import STORED_BYTES_PER_SECOND
from tidemill.scheduler.core.entities import (
    PROCESSING,
    WAITING,
    Blob,
    Instruction,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.placement.queues import NEARLY_EQUAL, ReadyQueue
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.residents import Residents

# Each 0.1 of saturation above 1 lets a slot be sent this much work in one batch.
_SECONDS_PER_SATURATION = 0.04
_LONGEST_USUAL_SECONDS = 0.01
# Beyond this many slots batches grow, so that the scheduler handles no more of them in a second.
_SLOTS_BEFORE_GROWING = 8
_LONGEST_GROWN_SECONDS = 2.0
# The links of a chain cannot run side by side anyway, and each saves storing a large value.
_LONGEST_CHAIN_SECONDS = 0.1
_OVERHEAD_SECONDS = 10e-6
_OPENING_SECONDS = 20e-6
# A message costs as much as several tiny tasks, so they are not spread thinly over many slots.
_LEAST_SECONDS = 0.002
_ALWAYS_SPREAD_OVER = 4
_MOST_BYTES = 2**20
_FUNCTIONS_PER_SLOT = 128
# A run is overdue at this many times its estimate, or this much later, and a batch at twice its.
_OVERDUE_FACTOR, _OVERDUE_SECONDS = 4, 0.5


class Batcher:
    def __init__(self, roster: Roster, residents: Residents, outbox: list[Instruction]) -> None:
        self._roster = roster
        self._residents = residents
        self._outbox = outbox
        self.usual_seconds = 0.0
        self.inline_limit = INLINE_LIMIT
        self.last_run = 0

    def set_saturation(self, saturation: float) -> None:
        ahead = max(0.0, saturation - 1) * _SECONDS_PER_SATURATION
        self.usual_seconds = min(ahead, _LONGEST_USUAL_SECONDS)

    def is_light(self, task: Task, worker: WorkerState) -> bool:
        """Whether it is so quick that it may queue behind others in a slot."""
        return self._seconds_of(task, worker, self.usual_seconds) <= self.usual_seconds

    def send(self, slot: Slot, queue: ReadyQueue, task: Task, free_slots: int) -> None:
        """Give a slot the task, and short ones that follow it, leaving some for the other slots.

        With no ``free_slots``, the task goes alone.
        """
        worker, runs, batch = slot.worker, slot.runs, list[RunSpec]()
        limit = longest = self.usual_seconds if free_slots else 0.0
        if self._roster.threads > _SLOTS_BEFORE_GROWING:
            growth = self._roster.threads / _SLOTS_BEFORE_GROWING
            longest = min(limit * growth, _LONGEST_GROWN_SECONDS)
        slowest = seconds = self._seconds_of(task, worker, longest)
        if limit < longest and seconds <= longest:  # Smaller towards the end, so all end together.
            limit = max(limit, min(longest, queue.count * seconds / self._roster.threads))
        left = _share(queue.count, seconds, free_slots) - 1 if seconds <= limit else 0
        run, nbytes, function, is_overdue_soon = self.last_run, 0, None, seconds > longest
        queue.take(task)
        while True:
            if task.function is not function:
                function = task.function
                self._send_function(slot, task)
            assert function is not None
            run += 1
            task.state, task.run, task.slot = PROCESSING, run, slot
            runs[run] = task
            nbytes += len(task.payload)
            inputs = None
            if task.dependencies:
                inputs = self._residents.inputs_for(task, worker)
                nbytes += sum(map(len, filter(None, inputs)))
            if task.dependents and limit and nbytes <= _MOST_BYTES and (link := _next_link(task)):
                may_pass = _may_pass(task, link)
                more = self._seconds_of(link, worker, _LONGEST_CHAIN_SECONDS + limit)
                room = limit
                if may_pass and task.kind.nbytes and not self._is_cheap_to_store(task):
                    seconds -= task.kind.nbytes / STORED_BYTES_PER_SECOND
                    room = max(limit, _LONGEST_CHAIN_SECONDS)
                if seconds + more <= room:
                    batch.append((run, function.id, task.payload, inputs, may_pass))
                    task, seconds, slowest = link, seconds + more, max(slowest, more)
                    is_overdue_soon = False
                    continue
            batch.append((run, function.id, task.payload, inputs, False))
            if not left or not queue.count or nbytes > _MOST_BYTES:
                break
            task = queue.line()[0]
            more = (
                self._seconds_of(task, worker, limit)
                if task.dependencies
                else task.kind.pace + _OVERHEAD_SECONDS
            )
            if seconds + more > limit:
                break
            queue.take(task)
            left, seconds = left - 1, seconds + more
            if more > slowest:
                slowest = more
        self.last_run = run
        leeway: Leeway | None = None
        if seconds > self.usual_seconds and not is_overdue_soon:
            patience = min(_OVERDUE_FACTOR * slowest, slowest + _OVERDUE_SECONDS)
            leeway = (patience, 2 * seconds + patience)
        slot.has_leeway = leeway is not None
        slot.pace = seconds / len(batch) if seconds <= self.usual_seconds else math.inf
        worker.live_runs += len(batch)
        worker.runs_started += len(batch)
        self._outbox.append((slot, (RUN_TASKS, slot.epoch, self.inline_limit, batch, leeway)))
        while len(slot.functions) > _FUNCTIONS_PER_SLOT:
            self._outbox.append((slot, ForgetFunction(slot.functions.popitem(last=False)[0])))

    @staticmethod
    def _is_cheap_to_store(task: Task) -> bool:
        return task.kind.nbytes / STORED_BYTES_PER_SECOND < 0.1 * task.kind.mean

    def _seconds_of(self, task: Task, worker: WorkerState, enough: float) -> float:
        """What it is expected to take in a slot, with loading. Past ``enough``, only roughly."""
        seconds = task.kind.pace + _OVERHEAD_SECONDS
        for index, each in enumerate(task.dependencies):
            if type(blob := each.value) is Blob and not self._residents.is_shared_on(each, worker):
                if seconds > enough:
                    break
                if worker.node not in blob.holders:
                    return math.inf
                nbytes = blob.bytes_of(task.parts_of(index))
                seconds += _OPENING_SECONDS + nbytes / STORED_BYTES_PER_SECOND
        return seconds

    def _send_function(self, slot: Slot, task: Task) -> None:
        assert task.function is not None
        if task.function.id in slot.functions:
            slot.functions.move_to_end(task.function.id)
        else:
            slot.functions[task.function.id] = None
            self._outbox.append((slot, LearnFunction(*task.function)))


def _share(queued: int, seconds: float, slots: int) -> int:
    """How many of the queued tasks one of these slots should get."""
    if slots > _ALWAYS_SPREAD_OVER and (worthwhile := queued * seconds / _LEAST_SECONDS) < slots:
        slots = max(_ALWAYS_SPREAD_OVER, int(worthwhile))
    return -(-queued // slots)


def _next_link(task: Task) -> Task | None:
    """The task's only dependent, if it lacks nothing else and so can follow in the same batch."""
    if task.dependents is None or len(task.dependents) != 1:
        return None
    (link,) = task.dependents
    if link.state is not WAITING or link.missing != 1:
        return None
    ours, theirs = task.options, link.options
    if ours is not theirs and (
        ours.constraint != theirs.constraint
        or ours.is_program != theirs.is_program
        or ours.priority - theirs.priority > NEARLY_EQUAL
    ):
        return None
    can_travel = all(
        each is task or type(each.value) in (bytes, Blob) for each in link.dependencies
    )
    return link if can_travel else None


def _may_pass(task: Task, link: Task) -> bool:
    """Whether nothing will ask for the task's result again, unless its worker dies."""
    is_recorded = task.options.lineage.packages is not None
    return not (task.wanted_by or is_recorded or link.options.retries or link.parts)
