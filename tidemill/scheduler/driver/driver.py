"""Carries the state's decisions to its peers, and lets coroutines wait for their effects."""

import asyncio
import functools
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, assert_never

from tidemill.protocol.connections.client import Notice
from tidemill.protocol.connections.control import CallInWorker, ReadStacks, SetSampling
from tidemill.protocol.connections.hello import Goodbye
from tidemill.protocol.connections.node import (
    STORE_ORDERS,
    CopyBlob,
    DeleteBlobs,
    RestartWorker,
    StoreOrder,
)
from tidemill.protocol.failures import summarize
from tidemill.protocol.messages import Failure, Origin, Outcome, Source
from tidemill.protocol.stacks import Sample
from tidemill.protocol.storage.store import Store
from tidemill.protocol.wire.channel import Channel
from tidemill.runtime.background import Background
from tidemill.runtime.collector import GcFreezer
from tidemill.scheduler.core.deadlines import Deadline
from tidemill.scheduler.core.entities import ACTIVE, Node, Peer, WorkerState
from tidemill.scheduler.core.expiry import expire_nodes
from tidemill.scheduler.core.state import Membership, SchedulerState
from tidemill.scheduler.driver.broadcast import Broadcast
from tidemill.scheduler.driver.setups import Setups
from tidemill.scheduler.driver.topics import Topics
from tidemill.scheduler.port import (
    DeadlineOpened,
    DeadlineProgressed,
    DemandChanged,
    Provider,
    SchedulerEvent,
)

if TYPE_CHECKING:
    from tidemill.scheduler.driver.shared import Shared

logger = logging.getLogger("tidemill.scheduler")

_LOG_LENGTH = 2000
_EXPIRY_SECONDS = 0.1
_DEMAND_CHANGED = DemandChanged()
_NO_POOLS = (
    "This scheduler has no cluster that could plan for a deadline, so the work starts at once."
)


class LogEntry(NamedTuple):
    time: float
    worker: Any  # The name of the one that it is about, if any.
    text: str
    level: int


class WorkerObserver:
    """Is told what workers report that only the run's history needs. This one ignores it."""

    def printed(self, address: str, origin: Origin, data: bytes) -> None:
        pass

    def imported(self, worker: WorkerState, seconds: float) -> None:
        pass

    def sampled(self, worker: WorkerState, samples: Sequence[Sample]) -> None:
        pass


class SchedulerDriver:
    def __init__(
        self,
        state: SchedulerState,
        store: Store,
        heartbeat: float,
        output_rate: int | None,
        close: Callable[[], object],
    ) -> None:
        self._close = close
        self.heartbeat = heartbeat  # How often nodes are to report.
        self.state = state
        self.store = store
        self.background = Background(logger)
        self.freezer = GcFreezer()
        self.setups = Setups(self)
        self.broadcast = Broadcast(output_rate, self.notify)
        self.topics = Topics(self.broadcast.audience)
        self.channels: dict[Peer, Channel] = {}
        self.clients: dict[Channel, Node | None] = {}  # With the node, for that of a task.
        self.silence: dict[Node, float] = {}  # Seconds since each node was heard from.
        self.log: deque[LogEntry] = deque(maxlen=_LOG_LENGTH)
        self.listeners: list[Callable[[SchedulerEvent], None]] = []
        self.provider: Provider | None = None
        self.calls: dict[WorkerState, dict[int, asyncio.Future[Outcome | None]]] = {}
        self.disconnect_reasons: dict[Node, str] = {}  # Why we are hanging up on a node.
        self.told: set[str] = set()
        self.hash_seed = ""  # Of the first worker to join since there were none.
        self.hash_seeds_differ = False
        self.reloading = ""  # The warning that a value is loaded again and again, once given.
        self.observer = WorkerObserver()
        self.on_failed_copy: Callable[[str, Exception], None] = lambda *_: None  # To its own store.
        self.closing = False
        self._call_ids = itertools.count()
        self._expiry: asyncio.Task[None] | None = None
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    def settle(self) -> None:
        """Call after any event on the state."""
        if self.closing:
            return
        state, channels = self.state, self.channels
        if state.lifetimes.of or state.roster.remote:
            state.lifetimes.now = time.monotonic()
        if state.lifetimes.of:
            self._expiry = self._expiry or self.background.repeat(self._expire, self.break_down)
        for peer, message in state.settle():
            if channel := channels.get(peer):
                channel.send(message)
            elif peer is state.replicas.spill:
                self._obey_as_spill(STORE_ORDERS.parse(message))
        if state.notices or state.membership:
            self._spread_news()
        if state.placement.enqueued:
            state.placement.enqueued = 0
            self.signal_demand()
        if state.deadlines.has_progressed:
            state.deadlines.has_progressed = False
            self.emit(DeadlineProgressed())

    def emit(self, event: SchedulerEvent) -> None:
        for listener in self.listeners:
            listener(event)

    def open_deadline(self, number: float, deadline: Deadline) -> None:
        if self.provider is None:
            self.notify(_NO_POOLS)
        else:
            self.state.deadlines.of[number] = deadline
            self.emit(DeadlineOpened(deadline))

    def break_down(self, part: str, error: BaseException) -> None:
        """Something that the cluster needs has failed for good. End it, so that nobody waits."""
        text = f"The cluster cannot go on, since {part} failed with {summarize(error)}"
        self.log.append(LogEntry(time.time(), None, text, logging.ERROR))
        logger.error("%s", text, exc_info=error)
        try:
            for task in list(self.state.graph.tasks.values()):
                if task.state in ACTIVE and task not in self.state.runs.attempts.kept:
                    self.state.graph.fail(task, Failure("RuntimeError", text))
            self.settle()
        finally:
            self._close()

    def signal_demand(self) -> None:
        if self.state.placement.queues:
            self.emit(_DEMAND_CHANGED)

    def notify(self, text: str) -> None:
        """Tell every client something that its user should know."""
        audience = self.broadcast.audience
        self.record(None, text, logging.INFO if audience else logging.WARNING)
        for channel in audience:
            if not channel.is_behind:
                channel.send(Notice(text))

    def notify_once(self, text: str) -> None:
        if text and self._is_news(text):
            self.notify(text)

    def _is_news(self, text: str) -> bool:
        if text in self.told:
            return False
        if len(self.told) > _LOG_LENGTH:
            self.told.clear()
        self.told.add(text)
        return True

    def turn_away(self, node: Node) -> None:
        self.channels[node].send(Goodbye())
        self.channels[node].close()

    def hang_up_on(self, node: Node, reason: str) -> None:
        if channel := self.channels.get(node):
            self.disconnect_reasons[node] = reason
            # A frozen node keeps them open, and its tasks' locks would never be free.
            for client in [each for each, home in self.clients.items() if home is node]:
                client.abort()
            channel.abort()

    def record(self, worker_name: Any, text: str, level: int = logging.INFO) -> None:
        self.log.append(LogEntry(time.time(), worker_name, text, level))
        logger.log(level, "%s", text)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on the workers, or on where blobs are."""
        if not self.closing and not condition():
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = condition
            try:
                await waiter
            finally:
                del self._waiters[waiter]

    @functools.cached_property
    def shared(self) -> "Shared":
        from tidemill.scheduler.driver.shared import Shared  # Most clusters never need it.

        return Shared(self.state.graph)

    async def until_workers(self, count: float) -> str:
        """Returns why they will not come, if they will not."""
        workers, supply = self.state.roster.workers, self.state.supply
        supply.awaited += 1
        try:
            await self.until(
                lambda: len(workers) >= count or (supply.breakdown and supply.expected < count)
            )
        finally:
            supply.awaited -= 1
        return "" if len(workers) >= count else supply.breakdown

    def check_waiters(self) -> None:
        for waiter, condition in self._waiters.items():
            if not waiter.done() and (self.closing or condition()):
                waiter.set_result(None)

    async def retire(
        self, groups: Sequence[list[WorkerState]], *, force: bool = False, wait: bool = True
    ) -> list[WorkerState]:
        """Retire each group of workers as one, and return those that left."""
        live = self.state.roster.workers
        groups = [[each for each in group if each.address in live] for group in groups]
        for group in groups:
            self.state.retire(group, force=force, wait=wait)
        self.settle()
        workers = [worker for group in groups for worker in group]
        await self.until(lambda: not any(each in self.state.retirements.of for each in workers))
        return [worker for worker in workers if worker.address not in live]

    def call(self, worker: WorkerState, pickled: bytes) -> asyncio.Future[Outcome | None]:
        """Run a function in a worker, beside its tasks."""
        return self._ask(worker, CallInWorker(worker.address, next(self._call_ids), pickled))

    def restart_worker(self, worker: WorkerState) -> asyncio.Future[Outcome | None]:
        return self._ask(worker, RestartWorker(worker.address, next(self._call_ids)))

    def read_stacks(self, worker: WorkerState) -> asyncio.Future[Outcome | None]:
        return self._ask(worker, ReadStacks(worker.address, next(self._call_ids)))

    def set_sampling(self, worker: WorkerState, is_on: bool) -> asyncio.Future[Outcome | None]:
        return self._ask(worker, SetSampling(worker.address, next(self._call_ids), is_on))

    def _ask(
        self, worker: WorkerState, order: CallInWorker | RestartWorker | ReadStacks | SetSampling
    ) -> asyncio.Future[Outcome | None]:
        """Ask its supervisor. The result is None if the worker leaves."""
        answer = asyncio.get_running_loop().create_future()
        if worker.address in self.state.roster.workers:
            self.calls.setdefault(worker, {})[order.call] = answer
            self.channels[worker.node].send(order)
        else:
            answer.set_result(None)
        return answer

    async def _expire(self) -> None:
        await asyncio.sleep(_EXPIRY_SECONDS)
        if not self.closing:
            expire_nodes(self.state, time.monotonic())
            self.settle()

    def _spread_news(self) -> None:
        state = self.state
        notices, changes, state.notices, state.membership = state.notices, state.membership, [], []
        for notice in notices:
            self.notify(notice)
        for change in changes:
            worker = change.worker
            level, text = event_of(change)
            self.record(worker.name, text, level)
            if change.change in ("retired", "lost"):
                self._hang_up(worker)
            self.emit(change)
        self.check_waiters()

    def _hang_up(self, worker: WorkerState) -> None:
        for slot in worker.slots:
            if channel := self.channels.pop(slot, None):
                channel.abort()
        for answer in self.calls.pop(worker, {}).values():
            if not answer.done():
                answer.set_result(None)

    def _obey_as_spill(self, order: StoreOrder) -> None:
        match order:
            case DeleteBlobs(names):
                self.store.delete(names)
            case CopyBlob(name, sources):
                self.background.spawn(self._copy_to_spill(name, sources))
            case _:
                assert_never(order)

    async def _copy_to_spill(self, name: str, sources: Sequence[Source]) -> None:
        problem = await self.store.pull(name, sources)
        if problem is not None and name in self.state.replicas.blobs:
            text = f"Could not take over results, so they are computed again if needed: {problem}"
            if self._is_news(text):  # A lost node may have held thousands.
                self.record(None, text, logging.WARNING)
        self.state.copied(self.state.replicas.spill, name, problem is None)
        if problem is not None:
            self.on_failed_copy(name, problem)
        self.settle()


def event_of(change: Membership) -> tuple[int, str]:
    """Its level and its text, for a log."""
    text = f"Worker {change.worker.name!r} at {change.worker.address} {change.change}"
    return (logging.WARNING, f"{text}: {change.reason}") if change.reason else (logging.INFO, text)
