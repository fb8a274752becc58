"""What a cluster leaves for later runs: its measurements, and what it has used of a budget."""

import asyncio
import logging
import math

from tidemill.adaptive.history import History
from tidemill.cluster.core.events import Remember
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.history_file import HistoryFile
from tidemill.config.settings import load
from tidemill.runtime.background import Background
from tidemill.scheduler.live_port import LivePort

logger = logging.getLogger("tidemill.cluster")

_BUDGET_NOTE = "budget-used"
_HISTORY_SECONDS = 60.0
_BUDGET_SECONDS = 2.0
_OUTLIVING_SECONDS = 5.0  # For how long jobs go on after their scheduler is killed.


class Records:
    def __init__(
        self, driver: ProvisionerDriver, port: LivePort, system: str, keeps_budget: bool
    ) -> None:
        self._driver, self._planner, self._port = driver, driver.provisioner.planner, port
        self._file = HistoryFile(system) if load()["adaptive.history"] else None
        self._keeps_budget = keeps_budget
        self._saved_at = 0  # The tasks that had finished by then.
        self._earlier, self._noted = 0.0, ""
        self._is_open = self._has_warned = False

    def open(self, background: Background) -> None:
        """Call once the scheduler runs, and before any job is submitted."""
        self._keeps_budget &= self._port.has_run_directory
        if self._keeps_budget:
            self._earlier = _core_seconds(self._port.read_note(_BUDGET_NOTE))
        self._driver.handle(Remember(self._file.read() if self._file else History(), self._earlier))
        self._is_open = True
        if self._file is not None:
            background.repeat(self._save_history)
        if self._keeps_budget:
            background.repeat(self._save_budget)

    def close(self) -> None:
        """Call when the jobs have ended. It uses no thread, since Python may be exiting."""
        if self._is_open and self._file is not None:
            self._file.add(self._planner.learned())
        if self._is_open and self._keeps_budget and (self._planner.budget or self._noted):
            self._note(self._driver.spending().core_seconds)
        self._is_open = False

    async def _save_history(self) -> None:
        await asyncio.sleep(_HISTORY_SECONDS)
        if self._file is not None and self._saved_at != (finished := self._port.view.finished):
            self._saved_at = finished
            await asyncio.to_thread(self._file.add, self._planner.learned())

    async def _save_budget(self) -> None:
        """It notes what would have been used if this process were killed before the next note."""
        if (budget := self._planner.budget) is not None:
            spending = budget.spending
            ahead = spending.unconfirmed + spending.cores * (_BUDGET_SECONDS + _OUTLIVING_SECONDS)
            self._note(spending.core_seconds + ahead)
        await asyncio.sleep(_BUDGET_SECONDS if budget and budget.spending.cores else 0.25)

    def _note(self, core_seconds: float) -> None:
        if (text := f"{math.ceil(self._earlier + core_seconds)}\n") != self._noted:
            try:
                self._port.write_note(_BUDGET_NOTE, text)
                self._noted, self._has_warned = text, False
            except OSError as error:
                if not self._has_warned:
                    logger.warning("What is used of the budget could not be noted: %s", error)
                self._has_warned = True


def _core_seconds(note: str) -> float:
    if not (note := note.strip() or "0").isdecimal():
        raise ValueError(
            f"The file {_BUDGET_NOTE} in the run directory must hold the core-seconds that are "
            "used, as a whole number. Correct it, or delete it to count from zero."
        )
    return float(note)
