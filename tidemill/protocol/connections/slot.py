"""Between the scheduler and one of a worker's slots.

What every task needs is a plain tuple, with its layout named here: classes for the two messages
would add a tenth to what a lone task costs its worker. Receivers match these before they parse.
"""

from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from tidemill.protocol.messages import Grant, Outcome, Source
from tidemill.protocol.vocabulary import Message, Vocabulary


class Reference(NamedTuple):
    """An input that the worker has to find, or may keep. It travels as a plain tuple."""

    name: str
    nbytes: int  # Zero if the user has asked for this very value to be kept, whatever its size.
    # Its blob's sources; its pickle; or None if a worker has the object and nothing else.
    source: Sequence[Source] | bytes | None
    parts: Sequence[int] | None  # As in ``PartsRead``.
    sharing: int  # Unless it is ``PRIVATE``, the worker will be told when to forget the value.


# A pickled value; a ``Reference``; or None for the result of the run before.
Input: TypeAlias = bytes | tuple[Any, ...] | None
# Its id, its function's id, its pickled arguments, its inputs, and whether nothing but the next
# run needs its result.
RunSpec: TypeAlias = tuple[int, int, bytes, Sequence[Input] | None, bool]
# The run's id, its seconds, and how it ended.
RunRecord: TypeAlias = tuple[int, float, Outcome]
# For a batch that is meant to take long: the seconds after which one run is overdue, and the batch.
Leeway: TypeAlias = tuple[float, float]

# A run's id; its task's number in the journal, or zero; and which attempt it is, from 1.
Label: TypeAlias = tuple[int, int, int]

RUN_TASKS: Final = "RunTasks"
# To a slot: the epoch, the size above which results are to be stored, the runs, and their leeway.
RunTasks: TypeAlias = tuple[Literal["RunTasks"], int, int, Sequence[RunSpec], Leeway | None]
RESULTS: Final = "Results"
# The nanoseconds that a slot has spent on loading inputs and on storing results since it last said,
# and the most bytes that a run of it was seen to use.
Costs: TypeAlias = tuple[int, int, int]
NO_COSTS: Final = (0, 0, 0)
# From a slot: a number of records, those packed as they lay in its cell, and their costs.
Results: TypeAlias = tuple[Literal["Results"], int, bytes, Costs]


class GrantRun(Message):
    """Comes just before a run that has declared resources."""

    run: int
    grant: Grant


class LabelRuns(Message):
    """Comes just before a batch, for its kept tasks and its commands that have run before."""

    labels: Sequence[Label]


class LearnFunction(Message):
    function_id: int
    pickled: bytes
    is_stateless: bool


class ForgetFunction(Message):
    function_id: int


ToSlot: TypeAlias = GrantRun | LabelRuns | LearnFunction | ForgetFunction
TO_SLOT: Vocabulary[ToSlot] = Vocabulary("The scheduler", ToSlot)


class Skipped(Message):
    """Neither this run nor any later one of its epoch will start."""

    epoch: int
    run: int


class Seceded(Message):
    """The run goes on outside the slot, and nothing later of its epoch will start."""

    epoch: int
    run: int


FromSlot: TypeAlias = Skipped | Seceded
FROM_SLOT: Vocabulary[FromSlot] = Vocabulary("A slot", FromSlot)
