"""The parts that keep a campaign's tasks, put together. They have no event loop and no clock."""

import os
from collections.abc import Callable

from tidemill.model import campaigns
from tidemill.protocol.receipts import ReceiptReader, ReceiptSweeper, stem_of
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping.attempt_log import AttemptLog
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.keeping.kept import KeptTasks
from tidemill.scheduler.keeping.recovery import Recovery
from tidemill.scheduler.keeping.requests import Requests


def next_generation(journal: Journal) -> int:
    """Note that a scheduler has started. No torn log can then lose that."""
    generation: int = journal.note("generation", -1) + 1
    journal.put_note("generation", generation)
    journal.put_note("is_running", True)
    journal.commit(sync=True)
    journal.checkpoint()
    return generation


class Keeping:
    def __init__(
        self,
        state: SchedulerState,
        journal: Journal,
        generation: int,
        unix_time: Callable[[float | None], float],
    ) -> None:
        """``unix_time`` converts a time of the scheduler's clock, or gives the present."""
        self._state, self._journal = state, journal
        receipts = os.path.join(journal.path.parent, campaigns.RECEIPTS)
        os.makedirs(receipts, exist_ok=True)
        state.begin_generation(generation)
        state.supply.has_provider = True
        self.attempts = AttemptLog(journal, unix_time)
        state.runs.attempts.watch(self.attempts)
        self.kept = KeptTasks(state, journal, self.attempts)
        self.requests = Requests(state, journal, self.kept)
        self.recovery = Recovery(state, journal, self.kept, self.attempts, ReceiptReader(receipts))
        self._sweeper = ReceiptSweeper(receipts)

    def sweep_receipts(self) -> None:
        """Remove those that the journal has made needless. Leave some seconds between calls."""
        if self.recovery.is_over and not self._state.holds:
            self.kept.commit(sync=True)
            workers = self._state.roster.workers.values()
            self._sweeper.sweep({stem_of(each.node.job, each.address) for each in workers})

    def close(self) -> None:
        """The campaign is stopping, and its jobs with it."""
        for address in list(self.attempts.open):
            self.attempts.close_open(address, campaigns.STOPPED, "The campaign was stopped.")
        self.attempts.paused.clear()
        self.kept.commit()
        self.kept.mark_all_waiting()
        self.kept.commit(sync=True)
        if self.recovery.is_over:
            self._sweeper.clear()
