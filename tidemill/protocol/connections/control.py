"""Between a supervisor and one of its workers, once that has been launched.

Those that name their worker are passed on unchanged, from or to the scheduler.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tidemill.protocol.messages import Fetched, Origin, Outcome, Wanted
from tidemill.protocol.stacks import Sample, Stack
from tidemill.protocol.vocabulary import Message, Vocabulary


class CallInWorker(Message):
    """Run a function beside the tasks."""

    worker: str
    call: int
    pickled: bytes


class InterruptRun(Message):
    slot: int
    run: int


class RequestDone(Message):
    """Answers ``FlushOutput`` and ``FetchInputs``."""

    asker: int
    fetched: Fetched


class ForgetValues(Message):
    """Of those that the worker may have kept as objects."""

    worker: str
    names: Sequence[str]


class CallActor(Message):
    worker: str
    call: int
    name: str
    pickled: bytes
    is_prompt: bool  # It need not wait for the actor's thread.


class PackActor(Message):
    """Pickle it, since the worker is about to leave."""

    worker: str
    call: int
    name: str


class Rejoin(Message):
    """A campaign has a new scheduler."""

    address: str


class ReadStacks(Message):
    """The worker answers with ``StacksRead``, and its supervisor with ``CallAnswered``."""

    worker: str
    call: int


class SetSampling(Message):
    """Answered with ``CallAnswered``, after the samples so far."""

    worker: str
    call: int
    is_on: bool


ToWorker: TypeAlias = (
    Rejoin
    | CallInWorker
    | InterruptRun
    | RequestDone
    | ForgetValues
    | CallActor
    | PackActor
    | ReadStacks
    | SetSampling
)
TO_WORKER: Vocabulary[ToWorker] = Vocabulary("The supervisor", ToWorker)


class CallAnswered(Message):
    worker: str
    call: int
    outcome: Outcome


class ActorAnswered(Message):
    worker: str
    call: int
    outcome: Outcome


class ActorPacked(Message):
    worker: str
    call: int
    outcome: Outcome
    # The pickled function and arguments of a task that revives it from that value.
    function: bytes
    payload: bytes


class RelayedResults(Message):
    """Results that cannot go by their slot, since it is stalled or their run has left it."""

    worker: str
    slot: int
    n_records: int
    records: bytes  # As in ``Results``.


class Imported(Message):
    """A task's function needed modules, which the next worker will have to import too."""

    worker: str
    seconds: float


class Reloaded(Message):
    """Much of the worker's time goes to loading one value for task after task."""

    worker: str
    name: str  # Its blob's. Empty if it is small.


class Sampled(Message):
    worker: str
    samples: Sequence[Sample]


class Active(Message):
    """A batch has begun while the supervisor was not looking at the slots."""


class Logged(Message):
    origin: Origin
    data: bytes


class FlushOutput(Message):
    asker: int  # The id of the thread that waits for the answer.


class FetchInputs(Message):
    asker: int
    wanted: Sequence[Wanted]


class Draining(Message):
    """It takes no more tasks, since it is to be replaced; or takes them again for now."""

    is_draining: bool


# What the supervisor acts on. The rest only changes what it knows of the worker.

WorkerRequest: TypeAlias = (
    CallAnswered
    | ActorAnswered
    | ActorPacked
    | RelayedResults
    | Imported
    | Reloaded
    | Sampled
    | Active
    | Logged
    | FlushOutput
    | FetchInputs
    | Draining
)


class Drained(Message):
    """It is idle after ``Draining``, and can be replaced."""


class Broken(Message):
    reason: str  # Follows "the worker".


class HasPlugins(Message):
    """It needs time to tear them down when it is stopped."""


class RunWaits(Message):
    """A run that has left its slot begins or ends a wait, in which it cannot cause a crash."""

    run: int
    is_waiting: bool


class StacksRead(Message):
    call: int
    stacks: Sequence[tuple[int, Stack]]  # By run.


FromWorker: TypeAlias = Drained | Broken | HasPlugins | RunWaits | StacksRead | WorkerRequest
FROM_WORKER: Vocabulary[FromWorker] = Vocabulary("A worker", FromWorker)
