"""What a client can ask in order to see why a run is slow or has failed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tidemill.model.keys import Key
from tidemill.protocol.connections.questions import Question, WorkerNames
from tidemill.protocol.messages import PartsRead
from tidemill.protocol.stacks import Stack, remark
from tidemill.protocol.vocabulary import Vocabulary

NODE_IS_SILENT: Stack = (remark("the worker's node does not answer"),)


class Recipe(NamedTuple):
    key: Key
    function: bytes
    payload: bytes
    inputs: Sequence[bytes | tuple[Key]]  # Each one's pickle, or else its key.
    parts: PartsRead | None


class Profiled(NamedTuple):
    samples: Sequence[tuple[str, str, Stack, float]]  # A worker, a kind, a stack and its seconds.
    workers: Sequence[str]  # Those that are connected.
    flame_graph: Sequence[tuple[Any, ...]]
    is_late: bool  # Sampling has only now begun, and tasks have already finished.


class Report(Question[dict[str, Any]]):
    """The whole run, as the dashboard tells it."""


class ReadRecipe(Question[Recipe]):
    key: Key
    of_cause: bool  # That of the task whose failure it shares.


class ReadCallStacks(Question[Sequence[tuple[str, Key, Stack]]]):
    keys: Sequence[Key] | None


class CountRuns(Question[int]):
    pass


class ReadRuns(Question[Sequence[tuple[Any, ...]]]):
    """The answer has the fields of the scheduler's ``Run`` from its key on, oldest first."""

    first: int  # What ``CountRuns`` has given.
    start: float | None  # Unix times.
    stop: float | None
    most: int | None


class ReadWorkerLogs(Question[dict[str, Sequence[tuple[str, str]]]]):
    workers: WorkerNames
    most: int | None


class WantProfile(Question[None]):
    asker: str  # One client may have several.
    is_wanted: bool


class ReadProfile(Question[Profiled]):
    key: Any
    workers: WorkerNames
    period: tuple[float | None, float | None]
    goes_on: bool
    with_graph: bool


DebuggingQuestion: TypeAlias = (
    Report
    | ReadRecipe
    | ReadCallStacks
    | CountRuns
    | ReadRuns
    | ReadWorkerLogs
    | WantProfile
    | ReadProfile
)
DEBUGGING: Vocabulary[DebuggingQuestion] = Vocabulary("A client", DebuggingQuestion)
