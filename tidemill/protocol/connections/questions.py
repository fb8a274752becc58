"""What a client can ask the scheduler, each with the type of its answer."""

from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from tidemill.model.keys import Key
from tidemill.protocol.messages import Outcome, Source
from tidemill.protocol.vocabulary import Message, Vocabulary

T = TypeVar("T")
# Workers' addresses, names or hosts. None stands for all.
WorkerNames: TypeAlias = tuple[Any, ...] | None
# By worker: how a call ended there, or None if the worker died in it.
CallOutcomes: TypeAlias = dict[str, Outcome | None]


class Question(Message, Generic[T]):
    """Travels in an ``Ask``."""


class Barrier(Question[None]):
    """Answered once everything before it has been handled."""


class AwaitCopies(Question[None]):
    keys: Sequence[Key]


class Cancel(Question[None]):
    keys: Sequence[Key]
    force: bool
    reason: str


class Abandon(Question[None]):
    """Release keys, and stop the runs that nobody needs any more."""

    keys: Sequence[Key]


class Retry(Question[None]):
    keys: Sequence[Key]


class CarryInResult(Question[None]):
    """A run's result holds futures of these keys."""

    worker: str
    run: int
    keys: Sequence[Key]


class Locate(Question[Sequence[Source] | None]):
    key: Key
    name: str  # Of its blob.
    unreadable: Sequence[str]  # The stores that did not deliver it.


class SchedulerInfo(Question[dict[str, Any]]):
    pass


class ClusterStatus(Question[dict[str, Any]]):
    pass


class ExplainTask(Question[str]):
    key: Key


class ExplainDeadline(Question[str]):
    deadline: float


class CountThreads(Question[dict[str, int]]):
    workers: WorkerNames


class WhoHas(Question[dict[Key, list[str]]]):
    keys: Sequence[Key] | None


class Processing(Question[dict[str, list[Key]]]):
    workers: WorkerNames


class WaitForWorkers(Question[str]):
    """The answer is why they will not come, or empty."""

    n_workers: float


class RetireWorkers(Question[dict[str, dict[str, Any]]]):
    workers: WorkerNames  # None for those that are idle.
    most: int | None


class RunOnWorkers(Question[tuple[Sequence[Any], CallOutcomes]]):
    """The answer begins with the names that no worker has. If there are any, nothing was run."""

    pickled: bytes
    workers: WorkerNames


class SetUp(Question[CallOutcomes]):
    name: str
    pickled: bytes
    unless_known: bool


class TearDown(Question[CallOutcomes | None]):
    """The answer is None if nothing was set up under that name."""

    name: str
    pickled: bytes


class Restart(Question[str]):
    """The answer is why the workers do not come back, or empty."""

    wait_for_workers: bool


class RestartWorkers(Question[dict[Any, bool]]):
    """The answer says of each name whether its workers came back."""

    workers: tuple[Any, ...]
    seconds: float | None
    is_strict: bool  # If not, workers that have gone, or are threads, are passed over.


class RunOnScheduler(Question[Outcome]):
    pickled: bytes


class HasWhat(Question[dict[str, list[Key]]]):
    workers: WorkerNames


class CountBytes(Question[dict[Key, int]]):
    keys: Sequence[Key] | None
    by_kind: bool


class Replicate(Question[None]):
    keys: Sequence[Key]
    workers: WorkerNames
    copies: int | None


class Rebalance(Question[None]):
    keys: Sequence[Key] | None
    workers: WorkerNames


class KeyOfRun(Question[Key | None]):
    worker: str
    run: int


class ReadLog(Question[Sequence[tuple[int, str]]]):
    """The scheduler's events, oldest first: each one's level and text."""


class Shutdown(Question[None]):
    pass


AnyQuestion: TypeAlias = (
    Barrier
    | AwaitCopies
    | Cancel
    | Abandon
    | Retry
    | CarryInResult
    | Locate
    | SchedulerInfo
    | ClusterStatus
    | ExplainTask
    | ExplainDeadline
    | CountThreads
    | WhoHas
    | Processing
    | WaitForWorkers
    | RetireWorkers
    | RunOnWorkers
    | SetUp
    | TearDown
    | Restart
    | RestartWorkers
    | RunOnScheduler
    | HasWhat
    | CountBytes
    | Replicate
    | Rebalance
    | KeyOfRun
    | ReadLog
    | Shutdown
)
QUESTIONS: Vocabulary[AnyQuestion] = Vocabulary("A client", AnyQuestion)
