"""Between the scheduler and a node's supervisor. A worker is named by its address."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tidemill.protocol.connections.control import (
    ActorAnswered,
    ActorPacked,
    CallActor,
    CallAnswered,
    CallInWorker,
    ForgetValues,
    Imported,
    PackActor,
    ReadStacks,
    RelayedResults,
    Reloaded,
    Sampled,
    SetSampling,
)
from tidemill.protocol.connections.hello import Goodbye
from tidemill.protocol.messages import Origin, Source, Wanted
from tidemill.protocol.vocabulary import Message, Vocabulary


class Death(NamedTuple):
    reason: str  # Follows "the worker". Empty if no task can have caused it.
    memory: int = 0  # In use when it was last measured.
    for_memory: bool = False
    log: str = ""
    waiting: Sequence[int] = ()  # Runs that were doing nothing but wait for other tasks.


class SlotAtExit(NamedTuple):
    run: int  # Zero if it was idle.
    n_records: int
    records: bytes  # Those that it had not sent.


class UsageSample(NamedTuple):
    worker: str
    cpu: float  # These three count the processes that it has started.
    memory: int
    peak_memory: int
    busy_slots: int  # Those that were busy at this measurement and the last.
    contending: int  # Those of them that seem to be waiting their turn for the interpreter lock.
    task_memory: int  # The most that one of its running tasks is seen to take, children and all.


class DeleteBlobs(Message):
    names: Sequence[str]


class CopyBlob(Message):
    """Answered with ``BlobCopied``."""

    name: str
    sources: Sequence[Source]


# The scheduler's own store gets these too.

StoreOrder: TypeAlias = DeleteBlobs | CopyBlob
STORE_ORDERS: Vocabulary[StoreOrder] = Vocabulary("The scheduler", StoreOrder)


class SpillBlobs(Message):
    """The store is over its budget of memory."""

    names: Sequence[str]


class FetchAhead(Message):
    """For a task that will probably be sent here next."""

    wanted: Sequence[Wanted]


class WorkerAdmitted(Message):
    worker: str


class WorkerRefused(Message):
    worker: str
    reason: str


class WorkerUnreachable(Message):
    """The connection of one of its slots has ended."""

    worker: str


class StopWorker(Message):
    worker: str


class RestartWorker(Message):
    worker: str
    call: int  # Answered only if the worker stays, as threads of the user's process do.


class StopRun(Message):
    worker: str
    slot: int
    run: int
    grace: float  # The most seconds between SIGTERM and SIGKILL.
    may_kill_worker: bool  # If the run does not end otherwise.
    is_to_resume: bool  # A restartable command then gets the signal and the notice that it chose.


class RecallRuns(Message):
    """Some of a long batch is no longer wanted, so nothing more of its epoch is to start."""

    worker: str
    slot: int
    epoch: int


WorkerOrder: TypeAlias = (
    WorkerAdmitted
    | WorkerRefused
    | WorkerUnreachable
    | StopWorker
    | RestartWorker
    | StopRun
    | RecallRuns
    | CallInWorker
    | ForgetValues
    | CallActor
    | PackActor
    | ReadStacks
    | SetSampling
)


class NodeWelcome(Message):
    heartbeat: float  # Seconds between reports.
    store: str  # The address by which the scheduler's store is known.
    last_epoch: int  # This scheduler's epochs are no higher, and its successor's all are.


class JobEnds(Message):
    """By when the node's commands must have exited. It is repeated if that changes."""

    seconds: float
    life: float  # From when the node joined until then.


class OutputHeard(Message):
    """Answers an ``OutputEnds``."""


ToNode: TypeAlias = (
    NodeWelcome
    | Goodbye
    | JobEnds
    | OutputHeard
    | StoreOrder
    | SpillBlobs
    | FetchAhead
    | WorkerOrder
)
TO_NODE: Vocabulary[ToNode] = Vocabulary("The scheduler", ToNode)


class Stalled(Message):
    """A run is taking long, and nothing later of its epoch will start."""

    worker: str
    slot: int
    epoch: int
    run: int
    age: float | None  # None while its inputs are being loaded.


class Overran(Message):
    """Its walltime is up, and it is being stopped."""

    worker: str
    slot: int
    run: int


class NoticeGiven(Message):
    """A command's job is about to end, and it is being stopped."""

    worker: str
    slot: int
    run: int


class Paused(Message):
    worker: str
    is_paused: bool


class Doomed(Message):
    """It is to be killed as soon as the tasks that may still finish have done so."""

    worker: str


class Exited(Message):
    worker: str
    death: Death
    slots: Sequence[SlotAtExit]


WorkerReport: TypeAlias = (
    Stalled
    | Overran
    | NoticeGiven
    | Paused
    | Doomed
    | Exited
    | RelayedResults
    | CallAnswered
    | ActorAnswered
    | ActorPacked
    | Imported
    | Reloaded
    | Sampled
)


class Usage(Message):
    """It is also the heartbeat."""

    samples: Sequence[UsageSample]


class BlobCopied(Message):
    name: str
    problem: str | None


class Leave(Message):
    """Retire all the node's workers."""

    finish_tasks: bool


class Versions(Message):
    versions: dict[str, str]


class NodePrinted(Message):
    worker: str  # Empty for the supervisor's own.
    origin: Origin
    data: bytes


class OutputLeftOut(Message):
    lines: int


class OutputEnds(Message):
    """A result waits for the answer, or it could overtake the output, by its own connection."""


FromNode: TypeAlias = (
    Usage | BlobCopied | Leave | Versions | NodePrinted | OutputLeftOut | OutputEnds | WorkerReport
)
FROM_NODE: Vocabulary[FromNode] = Vocabulary("A node", FromNode)
