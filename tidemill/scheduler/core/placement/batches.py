"""How many tasks a slot is sent at once, and which. No I/O."""

import math
from typing import TypeAlias

from tidemill.protocol.connections.slot import (
    RUN_TASKS,
    ForgetFunction,
    LabelRuns,
    LearnFunction,
    Leeway,
    RunSpec,
)
from tidemill.protocol.messages import INLINE_LIMIT
from tidemill.scheduler.core.attempts import Attempts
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
_SLOTS_BEFORE_GROWING, _SLOTS_FOR_EACH_GROWTH = 8, 4
_LONGEST_GROWN_SECONDS = 2.0
# They shrink again as the queue ends, but not below what a round of messages would take anyway.
_MOST_SHRINKING = 6
# The links of a chain cannot run side by side anyway, and each saves storing a large value.
_LONGEST_CHAIN_SECONDS = 0.1
_NOTABLE_STORING = 0.1  # Of the time that a link itself takes.
_OVERHEAD_SECONDS = 10e-6
_OPENING_SECONDS = 20e-6
# A message costs as much as several tiny tasks, so they are not spread thinly over many slots.
_LEAST_SECONDS = 0.002
_ALWAYS_SPREAD_OVER = 4
_MOST_BYTES = 2**20
_FUNCTIONS_PER_SLOT = 128
# A run is overdue at this many times its estimate, or this much later, and a batch at twice its.
_OVERDUE_FACTOR, _OVERDUE_SECONDS = 4, 0.5


# A reader; whether the result before it need not be stored; its seconds; and the batch's with it.
_Link: TypeAlias = tuple[Task, bool, float, float]


class Batcher:
    def __init__(self, roster: Roster, residents: Residents, outbox: list[Instruction]) -> None:
        self._roster = roster
        self._residents = residents
        self._outbox = outbox
        self.usual_seconds = 0.0
        self.inline_limit = INLINE_LIMIT
        self.last_run = 0
        self.attempts = Attempts()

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
        if (more_slots := self._roster.threads - _SLOTS_BEFORE_GROWING) > 0:
            longest = min(limit * (1 + more_slots / _SLOTS_FOR_EACH_GROWTH), _LONGEST_GROWN_SECONDS)
        slowest = seconds = self._seconds_of(task, worker, longest)
        if limit < longest and seconds <= longest:
            fair = queue.count * seconds / self._roster.threads
            limit = max(limit, longest / _MOST_SHRINKING, min(longest, fair))
        left = _share(queue.count, seconds, free_slots) - 1 if seconds <= limit else 0
        run, nbytes, function, is_short = self.last_run, 0, None, seconds <= longest
        line, stale = queue.take(task), queue.stale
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
            if task.dependents and (link := self._link(task, worker, seconds, limit, nbytes)):
                reader, may_pass, more, seconds = link
                batch.append((run, function.id, task.payload, inputs, may_pass))
                task, is_short = reader, True
                if more > slowest:
                    slowest = more
                continue
            batch.append((run, function.id, task.payload, inputs, False))
            if not left or not queue.count or nbytes > _MOST_BYTES:
                break
            if not line or line[0] in stale:
                line = queue.line()
            task = line[0]
            more = task.kind.pace + _OVERHEAD_SECONDS
            if task.dependencies:
                more = self._seconds_of(task, worker, limit)
            if seconds + more > limit:
                break
            line.popleft()
            left, seconds, queue.count = left - 1, seconds + more, queue.count - 1
            if queue.homes:
                queue.homes.pop(task, None)
            if more > slowest:
                slowest = more
        self.last_run = run
        is_usual = seconds <= self.usual_seconds
        leeway = _leeway(seconds, slowest) if is_short and not is_usual else None
        slot.has_leeway, slot.pace = (
            leeway is not None,
            seconds / len(batch) if is_usual else math.inf,
        )
        worker.live_runs += len(batch)
        worker.runs_started += len(batch)
        if self.attempts.are_counted and (labels := self.attempts.labels(slot, batch)):
            self._outbox.append((slot, LabelRuns(labels)))
        self._outbox.append((slot, (RUN_TASKS, slot.epoch, self.inline_limit, batch, leeway)))
        while len(slot.functions) > _FUNCTIONS_PER_SLOT:
            self._outbox.append((slot, ForgetFunction(slot.functions.popitem(last=False)[0])))

    def _link(
        self, task: Task, worker: WorkerState, seconds: float, limit: float, nbytes: int
    ) -> _Link | None:
        """The reader that is to follow a task, given what the batch comes to with that task."""
        if not limit or nbytes > _MOST_BYTES or (reader := _only_reader(task)) is None:
            return None
        storing = task.kind.nbytes / STORED_BYTES_PER_SECOND
        may_pass = storing > 0 and _may_pass(task, reader)
        if may_pass and storing > _NOTABLE_STORING * task.kind.mean:
            seconds, limit = seconds - storing, max(limit, _LONGEST_CHAIN_SECONDS)
        more = self._seconds_of(reader, worker, limit)
        return (reader, may_pass, more, seconds + more) if seconds + more <= limit else None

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


def _leeway(seconds: float, slowest: float) -> Leeway:
    patience = min(_OVERDUE_FACTOR * slowest, slowest + _OVERDUE_SECONDS)
    return patience, 2 * seconds + patience


def _share(queued: int, seconds: float, slots: int) -> int:
    """How many of the queued tasks one of these slots should get."""
    if slots > _ALWAYS_SPREAD_OVER and (worthwhile := queued * seconds / _LEAST_SECONDS) < slots:
        slots = max(_ALWAYS_SPREAD_OVER, int(worthwhile))
    return -(-queued // slots)


def _only_reader(task: Task) -> Task | None:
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
    for each in link.dependencies:
        if each is not task and type(each.value) is not bytes and type(each.value) is not Blob:
            return None
    return link


def _may_pass(task: Task, link: Task) -> bool:
    """Whether nothing will ask for the task's result again, unless its worker dies."""
    is_recorded = task.options.lineage.packages is not None
    return not (task.wanted_by or is_recorded or link.options.retries or link.parts)
