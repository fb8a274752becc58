"""Everything that a scheduler knows and decides. No I/O and no clock.

Each public method, here and of ``runs``, is an event. After one or more, ``settle`` returns what
to tell whom.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidemill.model.keys import Key
from tidemill.model.resources import (
    ALONE_IN_WORKER,
    ALONE_ON_NODE,
    DEADLINE,
    Offer,
    deadline_of,
    of_pool,
)
from tidemill.protocol.connections.client import Outcomes
from tidemill.protocol.connections.node import Death, StopWorker, ToNode
from tidemill.protocol.failures import out_of_time
from tidemill.protocol.messages import (
    CANCELLED,
    GENERATION,
    INLINE_LIMIT,
    ORDINARY,
    PRIVATE,
    STORED,
    UNKNOWN,
    Call,
    Failure,
    Lineage,
    Outcome,
    PartsRead,
    Source,
    WorkerInfo,
)
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.actors import Actors
from tidemill.scheduler.core.blame import Blame
from tidemill.scheduler.core.checkpoints import Checkpoints
from tidemill.scheduler.core.durations import Durations
from tidemill.scheduler.core.entities import (
    MEMORY,
    QUEUED,
    Blob,
    ClientState,
    Constraint,
    Function,
    Instruction,
    Node,
    Options,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.graph import TaskGraph
from tidemill.scheduler.core.lifetimes import JobTerms, Lifetimes
from tidemill.scheduler.core.placement.placement import Placement
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.replicas import Replicas
from tidemill.scheduler.core.residents import Residents
from tidemill.scheduler.core.retirement import Retirements
from tidemill.scheduler.core.runs import Runs
from tidemill.scheduler.core.stages import Stages
from tidemill.scheduler.core.supply import Supply
from tidemill.scheduler.core.whereabouts import Whereabouts

# Values no larger than a blob's own record stay inline even when the budget is spent.
_ALWAYS_INLINE = 256
_SHORT_GRACE_SECONDS = 1.5
_NOWHERE = Source("", "", "")


@dataclass(frozen=True)
class Rules:
    allowed_failures: int = 3
    saturation: float = 1.1
    unknown_duration: float = 0.5
    durations: Mapping[str, float] = field(default_factory=dict)
    inline_budget: int = 2**28
    spill_quota: int = 10**11
    memory_ceiling: float | None = None


@dataclass(frozen=True)
class Membership:
    """A change to the workers, for whoever started them."""

    worker: WorkerState
    change: str  # "joined", "retired", "lost" or "stays"
    reason: str = ""


@dataclass
class _Job:
    """A batch job whose verdict is still to come."""

    terms: JobTerms
    suspects: list[tuple[Task, WorkerState]] = field(default_factory=list)  # Of its lost nodes.


class SchedulerState:
    def __init__(self, rules: Rules, spill: Source = _NOWHERE) -> None:
        self._inline_budget = rules.inline_budget
        self._outbox: list[Instruction] = []
        self.nodes: dict[str, Node] = {}
        self._jobs: dict[str, _Job] = {}
        self._nodes_of: dict[str, list[Node]] = {}
        self.roster = Roster()
        self.durations = Durations(rules.durations, rules.unknown_duration)
        self.lifetimes = Lifetimes(self.durations)
        self.stages = Stages()
        self.residents = Residents(self._outbox)
        self.placement = Placement(
            self.roster, self.stages, self.lifetimes, self.residents, self._outbox
        )
        self.deadlines = self.placement.deadlines
        self.placement.batcher.set_saturation(rules.saturation)
        self.replicas = Replicas(Node(spill, persistent=True), self._outbox)
        self.graph = TaskGraph(self.placement, self.replicas, self.residents, self.stages)
        self._checkpoints = Checkpoints(self.graph, self.replicas)
        self.whereabouts = Whereabouts(self.roster, self.replicas, self.residents)
        self.actors = Actors(
            self.graph,
            self.roster,
            self.placement,
            self.replicas,
            self.residents,
            self.define_function,
            self._outbox,
        )
        self.retirements = Retirements(
            self.nodes, self.placement, self.replicas, self.actors, rules.spill_quota
        )
        self.supply = Supply()
        self.blame = Blame(
            self.graph, self.roster, self.supply, rules.allowed_failures, rules.memory_ceiling
        )
        self.runs = Runs(
            self.graph,
            self.placement,
            self.replicas,
            self.residents,
            self.actors,
            self.blame,
            self._outbox,
        )
        # The driver empties these two.
        self.membership: list[Membership] = []
        self.notices: list[str] = []  # For the people at the clients.
        self._function_ids = itertools.count(1)
        self._shares_inputs = False
        self.generation = 0  # How many schedulers its campaign has had before.
        self.holds: set[str] = set()  # While there is any reason in it, no task is started.

    @property
    def inline_limit(self) -> int:
        """The largest value that may be kept in memory now. Others are files."""
        return INLINE_LIMIT if self.graph.inline_bytes < self._inline_budget else _ALWAYS_INLINE

    def settle(self) -> list[Instruction]:
        """Draw the consequences of the events so far."""
        placement, outbox = self.placement, self._outbox
        while concluded := self.retirements.concluded():
            for worker in list(concluded[0].workers):
                self._conclude_retirement(worker, concluded[0].refusal)
        if self.graph.left_behind >= self._checkpoints.due_at:
            self._checkpoints.look()
        placement.batcher.inline_limit = self.inline_limit
        if not self.holds:
            placement.dispatch()
        while placement.new_constraints:
            self._review(placement.new_constraints.pop())
        if self.actors.reviving:
            self.actors.review()
        self.replicas.flush()
        self.residents.flush()
        for client, news in self.graph.news.items():
            outbox.append((client, Outcomes(client.batch, news)))
        self.graph.news.clear()
        instructions = outbox.copy()
        outbox.clear()
        return instructions

    def begin_generation(self, number: int) -> None:
        """So that workers can never take what it says for something that a predecessor said."""
        self.generation, first = number, number * GENERATION
        self.placement.batcher.last_run = first
        self._function_ids, self.residents.numbers = (
            itertools.count(first + 1),
            itertools.count(first),
        )

    def tell_node(self, node: Node, message: ToNode) -> None:
        self._outbox.append((node, message))

    # Clients

    def define_function(self, pickled: bytes, is_stateless: bool) -> Function:
        return Function(next(self._function_ids), pickled, is_stateless)

    def submit(
        self,
        client: ClientState,
        function: Function,
        kind_name: str,
        options: Options,
        calls: Iterable[Call],
        carried: Sequence[Key] = (),
        parts: PartsRead | None = None,
    ) -> None:
        graph, kind = self.graph, self.durations.kind(kind_name)
        tasks, may_be_refused = graph.tasks, bool(options.constraint.needs)
        condemned = self.blame.condemned if client.is_nested else None
        deadline = deadline_of(options.constraint.needs) if self.deadlines.of else 0.0
        for key, payload, dependency_keys in calls:
            if deadline:
                self.bring_forward(deadline, (key, *dependency_keys))
            if key in tasks and (task := graph.reusable(key, options.lineage.origin)):
                graph.want(task, client)
                continue
            try:
                dependencies = (
                    tuple(map(tasks.__getitem__, dependency_keys)) if dependency_keys else ()
                )
            except KeyError as gone:
                graph.tell(client, key, (CANCELLED, f"its input {gone} was cancelled or released"))
                continue
            task = Task(key, kind, function, payload, dependencies, options, parts)
            graph.add(task, client)
            if carried:
                graph.carry(task, carried, in_value=False)
            if condemned and key in condemned:
                graph.fail(task, condemned.pop(key))
            elif may_be_refused:
                if refusal := self.supply.refusal(task, self.roster):
                    graph.fail(task, refusal)
                may_be_refused = refusal is not None  # The others have the same needs.

    def submit_actors(
        self,
        client: ClientState,
        function: Function,
        kind_name: str,
        options: Options,
        calls: Iterable[Call],
        carried: Sequence[Key] = (),
        parts: PartsRead | None = None,
    ) -> None:
        for call in calls:
            chosen, worker = self.actors.spread(options)
            self.submit(client, function, kind_name, chosen, [call], carried, parts)
            self.actors.expect(self.graph.tasks.get(call[0]), worker)

    def share_inputs(self) -> None:
        """On every worker, from now on."""
        self._shares_inputs = True
        for worker in self.roster.workers.values():
            worker.shares_inputs = True

    def bring_forward(self, deadline: float, keys: Iterable[Key]) -> None:
        """Work that a nearer deadline needs must not wait for a cheaper hour of its own."""
        for task in self.deadlines.overtaken(deadline, self.known(keys)):
            needs = {**dict(task.options.constraint.needs), DEADLINE: deadline}
            self.deadlines.hand_over(task)
            self.graph.change_needs(task, tuple(sorted(needs.items())))

    def provide(
        self,
        client: ClientState,
        key: Key,
        outcome: Outcome,
        workers: tuple[Any, ...] | None,
        lineage: Lineage = UNKNOWN,
        carried: Sequence[Key] = (),
        sharing: int = ORDINARY,
    ) -> None:
        """Take a value, or a failure, from a client. ``workers`` get a copy; none named, all."""
        graph, spill = self.graph, self.replicas.spill
        # The key of a piece of a call is made from its content, so even an ancestor will do.
        task = graph.tasks.get(key)
        if sharing != PRIVATE or task is None or task.state is not MEMORY:
            task = graph.reusable(key, lineage.origin)
        if task is not None:
            graph.want(task, client)
            if not isinstance(outcome, bytes) and outcome[0] == STORED:
                self.replicas.delete_file(spill, outcome[1])
        else:
            where = Constraint(workers=workers or (), loose=workers == ())
            options = Options(constraint=where, lineage=lineage, sharing=sharing)
            task = Task(key, self.durations.kind("data"), None, b"", (), options)
            graph.add(task, client)
            if carried:
                graph.carry(task, carried, in_value=True)
            if isinstance(outcome, bytes) or outcome[0] == STORED:
                graph.finish(task, self.runs.keep(task, outcome, spill))
            else:
                graph.fail(task, Failure(*outcome[1]))
        if workers is not None and isinstance(task.value, Blob):
            chosen = self.roster.named(workers) if workers else self.roster.workers.values()
            for node in dict.fromkeys(worker.node for worker in chosen):
                self.replicas.copy(task.value, node)

    def want(self, client: ClientState, keys: Iterable[Key]) -> None:
        for key in keys:
            if task := self.graph.tasks.get(key):
                self.graph.want(task, client)
            else:
                self.graph.tell(client, key, (CANCELLED, "the scheduler no longer has it"))

    def carry_in_result(self, address: str, run: int, keys: Sequence[Key]) -> None:
        worker = self.roster.workers.get(address)
        if worker is not None and (task := worker.runs().get(run)) and task.run == run:
            self.graph.carry(task, keys, in_value=True)

    def release(self, client: ClientState, keys: Iterable[Key]) -> None:
        self.graph.unwant(self.known(keys), client)

    def fire_and_forget(self, keys: Iterable[Key]) -> None:
        for task in self.known(keys):
            self.graph.want(task, self.graph.keeper)

    def cancel(self, client: ClientState, keys: Iterable[Key], force: bool, reason: str) -> None:
        with self._stopping_runs(only_programs=client.stands_in):  # dask stops no function.
            self.graph.cancel(self.known(keys), client, force, reason)

    def abandon(self, client: ClientState, keys: Iterable[Key]) -> None:
        """Release keys, and stop the runs that nobody needs any more."""
        with self._stopping_runs():
            self.release(client, keys)

    @contextlib.contextmanager
    def _stopping_runs(self, only_programs: bool = False) -> Iterator[None]:
        abandoned = self.placement.abandoned = list[tuple[Slot, int]]()
        yield
        self.placement.abandoned = None
        for slot, run in abandoned:
            task = slot.runs.get(run)
            if not only_programs or (task is not None and task.options.is_program):
                interruptions.interrupt(self._outbox, slot, run, interruptions.CANCELLED)

    def stop_run(self, slot: Slot, run: int, cause: str) -> None:
        interruptions.interrupt(self._outbox, slot, run, cause)

    def retry(self, keys: Iterable[Key]) -> None:
        self.graph.retry(self.known(keys))

    def known(self, keys: Iterable[Key]) -> list[Task]:
        return [task for task in map(self.graph.tasks.get, keys) if task is not None]

    # Nodes and workers

    def add_node(self, source: Source, persistent: bool, job: str = "") -> Node:
        node = self.nodes[source.address] = Node(source, persistent, job)
        self._nodes_of.setdefault(job, []).append(node)
        return node

    def nodes_of(self, job: str) -> list[Node]:
        return list(self._nodes_of.get(job, ()))

    def update_job(self, job: str, terms: JobTerms) -> None:
        self._jobs.setdefault(job, _Job(terms)).terms = terms
        for node in self.nodes_of(job):
            self.lifetimes.follow(node, terms, self.nodes.values())
            for worker in node.workers:
                self.roster.set_walltime(worker, terms.walltime)

    def has_suspects(self, job: str) -> bool:
        return job in self._jobs and bool(self._jobs[job].suspects)

    def end_job(self, job: str, death: Death | None) -> None:
        """``death`` is given if the tasks of its lost nodes may have caused it."""
        suspects = self._jobs.pop(job).suspects if job in self._jobs else []
        for task, worker in suspects:
            if death is not None:
                self.blame.suspect(task, worker, death, ALONE_ON_NODE * (len(suspects) > 1))

    def remove_node(self, node: Node, reason: str) -> None:
        crowd = sum(bool(slot.runs) for worker in node.workers for slot in worker.slots)
        for worker in list(node.workers):
            # Without the supervisor's report, the best guess is that each slot ran its first.
            running = [next(iter(slot.runs)) for slot in worker.slots if slot.runs]
            # Only the batch system knows why its job ended, so blame waits for its word.
            if job := self._jobs.get(node.job):
                job.suspects += ((worker.runs()[run], worker) for run in running)
            suspects = () if node.job else running
            self.remove_worker(worker, suspects, Death(reason), ALONE_ON_NODE * (crowd > 1))
        for run, holding in self.placement.packing.holdings.items():
            if node in holding.shares:  # Its other ranks would wait for ever.
                interruptions.interrupt(self._outbox, holding.lead, run, interruptions.EVICTED)
        del self.nodes[node.source.address]
        self._nodes_of[node.job].remove(node)
        if not self._nodes_of[node.job]:
            del self._nodes_of[node.job]
        if self.lifetimes.of.pop(node, None):
            self.lifetimes.measure(self.nodes.values())
        self.retirements.node_gone(node)
        self.runs.drop_replicas([(blob, node) for blob in node.blobs.values()])

    def add_worker(self, info: WorkerInfo) -> WorkerState:
        worker = WorkerState(info, self.nodes[info.node])
        worker.pool, worker.speed = self.supply.members.get(worker.name, (None, 1.0))
        if worker.pool is not None:
            worker.offer = of_pool(worker.offer, worker.pool)
            worker.unclaimed = dict(worker.offer)
        worker.shares_inputs |= self._shares_inputs
        for slot in worker.slots:
            slot.epoch += self.generation * GENERATION
        self.roster.add(worker)
        if job := self._jobs.get(worker.node.job):
            self.roster.set_walltime(worker, job.terms.walltime)
        self.placement.set_accepting(worker, True)
        self.supply.worker_arrived()
        self.membership.append(Membership(worker, "joined"))
        return worker

    def worker_disconnected(self, worker: WorkerState) -> None:
        """Send it nothing more, while its supervisor finds out what happened."""
        worker.disconnected = True
        self.placement.set_accepting(worker, False)

    def pause(self, worker: WorkerState, is_paused: bool) -> None:
        """It is short of memory, or no longer."""
        worker.is_paused = is_paused
        self.placement.set_accepting(worker, worker.may_accept)

    def prepare(self, worker: WorkerState, is_preparing: bool) -> None:
        worker.is_preparing = is_preparing
        self.placement.set_accepting(worker, worker.may_accept)

    def remove_worker(
        self, worker: WorkerState, running: Sequence[int], death: Death, isolation: float = 0
    ) -> None:
        """A worker died. Only the tasks that it was running are suspected."""
        parents = [task for run, task in worker.seceded.items() if run in death.waiting]
        parents = [task for task in parents if task.run in running]
        running = [run for run in running if run and run not in death.waiting]
        if not isolation and len(running) > 1:
            isolation = ALONE_IN_WORKER
        elif not isolation and death.for_memory and worker.offer["memory"] > worker.memory_limit:
            isolation = ALONE_ON_NODE * any(
                w.live_runs for w in worker.node.workers if w is not worker
            )
        for slot in worker.slots:
            for run in slot.runs.keys() & running:
                self.runs.attempts.begun(slot, run, slot.runs[run], None)
        self._remove_worker(worker, Membership(worker, "lost", death.reason))
        causes = {run: cause for slot in worker.slots for run, (cause, _) in slot.stops.items()}
        worker.peak_memory = max(worker.peak_memory, death.memory)
        runs = self._end_runs(worker, [*running, *death.waiting], death.reason)
        suspects = [runs[run] for run in running if run in runs and run not in causes]
        nested = [task for task in suspects if all(each.is_nested for each in task.wanted_by)]
        if parents and len(suspects) == 1 and nested:
            self.blame.suspect_nested(nested[0], worker, death)
        for run, task in sorted(runs.items(), reverse=True):
            if task.run == run and causes.get(run) == interruptions.OVERRAN:
                self.runs.raised(task, out_of_time(dict(task.options.constraint.needs)["walltime"]))
            elif task.run == run:
                self.graph.requeue(task)
                if run in running and run not in causes:
                    self.blame.suspect(task, worker, death, isolation)
        for parent in parents if nested else ():
            self.blame.witness(parent, nested[0], worker, death)
        self.runs.drop_held(worker, has_died=bool(death.reason))
        self.actors.worker_gone(worker, death.reason)

    def retire(
        self,
        workers: list[WorkerState],
        *,
        force: bool,
        wait: bool = True,
        grace: float = _SHORT_GRACE_SECONDS,
    ) -> None:
        """Let workers leave together. Without ``wait``, their tasks run again elsewhere.

        Programs among those are first signalled, and get ``grace`` to save their state.
        """
        self.retirements.begin(workers, force)
        for worker in workers if not wait else ():
            for run, task in sorted(worker.runs().items(), reverse=True):
                if task.run != run or task.slot is None:
                    continue
                if task.options.is_program and grace and run in task.slot.runs:
                    cause = interruptions.EVICTED
                    interruptions.interrupt(self._outbox, task.slot, run, cause, grace)
                else:
                    self.graph.requeue(task)

    def copied(self, node: Node, name: str, succeeded: bool) -> None:
        node.incoming.discard(name)
        blob = self.replicas.blobs.get(name)
        if blob is None:
            self.replicas.delete_file(node, name)
        elif succeeded:
            self.replicas.add(blob, node)
        else:
            self.retirements.copy_failed(blob, node)
        if node is self.replicas.spill:
            self._checkpoints.copied(name)

    def set_supply(
        self, offers: Sequence[Offer] | None, breakdown: str = "", healthy: Sequence[Offer] = ()
    ) -> None:
        self.supply.offers, self.supply.breakdown, self.supply.healthy = offers, breakdown, healthy
        self.placement.new_constraints += self.placement.queues

    # Internals

    def _end_runs(
        self, worker: WorkerState, running: Sequence[int] = (), reason: str = ""
    ) -> dict[int, Task]:
        for slot, run, task, started in worker.begun_runs():
            if started is not None or run in running:
                self.runs.observer.cut_short(slot, run, task, started, reason)
        runs = worker.runs()
        for run in runs:  # It may have stored a result that it never reported.
            self.replicas.delete_file(worker.node, str(run))
            self.placement.give_back(run)
        for table in (worker.seceded, *(slot.runs for slot in worker.slots)):
            table.clear()
        return runs

    def _remove_worker(self, worker: WorkerState, change: Membership) -> None:
        if witness := self.runs.attempts.witness:
            witness.worker_gone(worker, bool(change.reason), change.reason)
        self.worker_disconnected(worker)
        self.roster.remove(worker)
        self.retirements.worker_gone(worker)
        self.membership.append(change)
        self.placement.new_constraints += self.placement.queues

    def _conclude_retirement(self, worker: WorkerState, refusal: str) -> None:
        if refusal:
            self.membership.append(Membership(worker, "stays", refusal))
        else:
            self._remove_worker(worker, Membership(worker, "retired"))
            self._end_runs(worker)
            self.runs.drop_held(worker, has_died=False)
            self.actors.worker_gone(worker, "")
            self._outbox.append((worker.node, StopWorker(worker.address)))

    def _review(self, constraint: Constraint) -> None:
        """Make sure that tasks which nothing can run do not wait in silence."""
        queue = self.placement.queues.get(constraint)
        if queue is None:
            return
        if self.supply.is_hopeless(constraint, self.roster):
            for task in queue.tasks():
                if task.state is QUEUED:
                    self.graph.fail(task, Failure("RuntimeError", self.supply.breakdown))
        elif self.supply.disappointment(queue.line()[0], self.roster):
            for task in queue.tasks():
                if task.state is QUEUED and (refusal := self.supply.refusal(task, self.roster)):
                    self.graph.fail(task, refusal)
        elif notice := self.supply.notice(queue.line()[0], self.roster):
            self.notices.append(notice)
