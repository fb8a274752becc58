"""Where each actor lives, the calls on their way to it, and moving it when its worker leaves.

An actor lasts as long as the result of the task that created it, which is its handle. To move, it
is pickled into an ordinary value, which is handed over like any other, and a task revives it.
"""

import itertools
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tidemill.model.keys import Key
from tidemill.model.resources import fits
from tidemill.protocol.connections.control import ActorPacked, CallActor, PackActor
from tidemill.protocol.messages import FAILED, PRIVATE, STORED, Failure, Outcome
from tidemill.scheduler.core.entities import (
    ACTIVE,
    MEMORY,
    Blob,
    ClientState,
    Function,
    Instruction,
    Options,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.graph import TaskGraph
from tidemill.scheduler.core.placement.placement import Placement
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.replicas import Replicas
from tidemill.scheduler.core.residents import Residents

_BEFORE_ALL_OTHERS = 2.0**40
_LOST = "Worker holding Actor was lost"


@dataclass(eq=False)
class ActorCall:
    pickled: bytes
    is_prompt: bool  # It does not wait for the actor's thread, and may be what another awaits.
    caller: str  # The address of the worker that it comes from, if it does.
    answer: Callable[[Outcome], None]
    carry: Callable[[Sequence[Key]], None]  # Told of the futures in its result, before that.


@dataclass(eq=False)
class _Actor:
    task: Task
    worker: WorkerState | None = None  # None while it moves.
    name: str = ""  # In that worker.
    held_back: deque[ActorCall] = field(default_factory=deque)
    obstacle: str = ""  # Why it could not be pickled.


@dataclass(eq=False)
class _Host:
    actors: dict[_Actor, None] = field(default_factory=dict)
    calls: dict[int, ActorCall] = field(default_factory=dict)  # Sent, and not answered.
    packing: dict[int, tuple[_Actor, list[Task]]] = field(default_factory=dict)
    is_draining: bool = False


class Actors:
    def __init__(
        self,
        graph: TaskGraph,
        roster: Roster,
        placement: Placement,
        replicas: Replicas,
        residents: Residents,
        define_function: Callable[[bytes, bool], Function],
        outbox: list[Instruction],
    ) -> None:
        self._graph = graph
        self._roster = roster
        self._placement = placement
        self._replicas = replicas
        self._residents = residents
        self._define_function = define_function
        self._outbox = outbox
        self._of: dict[Task, _Actor] = {}
        self._hosts: dict[WorkerState, _Host] = {}
        self._planned: dict[Task, WorkerState] = {}
        self.reviving: dict[Task, _Actor] = {}
        self._holder = ClientState()
        self._numbers = itertools.count(1)

    def spread(self, options: Options) -> tuple[Options, WorkerState | None]:
        """Calls take no slot, so by its usual rule the scheduler would put all actors together."""
        constraint = options.constraint
        self._planned = {task: w for task, w in self._planned.items() if task.state in ACTIVE}
        load = {worker: worker.actors for worker in self._hosts}
        for worker in self._planned.values():
            load[worker] = load.get(worker, 0) + 1
        workers = (w for w in self._roster.workers.values() if w.accepting)
        chosen = min(
            (w for w in workers if fits(constraint.needs, w.offer) and not constraint.workers),
            key=lambda w: (all(slot.stalled for slot in w.slots), load.get(w, 0)),
            default=None,
        )
        if chosen is not None:
            constraint = constraint._replace(workers=(chosen.address,), loose=True)
        return options._replace(constraint=constraint), chosen

    def expect(self, task: Task | None, worker: WorkerState | None) -> None:
        if task is not None and worker is not None:
            self._planned[task] = worker

    def arrived(self, task: Task, worker: WorkerState, name: str, handle: bytes) -> None:
        """A task has created an actor, or revived one."""
        actor = self.reviving.pop(task, None) or _Actor(task)
        actor.worker, actor.name = worker, name
        self._hosts.setdefault(worker, _Host()).actors[actor] = None
        worker.actors += 1
        if actor.task is task:
            self._of[task] = actor
            self._residents.watch(task, lambda: self._end(actor, "it was released"))
        self._graph.finish(task, handle)
        self._graph.unwant([task], self._holder)
        self._resend(actor)

    def call(self, key: Key, call: ActorCall) -> None:
        task = self._graph.tasks.get(key)
        if task is not None and task in self._of:
            self._route(self._of[task], call)
        elif task is not None and isinstance(task.value, Failure):
            call.answer((FAILED, task.value))
        else:
            call.answer((FAILED, _loss(key, "it was cancelled or released")))

    def carry(self, worker: WorkerState, number: int, keys: Sequence[Key]) -> None:
        host = self._hosts.get(worker) or _Host()
        if number in host.calls:
            host.calls[number].carry(keys)
        elif number in host.packing:
            tasks = [task for task in map(self._graph.tasks.get, keys) if task is not None]
            host.packing[number][1].extend(tasks)

    def answered(self, worker: WorkerState, number: int, outcome: Outcome) -> None:
        host = self._hosts[worker]
        host.calls.pop(number).answer(outcome)
        if host.is_draining:
            self._placement.retiring_changed[worker] = None

    def hand_over(self, workers: Collection[WorkerState]) -> bool:
        """Move the actors of retiring workers on. True once only those that cannot move remain."""
        is_done = True
        for worker in workers:
            if (host := self._hosts.get(worker)) is None:
                continue
            host.is_draining = True
            for actor in host.actors if not (host.calls or host.packing) else ():
                if not actor.obstacle:
                    host.packing[number := next(self._numbers)] = (actor, [])
                    self._outbox.append(
                        (worker.node, PackActor(worker.address, number, actor.name))
                    )
            is_done &= not (host.calls or host.packing)
        return is_done

    def obstacle(self, workers: Collection[WorkerState]) -> str:
        """After a hand-over: why the workers had better stay."""
        hosts = filter(None, map(self._hosts.get, workers))
        actor = next((each for host in hosts for each in host.actors), None)
        return f"its actor {actor.task.key!r} cannot move. {actor.obstacle}" if actor else ""

    def stay(self, worker: WorkerState) -> None:
        if host := self._hosts.get(worker):
            host.is_draining = False
            for actor in host.actors:
                actor.obstacle = ""
                self._resend(actor)

    def packed(self, worker: WorkerState, report: ActorPacked) -> None:
        host, outcome = self._hosts[worker], report.outcome
        actor, carried = host.packing.pop(report.call)
        self._placement.retiring_changed[worker] = None
        if not isinstance(outcome, bytes) and outcome[0] != STORED:
            actor.obstacle = Failure(*outcome[1]).message
        elif actor in host.actors:
            self._vacate(actor)
            self._revive(actor, worker, report, carried)
        elif not isinstance(outcome, bytes):
            self._replicas.delete_file(worker.node, outcome[1])

    def review(self) -> None:
        """Give up the actors whose revival has failed."""
        for task, actor in list(self.reviving.items()):
            if task.state not in ACTIVE:
                cause = task.value.message if isinstance(task.value, Failure) else "cancelled"
                self._lose(actor, f"it could not be revived after moving ({cause})")

    def worker_gone(self, worker: WorkerState, reason: str) -> None:
        host = self._hosts.get(worker) or _Host()
        for actor in list(host.actors):
            left = f"{worker.name!r} {reason or 'has left'}"
            self._lose(actor, f"{left}. {actor.obstacle}" if actor.obstacle else left)
        for call in host.calls.values():
            text = f"{_LOST} during the call: {worker.name!r} {reason or 'has left'}."
            call.answer((FAILED, Failure("RuntimeError", text)))
        self._hosts.pop(worker, None)

    def _route(self, actor: _Actor, call: ActorCall) -> None:
        worker = actor.worker
        if worker is None or not _takes(self._hosts[worker], worker, call):
            actor.held_back.append(call)
            return
        self._hosts[worker].calls[number := next(self._numbers)] = call
        order = CallActor(worker.address, number, actor.name, call.pickled, call.is_prompt)
        self._outbox.append((worker.node, order))

    def _resend(self, actor: _Actor) -> None:
        calls, actor.held_back = actor.held_back, deque()
        for call in calls:
            self._route(actor, call)

    def _revive(
        self, actor: _Actor, worker: WorkerState, report: ActorPacked, carried: list[Task]
    ) -> None:
        graph, first = self._graph, actor.task
        state = Task(
            ("actor-state", report.call), first.kind, None, b"", (), Options(sharing=PRIVATE)
        )
        graph.add(state, self._holder)
        graph.carry(state, [task.key for task in carried], in_value=True)
        if isinstance(report.outcome, bytes):
            graph.finish(state, report.outcome)
        else:
            self._replicas.add(blob := Blob(state, *report.outcome[1:]), worker.node)
            graph.finish(state, blob)
        constraint = first.options.constraint._replace(workers=(), loose=False)
        options, chosen = self.spread(Options(_BEFORE_ALL_OTHERS, constraint=constraint))
        function = self._define_function(report.function, True)
        key = (f"{first.kind.name}-revival", report.call)
        revival = Task(key, first.kind, function, report.payload, (state,), options)
        self.reviving[revival] = actor
        graph.add(revival, self._holder)
        graph.unwant([state], self._holder)
        self.expect(revival, chosen)

    def _vacate(self, actor: _Actor) -> None:
        if (worker := actor.worker) is not None:
            del self._hosts[worker].actors[actor]
            worker.actors -= 1
            self._residents.forget(worker, actor.name)
            actor.worker = None

    def _lose(self, actor: _Actor, cause: str) -> None:
        self._end(actor, cause)
        if actor.task.state is MEMORY:
            self._graph.revoke(actor.task, _loss(actor.task.key, cause))

    def _end(self, actor: _Actor, cause: str) -> None:
        if self._of.pop(actor.task, None) is None:
            return
        self._vacate(actor)
        for revival in [task for task, each in self.reviving.items() if each is actor]:
            del self.reviving[revival]
            self._graph.unwant([revival], self._holder)
        while actor.held_back:
            actor.held_back.popleft().answer((FAILED, _loss(actor.task.key, cause)))


def _takes(host: _Host, worker: WorkerState, call: ActorCall) -> bool:
    """While it drains, only calls that one under way may be waiting for."""
    if not host.is_draining:
        return True
    is_awaited = call.caller == worker.address or any(c.is_prompt for c in host.calls.values())
    return bool(host.calls) and is_awaited


def _loss(key: Key, cause: str) -> Failure:
    return Failure("RuntimeError", f"{_LOST}, so {key!r} is gone: {cause}. Create it again.")
