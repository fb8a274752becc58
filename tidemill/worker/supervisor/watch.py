"""A supervisor's view of a slot: it notices a long run, and frees what waits behind it."""

from time import monotonic_ns

from tidemill.model.notice import notice_for
from tidemill.protocol.connections.control import RelayedResults
from tidemill.protocol.connections.node import Stalled
from tidemill.worker.shared.cells import (
    DEADLINE,
    DOZING,
    EPOCH,
    NOT_RESTARTABLE,
    NOTICE,
    PATIENCE,
    REVOKED,
    RUN,
    SIGNAL,
    STARTED,
    STOP,
    SlotCell,
)


class SlotWatch:
    def __init__(self, worker: str, index: int, cell: SlotCell) -> None:
        self.cell = cell
        self._where = (worker, index)
        self._seen = self._seen_since = 0
        self._reported = (0, False)
        self._revoked = 0

    @property
    def busy(self) -> bool:
        return bool(self.cell.words[RUN])

    def ask_to_be_woken(self) -> None:
        self.cell.words[DOZING] = 1

    def recall(self, epoch: int) -> None:
        """The slot reports what it skips, and a run that goes on is overdue from now on."""
        self.cell.words[REVOKED] = max(self.cell.words[REVOKED], epoch)

    def overrun(self) -> int:
        """The run whose walltime is up, unless that is being stopped already."""
        words = self.cell.words
        run, deadline = words[RUN], words[DEADLINE]
        is_late = 0 < deadline <= monotonic_ns() and words[RUN] == run and not words[STOP]
        return run if is_late else 0

    def notice(self, grace: float, life: float) -> float:
        """The seconds that its command is to have, if it is to go on in another job."""
        asked = self.cell.words[NOTICE] if self.cell.words[SIGNAL] else NOT_RESTARTABLE
        return notice_for(None if asked == NOT_RESTARTABLE else asked / 1e9, grace, life)

    def due_for_notice(self, seconds_left: float, grace: float, life: float) -> int:
        """The run of a command whose job is about to end, unless that is being stopped already."""
        words = self.cell.words
        run = words[RUN]
        is_due = words[SIGNAL] and seconds_left <= self.notice(grace, life)
        return run if is_due and words[RUN] == run and not words[STOP] else 0

    def look(self) -> bool:
        """If the last look saw the same run, bar later ones. Then ``report`` must follow."""
        words = self.cell.words
        run, before = words[RUN], self._seen
        if run != before:
            self._seen, self._seen_since = run, monotonic_ns()
        if not run or run != before or self._reported == (run, bool(words[STARTED])):
            return False
        if words[REVOKED] < words[EPOCH] and monotonic_ns() - self._seen_since < words[PATIENCE]:
            return False
        self._revoked = words[EPOCH]
        self.recall(self._revoked)
        return True

    def report(self) -> list[RelayedResults | Stalled]:
        """What to tell the scheduler, once the bar has had time to become visible."""
        words = self.cell.words
        run, started = words[RUN], words[STARTED]
        count, records = self.cell.unsent()
        if not run or words[RUN] != run or words[EPOCH] != self._revoked:
            return []  # It has moved on, and so reports for itself.
        self._reported = (run, bool(started))
        age = (monotonic_ns() - started) / 1e9 if started else None
        return [
            RelayedResults(*self._where, count, records),
            Stalled(*self._where, self._revoked, run, age),
        ]
