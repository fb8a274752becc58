"""A campaign on the virtual clock, whose scheduler can be killed between any two of its effects.

The graph, the provisioner, the journal's file and the receipts' files are the real ones. The batch
system and the nodes belong to ``World``, and outlast each ``Scheduler``.
"""

import functools
import math
import random
from pathlib import Path

from tests.simulation.unreliable import UnreliableSite
from tidemill.adaptive.pools import MAIN
from tidemill.campaign.job_journal import JobJournal
from tidemill.cluster.core import events
from tidemill.cluster.core.job_status import EndCause, JobDeferred
from tidemill.cluster.core.job_table import Submit
from tidemill.model import campaigns
from tidemill.protocol.connections import node as orders
from tidemill.protocol.connections.hello import Claim, Comeback
from tidemill.protocol.connections.slot import LabelRuns
from tidemill.protocol.messages import ATTEMPTED, GENERATION, Attempt, Source, WorkerInfo
from tidemill.protocol.receipts import Author, Receipt, ReceiptWriter
from tidemill.scheduler import port
from tidemill.scheduler.core.entities import Node, Slot
from tidemill.scheduler.core.invariants import validate
from tidemill.scheduler.core.state import Rules, SchedulerState
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.keeping.keeping import Keeping, next_generation
from tidemill.scheduler.keeping.recovery import Arrival
from tidemill.simulation.batch_system import BatchSystem
from tidemill.simulation.clock import Clock, Link
from tidemill.simulation.cluster import simulated_shape
from tidemill.simulation.workers import SimulatedSlot

EPOCH = 1.7e9
PATIENCE = 600.0
STORE = Source("tcp://scheduler:1", "scheduler", "")
SAVE_SECONDS, SWEEP_SECONDS = 0.5, 30.0


class Killed(BaseException):
    pass


class World:
    def __init__(self, folder, partition, rule, compute, seed, faults=0.0):
        self.folder, self.partition, self.rule, self.compute = folder, partition, rule, compute
        self.clock, self.chance, self.faults = Clock(), random.Random(seed), faults
        self.latency = self.chance.choice([1e-4, 0.01, 0.2])
        self.stores = {STORE.address: {}}
        self.jobs = Jobs(self, lambda: self.tell(events.JobsChanged()))
        self.scheduler = None
        self.is_disk_full = False
        self.on_start = self.on_end = lambda *_: None

    def start(self, fuse=math.inf, loses_power=False):
        self.scheduler = Scheduler(self, fuse, loses_power)
        self.scheduler.do(self.scheduler.start)

    def tell(self, event):
        if scheduler := self.scheduler:
            scheduler.after(0, lambda: scheduler.site.handle(event))

    def new_link(self):
        return Link(self.clock, self.chance, self.latency)

    def kill_node(self, machine, then):
        machine.halt()
        self.clock.at(machine.up.clear_at, then)


class Jobs(BatchSystem):
    def end_job_of(self, node):
        """A machine ends its own job."""

    def _connect(self, allocation):
        if allocation.id in self.alive:
            allocation.node = Machine(self._cluster, allocation)
            allocation.node.look()


class Machine:
    """A job's node, which does as a supervisor does."""

    def __init__(self, world, allocation):
        self.world, self.allocation, self.token = world, allocation, allocation.job.token
        self.source = Source(f"tcp://node{allocation.id}:1", f"node{allocation.id}", "")
        self.store = world.stores[self.source.address] = {}
        self.up, self.down = world.new_link(), world.new_link()
        self.workers, self.scheduler, self.node = {}, None, None
        self.born = self.idle_since = world.clock.now
        self.is_alive, self.has_started = True, False

    def look(self):
        world = self.world
        if not self.is_alive or self.scheduler:
            return
        if any(each.running for each in self.workers.values()):
            self.idle_since = world.clock.now
        if world.scheduler:
            self.connect(world.scheduler)
        elif world.clock.now > self.idle_since + PATIENCE:
            self.exit()
        else:
            world.clock.after(world.chance.choice([1, 3, 5, 70]), self.look)

    def connect(self, scheduler):
        age, self.scheduler, comeback = self.world.clock.now - self.born, scheduler, None
        if self.workers:
            runs = [each.running for each in self.workers.values()]
            comeback = Comeback(list(self.workers), runs, list(self.store))
        scheduler.machines.append(self)
        scheduler.hear(self.up, lambda: scheduler.welcome(self, age, comeback))

    def welcomed(self, scheduler):
        world = self.world
        if scheduler is not self.scheduler or not self.is_alive:
            return
        if not self.has_started:
            self.has_started = True
            for index, name in enumerate(self.allocation.job.seat.workers):
                worker = Worker(self, f"{self.source.address}/{index}", name)
                self.workers[worker.info.address] = worker
        for worker in self.workers.values():
            delay = world.chance.choice([0] * 8 + [2, 15]) * bool(worker.has_run)
            world.clock.after(delay, functools.partial(worker.join, scheduler))

    def lose_scheduler(self):
        lost, self.scheduler, self.idle_since = self.scheduler, None, self.world.clock.now
        for worker in self.workers.values():
            worker.recall((lost.state.generation + 1) * GENERATION - 1)
            worker.scheduler = None
        self.world.clock.after(0.05, self.look)

    def obey(self, order):
        match order:
            case orders.DeleteBlobs(names):
                for name in names:
                    self.store.pop(name, None)
            case orders.StopRun(address, _, run) if address in self.workers:
                self.workers[address].interrupt(run)
            case orders.RecallRuns(address, _, epoch) if address in self.workers:
                self.workers[address].recall(epoch)
            case orders.StopWorker(address) if address in self.workers:
                self.workers.pop(address).halt()
                if not self.workers:
                    self.exit()
            case orders.CopyBlob(name, sources):
                self.pull(name, sources, is_ordered=True)

    def pull(self, name, sources, is_ordered=False):
        had_it = name in self.store
        has_it = copy(self.world, self.store, name, sources)
        if (is_ordered or has_it != had_it) and (scheduler := self.scheduler):
            scheduler.hear(self.up, lambda: scheduler.copied(self, name, has_it))
        return has_it

    def exit(self):
        self.world.jobs.end(self.allocation, EndCause.ITSELF)

    def halt(self):
        self.is_alive = False
        del self.world.stores[self.source.address]
        for worker in self.workers.values():
            worker.halt()
        if scheduler := self.scheduler:
            scheduler.hear(self.up, lambda: scheduler.lose(self))


def copy(world, store, name, sources):
    for source in sources:
        if name in world.stores.get(source.address, ()):
            store[name] = world.stores[source.address][name]
    return name in store


class Worker(SimulatedSlot):
    """It has one slot, which writes receipts and claims its run from a new scheduler."""

    def __init__(self, machine, address, name):
        self.machine, self.world = machine, machine.world
        self.clock, self.stores, self.compute = (
            machine.world.clock,
            self.world.stores,
            self._compute,
        )
        partition = machine.allocation.partition
        shape = simulated_shape(partition.cores, 1, {"walltime": partition.walltime})
        pooled = shape.pooled(free_disk=10**12)
        self.info = WorkerInfo(
            address, machine.source.address, name, 1, 0, shape.offer, {}, 0, pooled
        )
        author = Author(machine.token, address, name, machine.source.host)
        self.receipts = ReceiptWriter(str(self.world.folder / campaigns.RECEIPTS), author)
        self.scheduler, self.labels, self.attempt, self.has_run = None, {}, None, False
        super().__init__(self, machine.source.address, machine.up, {})

    def new_link(self):
        return self.world.new_link()

    def pull(self, address, name, sources):
        return self.machine.pull(name, sources)

    def join(self, scheduler):
        if self.alive and scheduler is self.machine.scheduler:
            self.scheduler, claim = scheduler, None
            if self.running:
                task, number = self.labels.get(self.running, (0, 0))
                claim = Claim(self.running, task, number, self.clock.now - self.began, None)
            # What it says next must not overtake this.
            scheduler.hear(self._supervisor, lambda: scheduler.admit(self, claim))
            self.up.clear_at = max(self.up.clear_at, self._supervisor.clear_at)

    def halt(self):
        self.alive = False
        if self.running and self.attempt:
            self.world.on_end(self.attempt, None, self.machine)
        self.receipts.close()

    def receive(self, message):
        if isinstance(message, LabelRuns):
            self.labels.update({run: (task, number) for run, task, number in message.labels})
        else:
            super().receive(message)

    def _compute(self, payload, inputs):
        if task := self.labels.get(self.running, (0,))[0]:
            self.attempt = Attempt(task, self.labels[self.running][1], EPOCH + self.clock.now)
            self.receipts.add(Receipt(self.running, self.attempt, None))
            self.world.on_start(self.attempt, payload)
        return self.world.compute(payload, inputs)

    def _start(self, *run):
        self.began, self.has_run = self.clock.now, True
        return super()._start(*run)

    def _record(self, run, seconds, outcome):
        if self.attempt:
            attempt, self.attempt = self.attempt._replace(ended=EPOCH + self.clock.now), None
            self.receipts.add(Receipt(run, attempt, outcome))
            self.world.on_end(attempt, outcome, self.machine)
            outcome = (ATTEMPTED, attempt, outcome)
        super()._record(run, seconds, outcome)

    def report(self, _, link, report, details):
        if scheduler := self.scheduler:
            if report == "stalled":
                details = (*details[:2], details[2] + scheduler.offset)
            scheduler.hear(link, lambda: scheduler.take(self, report, details))


class FragileJournal(Journal):
    def __init__(self, scheduler):
        super().__init__(scheduler.world.folder)
        self.scheduler, self.log, self.synced = scheduler, Path(f"{self.path}-wal"), b""

    def _write(self, *changes):
        if self.scheduler.world.is_disk_full:
            raise OSError("The disk is full.")
        self.scheduler.may_die()
        super()._write(*changes)
        if self._is_durable:
            self.synced = self.log.read_bytes()
        self.scheduler.may_die()

    def crash(self, chance):
        """Leave the files as they are now. With ``chance``, what was not synced may be lost."""
        if not self.log.exists():
            self.close()
            return
        database, log = self.path.read_bytes(), self.log.read_bytes()
        self.close()
        if chance and log:
            is_same_log = log[:32] == self.synced[:32]
            safe = len(self.synced) if is_same_log else 0
            assert not is_same_log or log.startswith(self.synced), "The log has been used again."
            log = log[: chance.randint(safe, len(log))]
        self.path.write_bytes(database)
        self.log.write_bytes(log)


class Scheduler:
    """One life of the process. It is also its own clock, which starts anywhere, as after a boot."""

    def __init__(self, world, fuse, loses_power):
        self.world, self.fuse, self.loses_power = world, fuse, loses_power
        self.clock, self.offset = self, world.chance.choice([0, 1e5, -world.clock.now])
        self.state = SchedulerState(Rules(1000), STORE)
        self.machines, self.nodes, self.slots, self.early = [], {}, {}, {}
        self.journal, self.is_alive, self.swept = FragileJournal(self), True, world.clock.now
        self.on_event, self.on_settled = lambda _: None, lambda: None

    @property
    def now(self):
        return self.world.clock.now + self.offset

    def unix_time(self, moment=None):
        return EPOCH + (self.world.clock.now if moment is None else moment - self.offset)

    def at(self, when, action):
        self.world.clock.at(when - self.offset + 1e-9, lambda: self.do(action))

    def after(self, delay, action):
        self.at(self.now + delay, action)

    def hear(self, link, action):
        link.send(lambda: self.do(action))

    def do(self, action):
        """Returns whether it lived to the end of that."""
        if self.is_alive:
            try:
                action()
                self.settle()
            except Killed:
                self.die()
        return self.is_alive

    def may_die(self):
        self.fuse -= 1
        if self.fuse < 0:
            raise Killed

    def die(self):
        world, self.is_alive = self.world, False
        world.scheduler = None
        self.journal.crash(world.chance if self.loses_power else None)
        for machine in self.machines:
            machine.down.send(machine.lose_scheduler)

    def start(self):
        self.journal.open()
        self.jobs = JobJournal(self.journal)
        generation = next_generation(self.journal)
        self.keeping = keeping = Keeping(self.state, self.journal, generation, self.unix_time)
        keeping.kept.restore()
        keeping.recovery.begin(self.jobs.with_workers, self.now)
        self.adoption = self.jobs.adoption(generation, self.unix_time(), 300, False)
        self.site = JournalledSite(self)
        self.save()

    def save(self):
        keeping, kept, table = self.keeping, self.keeping.kept, self.site.provisioner.table
        keeping.recovery.review(table.jobs.__contains__, self.now)
        self.settle()
        try:
            if kept.large:
                for blob in kept.copy_large():
                    kept.stored(blob)
            kept.commit()
            self.state.holds.discard("disk")
            if self.world.clock.now > self.swept + SWEEP_SECONDS:
                self.swept = self.world.clock.now
                keeping.sweep_receipts()
        except OSError:
            self.state.holds.add("disk")
        is_quiet = not (kept.unfinished or self.state.holds)
        self.after(SAVE_SECONDS * (1 + 20 * is_quiet), self.save)

    def settle(self):
        state, kept = self.state, self.keeping.kept
        state.lifetimes.now = self.now
        for peer, message in (messages := state.settle()):
            if peer is kept.holder:
                kept.hear(message.news)
            elif peer is state.replicas.spill:
                self.obey_at_home(message)
            elif isinstance(peer, Node) and (machine := self.nodes.get(peer)):
                self.may_die()
                machine.down.send(functools.partial(machine.obey, message))
            elif isinstance(peer, Slot) and (worker := self.slots.get(peer)):
                self.may_die()
                worker.down.send(functools.partial(worker.receive, message))
        changes, state.membership = state.membership, []
        if messages or changes:
            validate(state)
        has_demand, state.placement.enqueued = (
            state.placement.enqueued and state.placement.queues,
            0,
        )
        for event in [*changes, *[port.DemandChanged()] * bool(has_demand)]:
            self.on_event(event)
        self.on_settled()

    def obey_at_home(self, order):
        store, spill = self.world.stores[STORE.address], self.state.replicas.spill
        match order:
            case orders.CopyBlob(name, sources):
                has_it = copy(self.world, store, name, sources)
                self.after(0.1, lambda: self.state.copied(spill, name, has_it))
            case orders.DeleteBlobs(names):
                for name in set(names) - self.keeping.kept.files:
                    store.pop(name, None)

    def node_of(self, machine):
        return next((node for node, each in self.nodes.items() if each is machine), None)

    def welcome(self, machine, age, comeback):
        node = self.state.add_node(machine.source, False, machine.token)
        self.nodes[node] = machine
        machine.down.send(lambda: machine.welcomed(self))
        self.keeping.recovery.node_joined(node, age, comeback, self.now)
        self.on_event(port.NodeJoined(node))

    def hang_up(self, node):
        machine = self.nodes[node]
        machine.down.send(machine.exit)

    def lose(self, machine):
        if node := self.node_of(machine):
            del self.nodes[node]
            for worker in machine.workers.values():
                self.early.pop(worker, None)
            self.keeping.recovery.node_left(node)
            self.on_event(port.NodeLeft(node, in_order=not node.workers))
            self.state.remove_node(node, "was lost with its node")

    def copied(self, machine, name, has_it):
        if node := self.node_of(machine):
            self.state.copied(node, name, has_it)

    def admit(self, worker, claim):
        def join():
            if worker not in self.early:
                return None
            assert worker.info.name not in self.state.roster.by_name, "Two have one name."
            joined = self.state.add_worker(worker.info)
            self.slots[joined.slots[0]] = worker
            return joined

        def carry_on():
            for report in self.early.pop(worker):
                self.take(worker, *report)

        if node := self.node_of(worker.machine):
            self.early[worker], recovery = [], self.keeping.recovery
            if recovery.expects(node, worker.info.address):
                recovery.worker_back(node, Arrival(worker.info, [claim], join, carry_on), self.now)
            elif join():
                carry_on()

    def take(self, worker, report, details):
        if worker in self.early:
            self.early[worker].append((report, details))
        elif known := self.state.roster.workers.get(worker.info.address):
            getattr(self.state.runs, report)(known.slots[0], *details)


class JournalledSite(UnreliableSite):
    def __init__(self, scheduler):
        world = scheduler.world
        faults = {"faults": world.faults, "seed": world.chance.random()}
        super().__init__(scheduler, {MAIN: world.partition}, world.rule, **faults)

    def begin(self):
        self.jobs = self.cluster.world.jobs
        self.handle(self.cluster.adoption)
        super().begin()

    def decide(self, event):
        instructions = super().decide(event)
        self.write_jobs()
        return instructions

    def write_jobs(self):
        scheduler = self.cluster
        try:
            scheduler.jobs.follow(self.provisioner.table, scheduler.now, scheduler.unix_time())
        except OSError as error:
            return JobDeferred(str(error))

    def ask_batch_system(self, instruction):
        if isinstance(instruction, Submit) and (refusal := self.write_jobs()):
            return events.Submitted(instruction, refusal)
        self.cluster.may_die()
        answer = super().ask_batch_system(instruction)
        self.cluster.may_die()
        return answer

    def _carry_out(self, instruction):
        super()._carry_out(instruction)
        if isinstance(instruction, port.TurnAway):
            self.cluster.hang_up(instruction.node)
        elif isinstance(instruction, port.EndJob):
            for node in self.cluster.state.nodes_of(instruction.token):
                self.cluster.hang_up(node)
