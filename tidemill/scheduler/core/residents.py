"""The values that workers keep as objects, and so have to be told to forget. No I/O."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tidemill.protocol.connections.control import ForgetValues
from tidemill.protocol.connections.slot import Input
from tidemill.protocol.messages import ORDINARY, PRIVATE, SHARED
from tidemill.scheduler.core.entities import Blob, Held, Instruction, Task, WorkerState

# Two readers are common, and are not worth a worker's looking for ways to reuse the value.
_READS_BEFORE_REUSE = 2


@dataclass(slots=True)
class _Resident:
    name: str
    workers: dict[WorkerState, None] = field(default_factory=dict)
    watchers: list[Callable[[], object]] = field(default_factory=list)


class Residents:
    def __init__(self, outbox: list[Instruction]) -> None:
        self.of: dict[Task, _Resident] = {}
        self.held: dict[str, Held] = {}
        self._outbox = outbox
        self._doomed: dict[WorkerState, list[str]] = {}
        self.numbers = itertools.count()

    def hold(self, held: Held) -> None:
        self.held[held.name] = held.worker.held[held.name] = held
        self.of[held.task] = _Resident(held.name, {held.worker: None})

    def watch(self, task: Task, on_release: Callable[[], object]) -> None:
        """Have something end with the task's value."""
        self._resident(task).watchers.append(on_release)

    def inputs_for(self, task: Task, worker: WorkerState) -> list[Input]:
        """As the worker is to be sent them."""
        inputs: list[Input] = []
        for each in task.dependencies:
            value = each.value
            if type(value) is bytes and not worker.shares_inputs and each.options.sharing != SHARED:
                inputs.append(value)
            elif value is None:
                inputs.append(None)
            else:
                inputs.append(self._reference(each, task.parts_of(len(inputs)), worker))
        return inputs

    def is_shared_on(self, task: Task, worker: WorkerState) -> bool:
        """Whether the worker has the value's object already."""
        is_shared = task.options.sharing == SHARED or worker.shares_inputs
        return is_shared and task in self.of and worker in self.of[task].workers

    def release(self, task: Task) -> None:
        if resident := self.of.pop(task, None):
            if held := self.held.pop(resident.name, None):
                del held.worker.held[held.name]
            for worker in resident.workers:
                self.forget(worker, resident.name)
            for watcher in resident.watchers:
                watcher()

    def forget(self, worker: WorkerState, name: str) -> None:
        self._doomed.setdefault(worker, []).append(name)

    def flush(self) -> None:
        if self._doomed:
            for worker, names in self._doomed.items():
                if not worker.disconnected:
                    self._outbox.append((worker.node, ForgetValues(worker.address, names)))
            self._doomed = {}

    def _reference(self, task: Task, parts: Sequence[int] | None, worker: WorkerState) -> Input:
        value = task.value
        if isinstance(value, Held):
            return (value.name, 0, None, parts, SHARED)
        sharing = self._sharing(task, worker) if parts is None else PRIVATE
        if isinstance(value, Blob):
            nbytes = 0 if task.options.sharing == SHARED else value.bytes_of(parts)
            return (value.name, nbytes, value.sources, parts, sharing)
        assert isinstance(value, bytes)
        return (self.of[task].name, len(value), value, None, SHARED) if sharing == SHARED else value

    def _sharing(self, task: Task, worker: WorkerState) -> int:
        value, sharing = task.value, task.options.sharing
        if sharing == PRIVATE:
            return PRIVATE
        if worker.shares_inputs:
            sharing = SHARED
        if task not in self.of:
            if isinstance(value, Blob):
                value.reads += 1
                if sharing == ORDINARY and value.reads <= _READS_BEFORE_REUSE:
                    return PRIVATE
            if not task.wanted_by and task.needed_by <= 1:  # This is its last reader.
                return PRIVATE
        self._resident(task).workers[worker] = None
        return sharing

    def _resident(self, task: Task) -> _Resident:
        if task not in self.of:
            value = task.value
            name = value.name if isinstance(value, Blob) else f"v{next(self.numbers)}"
            self.of[task] = _Resident(name)
        return self.of[task]
