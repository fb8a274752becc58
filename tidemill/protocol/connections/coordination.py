"""Questions through which clients and tasks share things: locks, values, events and actors."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tidemill.model.keys import Key
from tidemill.protocol.connections.questions import Question
from tidemill.protocol.messages import Outcome
from tidemill.protocol.vocabulary import Vocabulary


class Deposit(NamedTuple):
    """A value that the scheduler keeps for clients, with the futures that are in it."""

    pickled: bytes
    keys: Sequence[Key]


class AcquireLeases(Question[bool]):
    """False if the time ran out."""

    token: str
    names: Sequence[Key]
    needed: int
    limit: int | None  # Of each name.
    seconds: float | None
    run: int  # The asking task's, or zero.


class ReleaseLeases(Question[None]):
    """Also ends a wait for them."""

    token: str


class IsStuck(Question[bool]):
    """Whether a wait for leases may never end unless other tasks get to run."""

    token: str


class CountLeases(Question[int]):
    name: Key


class OpenSemaphore(Question[None]):
    name: Key
    limit: int


class CloseSemaphore(Question[tuple[int, int]]):
    """The answer is how many leases were held, and how many awaited."""

    name: Key


class SetFlag(Question[None]):
    name: Key
    is_set: bool


class AwaitFlag(Question[bool]):
    name: Key
    seconds: float | None


# An answer that has deposits is a loan: their futures are kept until ``EndLoan`` names its ticket.


class EndLoan(Question[None]):
    ticket: str
    was_received: bool  # If not, a queue gets its items back.


class SetVariable(Question[None]):
    name: Key
    deposit: Deposit | None  # None deletes it.


class GetVariable(Question[Sequence[Deposit] | None]):
    """None if the time ran out."""

    ticket: str
    name: Key
    seconds: float | None


class UseQueue(Question[None]):
    """A queue lasts until all who have opened it have closed it."""

    name: Key
    capacity: int
    opens: bool


class PutInQueue(Question[bool]):
    name: Key
    deposit: Deposit
    seconds: float | None


class TakeFromQueue(Question[Sequence[Deposit] | None]):
    ticket: str
    name: Key
    how_many: int | None  # None for all that there are.
    seconds: float | None


class CountQueue(Question[int]):
    name: Key


class Publish(Question[None]):
    names: Sequence[Key]
    deposits: Sequence[Deposit]
    override: bool


class Unpublish(Question[None]):
    names: Sequence[Key]


class ListDatasets(Question[Sequence[Key]]):
    pass


class GetDatasets(Question[Sequence[Deposit | None]]):
    ticket: str
    names: Sequence[Key]


class SetMetadata(Question[None]):
    path: Sequence[Key]
    tree: Any  # Nested dicts, whose leaves are pickles.


class GetMetadata(Question[Any]):
    path: Sequence[Key]


class LogEvent(Question[None]):
    topics: Sequence[str]
    packed: bytes


class GetEvents(Question[dict[str, Sequence[tuple[float, bytes]]]]):
    topic: str | None


class Subscribe(Question[None]):
    topic: str
    is_wanted: bool


class AskActor(Question[tuple[Outcome, Sequence[Key]]]):
    """The answer also has the keys of the futures that are in the result."""

    ticket: str
    key: Key
    pickled: bytes
    is_prompt: bool  # It need not wait for the actor's thread.


class CarryInAnswer(Question[None]):
    """From an actor's worker: what this call gives holds futures of these keys."""

    call: int
    keys: Sequence[Key]


CoordinationQuestion: TypeAlias = (
    AcquireLeases
    | ReleaseLeases
    | IsStuck
    | CountLeases
    | OpenSemaphore
    | CloseSemaphore
    | SetFlag
    | AwaitFlag
    | EndLoan
    | SetVariable
    | GetVariable
    | UseQueue
    | PutInQueue
    | TakeFromQueue
    | CountQueue
    | Publish
    | Unpublish
    | ListDatasets
    | GetDatasets
    | SetMetadata
    | GetMetadata
    | LogEvent
    | GetEvents
    | Subscribe
    | AskActor
    | CarryInAnswer
)
COORDINATION: Vocabulary[CoordinationQuestion] = Vocabulary("A client", CoordinationQuestion)
