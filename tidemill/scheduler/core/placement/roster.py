"""The workers, indexed by how free they are, so that finding one takes constant time. No I/O."""

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator

from tidemill.model.resources import fits
from tidemill.scheduler.core.entities import Constraint, Node, Slot, WorkerState


class Roster:
    def __init__(self) -> None:
        self.workers: dict[str, WorkerState] = {}
        self.by_name: dict[object, WorkerState] = {}
        self.available: dict[WorkerState, None] = {}  # With an idle slot.
        self.nodes_by_idle_slots: dict[int, OrderedDict[Node, None]] = defaultdict(OrderedDict)
        self.freed: dict[WorkerState, None] = {}  # Gained room since the last dispatch.
        self._jobs: dict[str, dict[Node, None]] = {}
        self.version = 0  # Rises when anything but free room changes who may take what.
        self.idle_slots = 0
        self.threads = 0
        self.remote = 0  # Workers that are not on a local cluster's own node.
        # Totals over the workers that have a memory limit.
        self.memory_limit = 0
        self.memory_used = 0

    def add(self, worker: WorkerState) -> None:
        self.workers[worker.address] = self.by_name[worker.name] = worker
        worker.node.workers[worker] = None
        worker.node.staying += 1
        if worker.node.job:
            self._jobs.setdefault(worker.node.job, {})[worker.node] = None
        self.threads += worker.nthreads
        self.remote += not worker.node.persistent
        worker.node.store_budget += worker.store_budget
        self.memory_limit += worker.memory_limit

    def remove(self, worker: WorkerState) -> None:
        del self.workers[worker.address], self.by_name[worker.name], worker.node.workers[worker]
        worker.node.staying -= not worker.retiring
        worker.node.totals = None
        if worker.node.job and not worker.node.workers:
            del self._jobs[worker.node.job][worker.node]
            if not self._jobs[worker.node.job]:
                del self._jobs[worker.node.job]
        self.threads -= worker.nthreads
        self.remote -= not worker.node.persistent
        worker.node.store_budget -= worker.store_budget
        self.memory_limit -= worker.memory_limit
        self.measure(worker, 0.0, 0)

    def find(self, name_or_address: object) -> WorkerState | None:
        if isinstance(name_or_address, str) and name_or_address in self.workers:
            return self.workers[name_or_address]
        return self.by_name.get(name_or_address)

    def measure(self, worker: WorkerState, cpu: float, memory: int) -> None:
        if worker.memory_limit:
            self.memory_used += memory - worker.memory
        worker.cpu, worker.memory = cpu, memory

    def mark_idle(self, slot: Slot) -> None:
        worker = slot.worker
        if slot not in worker.idle:
            worker.idle[slot] = None
            self._count_idle(worker.node, +1)
            self.available[worker] = worker.node.available[worker] = self.freed[worker] = None
            if len(worker.idle) == worker.nthreads:
                worker.node.vacant[worker] = None

    def take_slot(self, worker: WorkerState) -> Slot:
        slot, _ = worker.idle.popitem()
        node = worker.node
        self._count_idle(node, -1)
        node.vacant.pop(worker, None)
        if worker.idle:
            node.available.move_to_end(worker)
        else:
            del self.available[worker], node.available[worker]
        return slot

    def _count_idle(self, node: Node, change: int) -> None:
        table = self.nodes_by_idle_slots
        if node.idle_slots:
            del table[node.idle_slots][node]
            if not table[node.idle_slots]:
                del table[node.idle_slots]
        node.idle_slots += change
        self.idle_slots += change
        if node.idle_slots:
            table[node.idle_slots][node] = None

    def set_walltime(self, worker: WorkerState, seconds: float) -> None:
        self.version += seconds != worker.offer.get("walltime")
        worker.offer = {**worker.offer, "walltime": seconds}
        worker.unclaimed["walltime"] = seconds

    def companions(self, node: Node) -> list[Node]:
        """The other nodes of its job."""
        return [each for each in self._jobs.get(node.job, ()) if each is not node]

    def any_worker(self, near: Node | None = None) -> WorkerState:
        """On the fullest node, the last to fall idle: so the others stay idle and can leave."""
        table = self.nodes_by_idle_slots
        node = near or next(reversed(table[min(table)]))
        return next(reversed(node.vacant)) if node.vacant else next(iter(node.available))

    def free_nodes(self) -> Iterator[Node]:
        """Those with an idle slot, fullest first."""
        for _, nodes in sorted(self.nodes_by_idle_slots.items()):
            yield from reversed(nodes)

    def fitting_workers(
        self, constraint: Constraint, only_freed: bool, near: Node | None = None
    ) -> Iterator[WorkerState]:
        """Those that have an idle slot, and enough left of what each worker has for itself."""
        others = (each for node in self.free_nodes() for each in reversed(node.available))
        workers: Iterable[WorkerState] | None = self.restricted_to(constraint)
        if workers is None:
            nearest = reversed(near.available) if near else ()
            workers = itertools.chain(nearest, self.freed if only_freed else others)
        elif near is not None:
            workers = sorted(workers, key=lambda each: each.node is not near)
        return (each for each in workers if each.idle and fits(constraint.needs, each.unclaimed))

    def candidates(
        self, constraint: Constraint, otherwise: Iterable[WorkerState]
    ) -> Iterable[WorkerState]:
        named = self.restricted_to(constraint)
        return otherwise if named is None else named

    def restricted_to(self, constraint: Constraint) -> list[WorkerState] | None:
        """The only workers that may run such a task, or None if any may."""
        if constraint.workers:
            named = self.named(constraint.workers)
            if not constraint.loose or any(fits(constraint.needs, each.offer) for each in named):
                return named
        return None

    def named(self, names: tuple[object, ...]) -> list[WorkerState]:
        """The workers that take tasks and have one of these addresses, names or hosts."""
        found = [worker for name in names if (worker := self.find(name))]
        if len(found) < len(names):
            found = [worker for worker in self.workers.values() if worker.answers_to(names)]
        return [worker for worker in found if worker.accepting]
