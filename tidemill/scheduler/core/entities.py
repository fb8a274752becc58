"""The things that a scheduler keeps track of."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias

from tidemill.model.keys import Key
from tidemill.model.resources import Needs
from tidemill.protocol.connections.client import Outcomes
from tidemill.protocol.connections.node import ToNode
from tidemill.protocol.connections.slot import RunTasks, ToSlot
from tidemill.protocol.messages import (
    HELD,
    ORDINARY,
    STORED,
    UNKNOWN,
    Failure,
    Lineage,
    Outcome,
    PartsRead,
    Source,
    WorkerInfo,
)
from tidemill.protocol.wire.address import split_address
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.stages import NO_STAGE

# A task's states, under dask's names.
RELEASED: Final = "released"  # No value and no need for one; kept so that it can be recomputed.
WAITING: Final = "waiting"
QUEUED: Final = "queued"
PROCESSING: Final = "processing"
MEMORY: Final = "memory"
ERRED: Final = "erred"
FORGOTTEN: Final = "forgotten"
ACTIVE: Final = frozenset({WAITING, QUEUED, PROCESSING})


class Constraint(NamedTuple):
    """Where a task may run."""

    needs: Needs = ()
    workers: tuple[Any, ...] = ()
    loose: bool = False  # Any worker will do if none of those named is there.
    notice: float | None = None  # Given for a restartable command. See ``notice_for``.
    # The rest is set by the scheduler, where jobs end. A task that no free worker had time for is
    # set aside with others of its kind, so that shorter ones can pass.
    kind: Kind | None = None
    needs_whole_job: bool = False
    overruns: int = 0


ANYWHERE: Final = Constraint()


class Options(NamedTuple):
    priority: float = 0
    retries: int = 0
    constraint: Constraint = ANYWHERE
    is_program: bool = False  # It is sent SIGTERM, and waited for, before it is run elsewhere.
    lineage: Lineage = UNKNOWN  # Its result is recorded if the packages are known.
    sharing: int = ORDINARY


class Function(NamedTuple):
    id: int
    pickled: bytes
    is_stateless: bool  # If not, each task gets a freshly unpickled copy.


class Task:
    __slots__ = (
        "attempts",
        "dependencies",
        "dependents",
        "former_function",
        "function",
        "key",
        "kind",
        "losses",
        "missing",
        "needed_by",
        "options",
        "parts",
        "payload",
        "retried",
        "run",
        "slot",
        "stage",
        "state",
        "value",
        "wanted_by",
    )

    def __init__(
        self,
        key: Key,
        kind: Kind,
        function: Function | None,
        payload: bytes,
        dependencies: tuple[Task, ...],
        options: Options,
        parts: PartsRead | None = None,
    ) -> None:
        self.key = key
        self.kind = kind
        # Without a function, a task cannot be computed again and so keeps its value.
        self.function = function
        self.former_function: Function | None = None  # See ``Recipes``.
        self.payload = payload  # The pickled arguments.
        self.dependencies = dependencies
        self.parts = parts
        self.options = options
        self.state: str = RELEASED
        self.stage = NO_STAGE
        self.value: bytes | Blob | Held | PassedOn | Failure | None = None
        self.dependents: dict[Task, None] | None = None
        self.wanted_by: tuple[ClientState, ...] = ()
        self.needed_by = 0  # Active dependents.
        self.missing = 0  # Dependencies without a value, while waiting or sent ahead.
        self.run = 0  # The id of its current run, while processing.
        self.slot: Slot | None = None  # Where it runs, or last ran.
        self.retried = 0
        self.attempts = 0  # Runs that are known to have begun, if it is a command or is kept.
        self.losses = 0  # Runs that ended with their worker, or could not get an input.

    def parts_of(self, index: int) -> Sequence[int] | None:
        """Those that it reads of one of its inputs. None for the whole."""
        return None if self.parts is None else self.parts[index]

    def __repr__(self) -> str:
        return f"<Task {self.key!r} {self.state}>"


@dataclass(eq=False, slots=True)
class Blob:
    """A large value, kept as a file by one or more nodes."""

    task: Task
    name: str
    nbytes: int
    pickled_type: bytes
    n_parts: int = 1
    holders: dict[Node, None] = field(default_factory=dict)
    reads: int = 0

    def bytes_of(self, parts: Sequence[int] | None) -> int:
        """About how many a task needs that reads these parts."""
        return self.nbytes if parts is None else self.nbytes * len(parts) // self.n_parts

    @property
    def outcome(self) -> Outcome:
        return (STORED, self.name, self.nbytes, self.pickled_type)

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple([node.source for node in self.holders])


@dataclass(eq=False, slots=True)
class Held:
    """A result that cannot be pickled, and so stays in the worker that made it."""

    task: Task
    worker: WorkerState
    name: str
    failure: Failure  # For whoever needs it elsewhere.
    pickled_type: bytes

    @property
    def outcome(self) -> Outcome:
        return (HELD, self.name, self.failure, self.pickled_type)


class PassedOn:
    """In place of a result that went straight to its only reader. Nobody else can have it."""


PASSED_ON: Final = PassedOn()


@dataclass(eq=False, slots=True)
class Node:
    """A supervisor and its store. The scheduler's spill folder is a node with no workers."""

    source: Source
    persistent: bool  # It stays when its last worker has gone.
    job: str = ""  # The token of the batch job that it is part of.
    grace: float = 0.0  # The seconds that its commands get between SIGTERM and SIGKILL.
    joined: float | None = None  # When it joined an earlier scheduler, if it did.
    expired: bool = False  # It left, or is leaving, for lack of time.
    workers: dict[WorkerState, None] = field(default_factory=dict, repr=False)
    available: OrderedDict[WorkerState, None] = field(default_factory=OrderedDict, repr=False)
    vacant: OrderedDict[WorkerState, None] = field(default_factory=OrderedDict, repr=False)
    idle_slots: int = 0
    totals: dict[str, float] | None = None  # Worked out again after any change to its workers.
    used: dict[str, float] = field(default_factory=dict)
    cores: set[int] = field(default_factory=set)  # Those that tasks were given by number.
    device_load: dict[str, float] = field(default_factory=dict)
    staying: int = 0  # Workers that are not retiring.
    blobs: dict[str, Blob] = field(default_factory=dict, repr=False)
    nbytes: int = 0
    incoming: set[str] = field(default_factory=set)  # Blobs that it was told to copy.
    in_memory: OrderedDict[Blob, None] = field(default_factory=OrderedDict, repr=False)
    bytes_in_memory: int = 0
    store_budget: int = 0  # Zero for none.

    @property
    def will_stay(self) -> bool:
        return self.persistent or self.staying > 0


class WorkerState:
    def __init__(self, info: WorkerInfo, node: Node) -> None:
        self.address = info.address
        self.name = info.name
        self.nthreads = info.nthreads
        self.memory_limit = info.memory_limit
        self.resources = info.resources
        self.pid = info.pid
        self.host = split_address(node.source.address)[0]
        self.node = node
        self.pool: str | None = None  # None for one that was started by hand.
        self.speed = 1.0  # Durations are learned as they would be at a speed of 1.
        self.offer = info.offer
        self.unclaimed = dict(info.offer)
        self.pooled = info.pooled
        self.devices = info.devices
        self.shares_inputs = info.shares_inputs
        self.store_budget = info.store_budget
        self.held: dict[str, Held] = {}
        self.slots = [Slot(self, index) for index in range(info.nthreads)]
        self.idle: dict[Slot, None] = {}
        # Runs that gave their slot up to wait for other tasks.
        self.seceded: dict[int, Task] = {}
        self.live_runs = 0  # Runs whose result is still wanted.
        self.lent = 0  # Slots that are kept idle for such runs, here or on other workers.
        self.runs_started = 0
        self.actors = 0  # How many live in it.
        self.accepting = True
        self.retiring = False
        self.disconnected = False
        self.is_paused = False
        self.is_preparing = False  # It is setting up plugins, or is about to be restarted.
        self.was_dismissed = False  # A client asked for it to be retired.
        self.cpu = 0.0
        self.memory = self.peak_memory = 0
        self.import_seconds = 0.0  # Spent on the modules that its tasks' functions need.
        self.busy_slots = 0  # Those that were busy throughout the last measurement.
        self.contending = 0  # Those that took turns at the interpreter lock.

    @property
    def may_accept(self) -> bool:
        return not (self.retiring or self.disconnected or self.is_paused or self.is_preparing)

    @property
    def is_busy(self) -> bool:
        return bool(self.live_runs or self.lent)

    @property
    def aliases(self) -> tuple[Any, ...]:
        without_scheme = self.address[len("tcp://") :]
        return (self.address, self.name, self.host, self.node.source.host, without_scheme)

    def answers_to(self, names: tuple[Any, ...]) -> bool:
        return any(alias in names for alias in self.aliases)

    def runs(self) -> dict[int, Task]:
        return {run: task for slot in self.slots for run, task in slot.runs.items()} | self.seceded

    def tasks_at_work(self) -> list[Task]:
        """Those that are wanted and have begun, rather than been sent ahead behind another."""
        first = [next(iter(slot.runs.items())) for slot in self.slots if slot.runs]
        return [task for run, task in (*first, *self.seceded.items()) if task.run == run]

    def begun_runs(self) -> Iterator[tuple[Slot, int, Task, float | None]]:
        """Wanted or not, each with when it began. That is only known for long ones."""
        for slot in self.slots:
            for run, task in itertools.islice(slot.runs.items(), 1):
                long_run, since = slot.long_run
                yield slot, run, task, since if run == long_run else task.stage.started.get(run)
        for run, task in self.seceded.items():
            slot = task.slot if task.slot and task.slot.worker is self else self.slots[0]
            yield slot, run, task, task.stage.started.get(run)

    def __repr__(self) -> str:
        return f"<WorkerState {self.name!r} at {self.address}>"


class Slot:
    """One thread of a worker, which runs what it is sent in order."""

    __slots__ = (
        "counted",
        "epoch",
        "functions",
        "has_leeway",
        "index",
        "is_lent",
        "long_run",
        "pace",
        "runs",
        "stalled",
        "stops",
        "worker",
    )

    def __init__(self, worker: WorkerState, index: int) -> None:
        self.worker = worker
        self.index = index
        self.runs: dict[int, Task] = {}
        # Taking tasks back ends an epoch: the worker starts nothing more that was sent in it.
        self.epoch = 1
        self.stalled = False  # Its first run is taking long, so nothing may queue behind it.
        self.long_run = (0, 0.0)  # The last that was, and when it began.
        self.is_lent = False
        self.has_leeway = False  # Its batch is meant to take long.
        self.stops: dict[
            int, tuple[str, float]
        ] = {}  # Why runs are to be stopped, and their grace.
        self.pace = 0.0  # Expected seconds for each of its runs.
        self.counted = 0  # The last of its runs that was counted as an attempt.
        self.functions: OrderedDict[int, None] = OrderedDict()


class ClientState:
    __slots__ = ("alone", "batch", "is_nested", "stands_in", "uses_keys", "wants", "worker")

    def __init__(self, *, uses_keys: bool = True) -> None:
        self.uses_keys = uses_keys  # Else the key of a task that it wants may be given to another.
        self.wants = 0  # How many tasks.
        self.alone = (self,)  # Shared by all the tasks that only this client wants.
        self.is_nested = False  # It belongs to a task.
        self.worker = ""  # The address of the one that it runs in, if it does.
        self.stands_in = False  # Its program was written for dask.
        self.batch = 0  # The last batch of its messages that was handled.


Peer: TypeAlias = ClientState | Node | Slot
Instruction: TypeAlias = (
    tuple[ClientState, Outcomes] | tuple[Node, ToNode] | tuple[Slot, ToSlot | RunTasks]
)
