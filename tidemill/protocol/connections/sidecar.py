"""Between a worker and the process that runs one of its tasks. These are pickled."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.connections.slot import Input
from tidemill.protocol.messages import Grant, Outcome, Wanted
from tidemill.protocol.stacks import Sample
from tidemill.protocol.vocabulary import Message, Vocabulary


class WorkerSetup(NamedTuple):
    """What a new sidecar repeats, so as to be like its worker."""

    calls: list[bytes]
    # For each of the user's modules: what changes if it is reloaded, its version in a campaign,
    # and its pickled variables.
    modules: dict[str, tuple[int, int, dict[str, bytes]]]
    class_attributes: dict[bytes, dict[str, bytes]]  # What such calls have added, by class.


class SidecarTask(NamedTuple):
    """A task, and what it sees of its worker as that is now."""

    run: int
    grant: Grant
    function: tuple[bytes, bool]  # Its pickle, and whether it is stateless.
    payload: bytes
    inputs: Sequence[Input] | None
    limit: int
    is_sampled: bool
    environment: dict[str, str]
    folder: str
    path: list[str]
    attributes: list[str]
    log_levels: dict[str, int] | None


class RunInSidecar(Message):
    """Comes first, and once."""

    task: SidecarTask
    imports: Sequence[str]  # What the task before had to import, in a fork.
    start: tuple[Assignment, WorkerSetup] | None  # Only for a new sidecar.


class SidecarReply(Message):
    """To a message below that says what it is answered with."""

    value: Any


SIDECAR_ORDERS: Vocabulary[RunInSidecar] = Vocabulary("The worker", RunInSidecar)
SIDECAR_REPLIES: Vocabulary[SidecarReply] = Vocabulary("The worker", SidecarReply)


class TaskReceived(Message):
    """So the sidecar had not ended while it was idle."""


class TaskForked(Message):
    pid: int


class TaskBegins(Message):
    """Answered with whether the run is being stopped."""


class IsStopping(Message):
    """Answered with whether the run is being stopped."""


class TaskSecedes(Message):
    pass


class TakeLogRecord(Message):
    """Answered with whether the sidecar's console is not needed for it."""

    fields: dict[str, Any]
    has_handlers: bool
    has_console: bool


class FetchForTask(Message):
    """Answered with a ``Fetched``."""

    wanted: Sequence[Wanted]


class ReadAttribute(Message):
    """Answered with the pickle of the worker's attribute, or with why there is none."""

    name: str
    has_own: bool


class TaskSampled(Message):
    samples: Sequence[Sample]


class TaskDone(Message):
    seconds: float
    outcome: Outcome
    loading: int  # Nanoseconds.
    storing: int
    imports: Sequence[str]
    is_reusable: bool  # Whether the sidecar can run another task.


FromSidecar: TypeAlias = (
    TaskReceived
    | TaskForked
    | TaskBegins
    | IsStopping
    | TaskSecedes
    | TakeLogRecord
    | FetchForTask
    | ReadAttribute
    | TaskSampled
    | TaskDone
)
FROM_SIDECAR: Vocabulary[FromSidecar] = Vocabulary("A task's process", FromSidecar)
