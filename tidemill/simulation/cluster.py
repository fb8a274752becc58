"""A scheduler's state, one client and any number of simulated nodes, on one virtual clock."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tidemill.model.keys import Key
from tidemill.model.resources import Offer
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.client import Outcomes
from tidemill.protocol.connections.control import ForgetValues
from tidemill.protocol.connections.node import (
    TO_NODE,
    CopyBlob,
    Death,
    DeleteBlobs,
    FetchAhead,
    RecallRuns,
    StopRun,
    ToNode,
)
from tidemill.protocol.messages import PENDING, STORED, Call, Outcome, Source, WorkerInfo
from tidemill.scheduler.core.entities import ClientState, Node, Options, Slot, WorkerState
from tidemill.scheduler.core.invariants import validate
from tidemill.scheduler.core.state import Rules, SchedulerState
from tidemill.scheduler.port import DemandChanged, NodeJoined, NodeLeft, SchedulerEvent
from tidemill.simulation.clock import Clock, Link
from tidemill.simulation.workers import Report, Result, SimulatedSlot

_PLAIN = Options()


def simulated_shape(
    workers: int, threads: int, resources: Offer, nodes: int = 1, memory: float = 1.0
) -> WorkerShape:
    """``memory`` is in GiB."""
    return WorkerShape(threads, 0, memory * 2**30, resources, workers, nodes, shares_memory=True)


class SimulatedCluster:
    """For each run, ``compute`` is given the task's payload and the values of its inputs."""

    def __init__(
        self,
        compute: Callable[[bytes, list[bytes]], Result],
        rules: Rules | None = None,
        *,
        seed: int = 0,
        latency: float = 1e-4,
        check_invariants: bool = True,
    ) -> None:
        self.compute = compute
        self.clock = Clock()
        spill = Source("tcp://scheduler:1", "scheduler", "")
        self.state = SchedulerState(rules or Rules(), spill)
        self.client = ClientState()
        self.outcomes: dict[Key, Outcome] = {}  # The client's latest news of each key.
        self.stores: dict[str, dict[str, bytes]] = {spill.address: {}}
        self.on_outcome: Callable[[Key], None] = lambda _: None
        self.on_event: Callable[[SchedulerEvent], None] = lambda _: None
        self.on_settled: Callable[[], None] = lambda: None
        self._chance = random.Random(seed)
        self._latency = latency
        self._check_invariants = check_invariants
        self._function = self.state.define_function(b"", is_stateless=True)
        self._numbers = itertools.count()
        self._infos: dict[WorkerState, WorkerInfo] = {}
        self._slots: dict[Slot, SimulatedSlot] = {}
        self._played: dict[SimulatedSlot, Slot] = {}
        self._links = {spill.address: (self.new_link(), self.new_link())}

    def submit(self, calls: Sequence[Call], kind: str = "task", options: Options = _PLAIN) -> None:
        """Each call is a key, a payload and the keys of its inputs."""
        self.state.submit(self.client, self._function, kind, options, calls)
        self.settle()

    def submit_all(self, batches: Iterable[tuple[str, Options, Sequence[Call]]]) -> None:
        """Calls of several kinds that arrive in one message."""
        for kind, options, calls in batches:
            self.state.submit(self.client, self._function, kind, options, calls)
        self.settle()

    def release(self, keys: Sequence[Key]) -> None:
        self.state.release(self.client, keys)
        self.settle()
        for key in keys:
            self.outcomes.pop(key, None)

    def value(self, key: Key) -> bytes | None:
        """What the client would get, or None if there is no value."""
        outcome = self.outcomes.get(key, (PENDING,))
        if isinstance(outcome, bytes):
            return outcome
        if outcome[0] != STORED:
            return None
        return self.stores[self.state.replicas.blobs[outcome[1]].sources[0].address][outcome[1]]

    def add_node(
        self,
        workers: int | Sequence[str] = 1,
        threads: int = 1,
        resources: Offer | None = None,
        ends: float = math.inf,
        job: str = "",
        nodes: int = 1,
    ) -> list[WorkerState]:
        """``workers`` is their number or their names, and ``ends`` is when their job does."""
        node = self.connect_node(job)
        if ends < math.inf:
            self.state.lifetimes.now = self.clock.now
            self.state.lifetimes.set(node, ends, self.state.nodes.values())
        host = node.source.host
        names = [f"{host}-{n}" for n in range(workers)] if isinstance(workers, int) else workers
        return self.add_workers(node, names, threads, resources or {}, nodes)

    def connect_node(self, job: str) -> Node:
        host = f"node{next(self._numbers)}"
        address = f"tcp://{host}:1"
        node = self.state.add_node(Source(address, host, ""), persistent=False, job=job)
        self.stores[address] = {}
        self._links[address] = (self.new_link(), self.new_link())
        self.on_event(NodeJoined(node))
        return node

    def add_workers(
        self,
        node: Node,
        names: Sequence[Hashable],
        threads: int,
        resources: Offer,
        nodes: int = 1,
        memory: float = 1.0,
    ) -> list[WorkerState]:
        address = node.source.address
        shape = simulated_shape(len(names), threads, resources, nodes, memory)
        offer, pooled, added = shape.offer, shape.pooled(free_disk=10**12), []
        for index, name in enumerate(names):
            info = WorkerInfo(f"{address}/{index}", address, name, threads, 0, offer, {}, 0, pooled)
            added.append(self._add_worker(info))
        self.settle()
        return added

    def kill_worker(self, worker: WorkerState, *, restart: bool = False) -> None:
        """Its process dies. Its supervisor, and what that stores, live on."""
        slots = self._halt(worker)

        def report_exit() -> None:
            if worker.address in self.state.roster.workers:
                for slot, simulated in zip(worker.slots, slots, strict=False):
                    self.state.runs.results(slot, simulated.unsent)
                self.state.remove_worker(
                    worker, [each.running for each in slots], Death("was killed")
                )
                self.settle()
                if restart and not worker.retiring and worker.node.source.address in self.stores:
                    address = f"{worker.node.source.address}/{next(self._numbers)}b"
                    self._add_worker(self._infos[worker]._replace(address=address))
                    self.settle()
                elif worker.node.job and not worker.node.workers:  # Its supervisor is done.
                    self.kill_node(worker.node)

        if slots:
            self.clock.at(max(each.up.clear_at for each in slots) + self._latency, report_exit)

    def kill_node(self, node: Node, then: Callable[[], None] = lambda: None) -> None:
        """``then`` is called once the scheduler has noticed."""

        def remove() -> None:
            self.on_event(NodeLeft(node, in_order=not node.workers))
            self.state.remove_node(node, "was lost with its node")

        up, _ = self._links[node.source.address]
        if self.stores.pop(node.source.address, None) is not None:
            for worker in node.workers:
                self._halt(worker)
            self.tell_scheduler(up, remove)
        self.clock.at(up.clear_at, then)

    def settle(self) -> None:
        self.state.lifetimes.now = self.clock.now
        for peer, message in self.state.settle():
            if peer is self.client:
                assert isinstance(message, Outcomes)
                self.outcomes.update(message.news)
                for key, outcome in message.news:
                    if outcome != (PENDING,):
                        self.on_outcome(key)
            elif isinstance(peer, Node):
                obey = functools.partial(self._obey, peer, TO_NODE.parse(message))
                self._links[peer.source.address][1].send(obey)
            elif isinstance(peer, Slot) and (slot := self._slots.get(peer)):
                slot.down.send(functools.partial(slot.receive, message))
        changes, self.state.membership = self.state.membership, []
        for change in changes:
            if change.change == "retired":
                self._halt(change.worker)
                if not change.worker.node.workers:
                    self.kill_node(change.worker.node)
        if self._check_invariants:
            validate(self.state)
        placement = self.state.placement
        has_demand, placement.enqueued = placement.enqueued and placement.queues, 0
        for change in changes:
            self.on_event(change)
        if has_demand:
            self.on_event(DemandChanged())
        self.on_settled()

    def new_link(self) -> Link:
        return Link(self.clock, self._chance, self._latency)

    def tell_scheduler(self, link: Link, event: Callable[[], object]) -> None:
        def arrive() -> None:
            event()
            self.settle()

        link.send(arrive)

    def report(
        self, simulated: SimulatedSlot, link: Link, report: Report, details: Sequence[Any]
    ) -> None:
        slot = self._played[simulated]

        def arrive() -> None:
            if slot.worker.address in self.state.roster.workers:
                getattr(self.state.runs, report)(slot, *details)

        self.tell_scheduler(link, arrive)

    def pull(self, address: str, name: str, sources: Sequence[Source], told: bool = False) -> bool:
        """Get a blob into a node's store. The scheduler hears of a new or an ordered copy."""
        store, spill = self.stores[address], self.state.replicas.spill
        had_it = name in store
        for source in sources:
            if name in self.stores.get(source.address, ()):
                store[name] = self.stores[source.address][name]
        has_it = name in store
        if told or has_it != had_it:
            node = self.state.nodes.get(address, spill)
            self.tell_scheduler(
                self._links[address][0], lambda: self.state.copied(node, name, has_it)
            )
        return has_it

    def _add_worker(self, info: WorkerInfo) -> WorkerState:
        worker = self.state.add_worker(info)
        self._infos[worker] = info
        held: dict[str, bytes] = {}
        for slot in worker.slots:
            self._slots[slot] = SimulatedSlot(self, info.node, self._links[info.node][0], held)
            self._played[self._slots[slot]] = slot
        return worker

    def _obey(self, node: Node, order: ToNode) -> None:
        """Workers join and leave through the scheduler's state, so other orders need nothing."""
        if (store := self.stores.get(node.source.address)) is None:
            return
        match order:
            case DeleteBlobs(names):
                for name in names:
                    store.pop(name, None)
            case CopyBlob(name, sources):
                self.pull(node.source.address, name, sources, told=True)
            case FetchAhead(wanted):
                for name, sources, _ in wanted:
                    self.pull(node.source.address, name, sources)
            case ForgetValues(address, names) if slot := self._slot_at(address, 0):
                for name in names:
                    slot.held.pop(name, None)
            case StopRun(address, index, run) if slot := self._slot_at(address, index):
                slot.interrupt(run)
            case RecallRuns(address, index, epoch) if slot := self._slot_at(address, index):
                slot.recall(epoch)

    def _slot_at(self, address: str, index: int) -> SimulatedSlot | None:
        worker = self.state.roster.workers.get(address)
        return None if worker is None else self._slots.get(worker.slots[index])

    def _halt(self, worker: WorkerState) -> list[SimulatedSlot]:
        slots = [self._slots.pop(slot) for slot in worker.slots if slot in self._slots]
        for slot in slots:
            slot.alive = False
        return slots
