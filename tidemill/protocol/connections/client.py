"""Between a client and the scheduler. What a client can ask is in ``questions``."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tidemill.model.keys import Key
from tidemill.protocol.connections.hello import Goodbye
from tidemill.protocol.messages import Call, Lineage, Origin, Outcome, PartsRead, Source
from tidemill.protocol.vocabulary import Message, Vocabulary


class Submit(Message):
    digest: bytes  # Of the function.
    kind: str
    options: tuple[Any, ...]  # Priority, retries, is_program, and a constraint's fields. Or empty.
    lineage: Lineage
    carried: Sequence[Key]  # Futures that reach the function as futures.
    parts: PartsRead | None  # None if the calls read all of all their inputs.
    is_kept: bool  # By a campaign.
    calls: Sequence[Call]


class Release(Message):
    keys: Sequence[Key]


class StartBatch(Message):
    """Follows whatever lets a key go. ``Outcomes`` echoes the number."""

    number: int


class DefineFunction(Message):
    digest: bytes
    pickled: bytes
    is_stateless: bool


class DropFunction(Message):
    digest: bytes


class Provide(Message):
    """A value or a failure that needs no task to be run."""

    key: Key
    outcome: Outcome
    workers: tuple[Any, ...] | None  # Those that get a copy. If it is empty, all do.
    lineage: Lineage
    carried: Sequence[Key]
    sharing: int


class Want(Message):
    keys: Sequence[Key]


class FireAndForget(Message):
    keys: Sequence[Key]


class Ask(Message):
    request: int
    question: Message  # One of ``QUESTIONS``, ``COORDINATION`` or ``CAMPAIGN``.


class Retract(Message):
    request: int


class ExpectOutputs(Message):
    """The files that a task publishes. A recorded result counts only while they are there."""

    key: Key
    paths: Sequence[bytes]


class WatchSources(Message):
    """The user's modules that keys were made from, as they were then."""

    versions: Sequence[tuple[Any, ...]]


class AddSetup(Message):
    """A call for every worker, whose outcome nobody waits for."""

    name: str
    pickled: bytes


class SetDeadline(Message):
    deadline: float  # Its id.
    seconds: float


class BringForward(Message):
    deadline: float
    keys: Sequence[Key]


class InWorker(Message):
    """The client was made in a task of this worker."""

    worker: str


class Nested(Message):
    """The client is the one that a worker's tasks share."""


class StandIn(Message):
    """The client's program has ``tidemill.compat`` installed, and the workers are to have it."""

    setup: bytes
    shares_inputs: bool


class Attach(Message):
    """The first to a campaign, on each connection. Answered with ``Attached``."""

    client: bytes


class Mark(Message):
    """Follows what is sent again if it does not reach the journal. Answered with ``Saved``."""

    number: int


class DescribeCommand(Message):
    """For a campaign's listings. It comes before the submission."""

    key: Key
    text: str


FromClient: TypeAlias = (
    Submit
    | Release
    | StartBatch
    | DefineFunction
    | DropFunction
    | Provide
    | Want
    | FireAndForget
    | Ask
    | Retract
    | ExpectOutputs
    | WatchSources
    | AddSetup
    | SetDeadline
    | BringForward
    | InWorker
    | Nested
    | StandIn
    | Attach
    | Mark
    | DescribeCommand
)
FROM_CLIENT: Vocabulary[FromClient] = Vocabulary("A client", FromClient)


class Outcomes(Message):
    batch: int
    news: Sequence[tuple[Key, Outcome]]


class Answer(Message):
    request: int
    value: Any


class Refusal(Message):
    """In place of an ``Answer``."""

    request: int
    error: str  # The name of a built-in exception.
    message: str


class TopicEvent(Message):
    topic: str
    time: float
    packed: bytes


class Notice(Message):
    text: str


class TasksPrinted(Message):
    serial: int  # A process that has several clients shows each once.
    origin: Origin
    data: bytes


class ClientWelcome(Message):
    identity: dict[str, Any]
    spill: Source


class Attached(Message):
    mark: int  # The last of this client's that the scheduler has.


class Saved(Message):
    mark: int


ToClient: TypeAlias = (
    Outcomes
    | Attached
    | Saved
    | Answer
    | Refusal
    | TopicEvent
    | Notice
    | TasksPrinted
    | ClientWelcome
    | Goodbye
)
TO_CLIENT: Vocabulary[ToClient] = Vocabulary("The scheduler", ToClient)
