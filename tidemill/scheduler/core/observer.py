"""What the scheduler tells of its runs to whoever keeps their history. No I/O."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from tidemill.model.keys import Key
from tidemill.protocol.connections.slot import Costs
from tidemill.protocol.messages import FAILED, MISSING, PASSED, RESCHEDULED, STORED, Failure
from tidemill.scheduler.core.entities import Slot, Task

# How a run ended. The first two are dask's words.
OK: Final = "OK"
ERROR: Final = "error"
LOST: Final = "lost"
STOPPED: Final = "stopped"

RUN_FIELDS: Final = 4  # See ``RunObserver.worked``.
_LONGEST_CAUSE = 300


class Mishap(NamedTuple):
    """The end of a run that gave no result."""

    status: str
    cause: str


UNWANTED: Final = Mishap(STOPPED, "Its result was no longer wanted.")
_PUT_BACK: Final = Mishap(STOPPED, "It was put back, to run again.")


def result_of(outcome: tuple[Any, ...]) -> int | Mishap:
    """The bytes of a run's result, as far as they are known, or why there is none."""
    if outcome[0] == FAILED:
        return Mishap(ERROR, headline(Failure(*outcome[1]))[:_LONGEST_CAUSE])
    if outcome[0] in (MISSING, RESCHEDULED):
        return _PUT_BACK
    nbytes: int = outcome[2] if outcome[0] == STORED else outcome[1] if outcome[0] == PASSED else 0
    return nbytes


def runs_in(ended: list[Any]) -> Iterator[tuple[Key, str, float, int | Mishap]]:
    """A flat batch, as ``RunObserver.worked`` has it, run by run."""
    return zip(*[iter(ended)] * RUN_FIELDS, strict=True)


def headline(failure: Failure) -> str:
    """The exception's name, and then its message."""
    if failure.gist:
        return f"CommandFailed: {failure.gist}"
    return failure.message if failure.error == "raised" else f"{failure.error}: {failure.message}"


class RunObserver:
    """This one ignores it all."""

    kinds_of_runs: dict[int, str] | None = None  # If there is one, each run that ends is put in.

    def worked(
        self,
        slot: Slot,
        last: Task,
        ended: list[Any],
        raised: int,
        seconds: float,
        costs: Costs,
    ) -> None:
        """A batch has ended, in which so many runs have ``raised`` an error.

        ``ended`` is flat, so that a task costs the garbage collector nothing. For each run it has
        the key, the kind's name, the seconds, and what ``result_of`` gives.
        """

    def retried(self, task: Task, failure: Failure) -> None:
        pass

    def cut_short(
        self, slot: Slot, run: int, task: Task, started: float | None, reason: str
    ) -> None:
        """A run has gone with its worker. There is a ``reason`` if that died."""
