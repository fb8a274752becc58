"""Which queued tasks are best run on which node, and what to fetch for them ahead. No I/O.

While tasks queue, only one slot is free at a time, so the choice is not where the next task should
go but which task the slot should get.
"""

import heapq
import itertools
from collections.abc import Iterator

from tidemill.protocol.connections.node import FetchAhead
from tidemill.protocol.messages import Wanted
from tidemill.scheduler.core.entities import QUEUED, Blob, Instruction, Node, Task
from tidemill.scheduler.core.placement.packing import totals_of
from tidemill.scheduler.core.placement.queues import NEARLY_EQUAL, ReadyQueue
from tidemill.scheduler.core.placement.roster import Roster

_WIDESPREAD = 8  # A value with more copies says little about where its readers should run.
_MOST_NODES_TRIED = 4


class Locality:
    def __init__(self, roster: Roster, outbox: list[Instruction]) -> None:
        self._roster = roster
        self._outbox = outbox
        self._serials = itertools.count()

    def file(self, queue: ReadyQueue, task: Task) -> None:
        """Note where a task that has just been queued has its inputs, if any are large."""
        held, has_blobs = dict[Node, int](), False
        for blob, nbytes in _blobs_of(task):
            has_blobs = True
            for node in blob.holders if len(blob.holders) <= _WIDESPREAD else ():
                if node.workers:
                    held[node] = held.get(node, 0) + nbytes
        if has_blobs:
            home = queue.homes[task] = max(held, key=held.__getitem__, default=None)
            entry = (-task.options.priority, next(self._serials), task)
            heapq.heappush(queue.nearby.setdefault(home, []), entry)

    def next_task(self, queue: ReadyQueue) -> Task:
        """The first in line, unless a free node has inputs of one that is as urgent."""
        first = queue.line()[0]
        if first not in queue.homes or ((home := queue.homes[first]) and home.available):
            return first
        for node in itertools.islice(self._roster.free_nodes(), _MOST_NODES_TRIED):
            task = next(iter(_fetched_for(queue, node)), None) or _first_near(queue, node)
            if (
                task is not None
                and first.options.priority - task.options.priority <= NEARLY_EQUAL
                and (task.stage is first.stage or not queue.constraint.needs)
            ):
                return task
        return first

    def best_node(self, queue: ReadyQueue, task: Task) -> Node | None:
        """Of those with a free slot, the one that has, or is getting, most of the task's inputs."""
        if (home := queue.homes.get(task)) and home.available:
            return home
        held: dict[Node, int] = {}
        for blob, nbytes in _blobs_of(task):
            for node in blob.holders:
                if node.available:
                    held[node] = held.get(node, 0) + nbytes
        return max(held, key=held.__getitem__, default=None)

    def fetch_ahead(self, queue: ReadyQueue, node: Node) -> None:
        """One of the node's slots has been sent a task. Choose its next, and get its inputs."""
        chosen = _fetched_for(queue, node)
        if len(chosen) >= totals_of(node)["cores"]:
            return
        for home in (node, None):
            if task := _first_near(queue, home):
                heapq.heappop(queue.nearby[home])
                queue.homes[task] = node
                chosen.append(task)
                if wanted := _lacking(task, node):
                    self._outbox.append((node, FetchAhead(wanted)))
                return


def _fetched_for(queue: ReadyQueue, node: Node) -> list[Task]:
    chosen = queue.fetched.setdefault(node, [])
    chosen[:] = (task for task in chosen if queue.homes.get(task) is node)
    return chosen


def _first_near(queue: ReadyQueue, home: Node | None) -> Task | None:
    heap = queue.nearby.get(home)
    while heap:
        task = heap[0][2]
        if task.state is QUEUED and queue.homes.get(task, task) is home:
            return task
        heapq.heappop(heap)
    return None


def _blobs_of(task: Task) -> Iterator[tuple[Blob, int]]:
    """The large values that it reads, and how many bytes of each."""
    for index, each in enumerate(task.dependencies):
        if type(blob := each.value) is Blob and (n := blob.bytes_of(task.parts_of(index))):
            yield blob, n


def _lacking(task: Task, node: Node) -> list[Wanted]:
    wanted = []
    for index, each in enumerate(task.dependencies):
        parts = task.parts_of(index)
        if type(blob := each.value) is Blob and node not in blob.holders and blob.bytes_of(parts):
            wanted.append(Wanted(blob.name, blob.sources, parts))
    return wanted
