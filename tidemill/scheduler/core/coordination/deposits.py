"""Variables, queues and datasets: values that are kept for clients, with their futures. No I/O."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.protocol.connections.coordination import Deposit
from tidemill.scheduler.core.entities import ClientState, Task
from tidemill.scheduler.core.graph import TaskGraph


class Kept(NamedTuple):
    deposit: Deposit
    tasks: Sequence[Task]


@dataclass
class Queue:
    capacity: int = 0  # Zero for any.
    awaited: int = 0  # The size of the batch that the first taker in line waits for.
    users: int = 0
    items: deque[Kept] = field(default_factory=deque)


class Loan(NamedTuple):
    """What is on its way to a client, which has yet to ask for the futures in it."""

    items: Sequence[Kept]
    queue: Key | None  # The one that they were taken from.


class Deposits:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph = graph
        self._holder = ClientState()
        self._counts = Counter[Task]()
        self.variables: dict[Key, Kept] = {}
        self.queues: dict[Key, Queue] = {}
        self.datasets: dict[Key, Kept] = {}

    def keep(self, deposit: Deposit) -> Kept:
        tasks = [task for task in map(self._graph.tasks.get, deposit.keys) if task is not None]
        self._counts.update(tasks)
        for task in tasks:
            self._graph.want(task, self._holder)
        return Kept(deposit, tasks)

    def let_go(self, kept: Kept | None) -> None:
        for task in kept.tasks if kept else ():
            self._counts[task] -= 1
            if not self._counts[task]:
                del self._counts[task]
                self._graph.unwant([task], self._holder)

    def lend_copies(self, items: Sequence[Kept]) -> Loan:
        return Loan([self.keep(each.deposit) for each in items], None)

    def end_loan(self, loan: Loan, was_received: bool) -> None:
        if not was_received and loan.queue is not None and loan.queue in self.queues:
            self.queues[loan.queue].items.extendleft(reversed(loan.items))
        else:
            for kept in loan.items:
                self.let_go(kept)

    def set_variable(self, name: Key, deposit: Deposit | None) -> None:
        earlier = self.variables.pop(name, None)
        if deposit is not None:
            self.variables[name] = self.keep(deposit)
        self.let_go(earlier)

    def use_queue(self, name: Key, capacity: int, opens: bool) -> None:
        queue = self.queues.setdefault(name, Queue(capacity))
        queue.users += 1 if opens else -1
        if queue.users <= 0:
            for kept in self.queues.pop(name).items:
                self.let_go(kept)

    def put(self, name: Key, kept: Kept) -> bool:
        """False if the queue is full."""
        queue = self.queues.setdefault(name, Queue())
        if 0 < queue.capacity <= len(queue.items) >= queue.awaited:
            return False
        queue.items.append(kept)
        return True

    def take(self, name: Key, count: int | None) -> Loan | None:
        """None if it has too few."""
        queue = self.queues.get(name) or Queue()
        items = queue.items
        if count is None:
            count = len(items)
        else:
            queue.awaited = 0 if count <= len(items) else count
        return Loan([items.popleft() for _ in range(count)], name) if count <= len(items) else None

    def publish(self, names: Sequence[Key], deposits: Sequence[Deposit], override: bool) -> None:
        for name in () if override else names:
            if name in self.datasets:
                raise Refused(KeyError, f"Dataset {name!s} already exists. Pass override=True.")
        for name, deposit in zip(names, deposits, strict=True):
            earlier, self.datasets[name] = self.datasets.get(name), self.keep(deposit)
            self.let_go(earlier)

    def unpublish(self, names: Sequence[Key]) -> None:
        for name in names:
            self.let_go(self.datasets.pop(name, None))
