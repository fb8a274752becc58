"""Between the scheduler and one of a worker's slots.

What there is one of for each task is a plain tuple, with its layout named here.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tidemill.protocol.messages import Grant, Outcome, Source
from tidemill.protocol.vocabulary import Message, Vocabulary

# A pickled value; a blob's name and sources; or None for the result of the run before.
Input: TypeAlias = bytes | tuple[str, Sequence[Source]] | None
# Its id, its function's id, its pickled arguments (None if the last input has them), its inputs.
RunSpec: TypeAlias = tuple[int, int, bytes | None, Sequence[Input] | None]
# The run's id, its seconds, and how it ended.
RunRecord: TypeAlias = tuple[int, float, Outcome]


class RunTasks(Message):
    epoch: int
    inline_limit: int  # Larger results are to be stored.
    runs: Sequence[RunSpec]


class GrantRun(Message):
    """Comes just before a run that has declared resources."""

    run: int
    grant: Grant


class LearnFunction(Message):
    function_id: int
    pickled: bytes
    is_stateless: bool


class ForgetFunction(Message):
    function_id: int


ToSlot: TypeAlias = RunTasks | GrantRun | LearnFunction | ForgetFunction
TO_SLOT: Vocabulary[ToSlot] = Vocabulary("The scheduler", ToSlot)


class Results(Message):
    n_records: int
    records: bytes  # Each ``RunRecord`` packed, one after another, as they lay in shared memory.


class Skipped(Message):
    """Neither this run nor any later one of its epoch will start."""

    epoch: int
    run: int


class Seceded(Message):
    """The run goes on outside the slot, and nothing later of its epoch will start."""

    epoch: int
    run: int


FromSlot: TypeAlias = Results | Skipped | Seceded
FROM_SLOT: Vocabulary[FromSlot] = Vocabulary("A slot", FromSlot)
