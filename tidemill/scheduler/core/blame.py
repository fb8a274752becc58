"""What a worker's death means for the tasks that it was running. No I/O."""

import math
from collections.abc import Mapping

from tidemill.config.units import format_size
from tidemill.model.keys import Key
from tidemill.model.resources import ALONE, ALONE_IN_WORKER, ALONE_ON_NODE, Needs, fits
from tidemill.protocol.connections.node import Death
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import ACTIVE, PROCESSING, Task, WorkerState
from tidemill.scheduler.core.graph import TaskGraph
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.supply import Supply

_GROWTH = 2.0
_WORTHWHILE = 1.1
_MOST_REMEMBERED = 1000


class Blame:
    def __init__(
        self, graph: TaskGraph, roster: Roster, supply: Supply, allowed: int, ceiling: float | None
    ) -> None:
        self._graph = graph
        self._roster = roster
        self._supply = supply
        self.allowed_failures = allowed
        self._ceiling = math.inf if ceiling is None else ceiling
        # A nested task is forgotten when its parent dies beside it, and then submitted again.
        self._nested_losses: dict[Key, int] = {}
        self.condemned: dict[Key, Failure] = {}

    def suspect(self, task: Task, worker: WorkerState, death: Death, isolation: float = 0) -> None:
        """``isolation`` is how alone it must run to be told from the other suspects, if any."""
        if task.state not in ACTIVE:
            return
        needs = dict(task.options.constraint.needs)
        if death.for_memory and isolation != ALONE_IN_WORKER:
            task.kind.peak_memory = max(task.kind.peak_memory, death.memory)
        was_not_alone = isolation > needs.get(ALONE, 0)
        if death.for_memory and isolation != ALONE_IN_WORKER and self._grow(task, worker, death):
            return
        task.losses += 1
        if not was_not_alone and task.losses > self.allowed_failures:
            self._graph.fail(task, self._verdict(task, worker, death, task.losses))
        elif was_not_alone and (isolation < ALONE_ON_NODE or task.losses > 1 or death.for_memory):
            self._require(task, ALONE, isolation)  # One loss of a whole node is just bad luck.

    def suspect_nested(self, task: Task, worker: WorkerState, death: Death) -> None:
        """Count a death against a task's key, which outlasts the task."""
        task.losses = self._nested_losses.pop(task.key, task.losses)
        if task.losses >= self.allowed_failures:
            self.condemned[task.key] = self._verdict(task, worker, death, task.losses + 1)
        else:
            self._nested_losses[task.key] = task.losses + 1
        for table in (self._nested_losses, self.condemned):
            if len(table) > _MOST_REMEMBERED:
                del table[next(iter(table))]

    def witness(self, parent: Task, nested: Task, worker: WorkerState, death: Death) -> None:
        """A nested task that has a new key each time would otherwise kill workers for ever."""
        parent.losses += 1
        if parent.state in ACTIVE and parent.losses > 2 * self.allowed_failures + 1:
            verdict = self._verdict(nested, worker, death, parent.losses)
            message = f"Task {parent.key!r} was waiting for nested tasks. {verdict.message}"
            self._graph.fail(parent, verdict._replace(message=message))

    def _grow(self, task: Task, worker: WorkerState, death: Death) -> bool:
        """Have it run where there is more memory, if there is such a place."""
        constraint = task.options.constraint
        needs = constraint.needs
        others = tuple(need for need in needs if need[0] != "memory")
        offers: list[Mapping[str, float]] = [worker.offer]
        if constraint.loose or not constraint.workers:  # Else bigger workers are not for it.
            offers += self._supply.offers or ()
            offers += [other.offer for other in self._roster.workers.values()]
        most = max(
            offer.get("memory", 0)
            for offer in offers
            if offer is worker.offer or fits(others, offer)
        )
        had = max(dict(needs).get("memory", 0), death.memory or worker.offer["memory"])
        more = min(_GROWTH * had, most, self._ceiling)
        return more >= _WORTHWHILE * had and self._require(task, "memory", float(int(more)))

    def _require(self, task: Task, name: str, amount: float) -> bool:
        if task.state is PROCESSING:  # The batch system's word came after it had started again.
            return False
        needs: Needs = tuple(sorted({**dict(task.options.constraint.needs), name: amount}.items()))
        self._graph.change_needs(task, needs)
        return True

    def _verdict(self, task: Task, worker: WorkerState, death: Death, deaths: int) -> Failure:
        limit = f" of its limit of {format_size(worker.memory_limit)}" * bool(worker.memory_limit)
        used = f" It was last seen to use {format_size(death.memory)}{limit}." * bool(death.memory)
        advice = "Look for a crash in the task, or raise scheduler.allowed-failures."
        if death.for_memory:
            advice = (
                "No pool offers more memory within scheduler.memory-ceiling. Raise the workers' "
                "memory, add a pool that has more, or split the task."
            )
        message = (
            f"Task {task.key!r} was running each time that its worker died ({deaths} in all). "
            f"The last, {worker.name!r} at {worker.address}, {death.reason}.{used} {advice}"
        )
        if death.log.strip():
            message += f"\nThe end of its log:\n{death.log.strip()}"
        details = (task.key, worker.address, self.allowed_failures)
        return Failure("KilledWorker", message, details=details)
