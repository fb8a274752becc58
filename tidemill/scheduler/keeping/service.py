"""Runs a campaign's journal on the scheduler's loop, and serves its clients."""

import asyncio
import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, assert_never

from tidemill.model import campaigns
from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.protocol.connections import campaign as asks
from tidemill.protocol.connections.campaign import CampaignQuestion, Order
from tidemill.protocol.connections.client import Outcomes
from tidemill.protocol.connections.debugging import Recipe
from tidemill.protocol.storage.blobs import blob_path
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.framing import Sendable
from tidemill.runtime.collector import collections_paused
from tidemill.scheduler.core.entities import Blob
from tidemill.scheduler.driver.options import options_from
from tidemill.scheduler.history.run_history import RunHistory
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.keeping.keeping import Keeping
from tidemill.scheduler.keeping.listing import Listing
from tidemill.scheduler.keeping.recipes import journalled_recipe
from tidemill.scheduler.reporting import reports
from tidemill.scheduler.reporting.explanations import explain_cluster

logger = logging.getLogger("tidemill.scheduler")

_COMMIT_SECONDS = 0.1
_AFTER_FAILURE_SECONDS = 1.0
_SWEEP_SECONDS = 30.0
_UNCLAIMED_SECONDS = 3600.0  # For this long, a client that reconnects may still name such a file.
_MOST_CLIENTS, _MOST_WARNINGS = 1000, 5
_HOLD = "disk"


class Operator(Protocol):
    """What a campaign's scheduler needs of the process that runs it."""

    journal: Journal
    generation: int
    jobs_with_workers: set[str]  # When the earlier scheduler died.

    def has_job(self, token: str) -> bool: ...

    def revive_pools(self) -> None:
        """Whoever brings more work may have mended what made their jobs fail."""

    def carry_out(self, order: Order) -> object: ...

    def describe(self) -> dict[str, Any]:
        """Its jobs and what they have cost."""

    def cannot_write(self, seconds: float) -> None:
        """For how long the folder has refused to be written. Zero once it no longer does."""


class _Ear(Channel):
    """Takes the news of kept tasks, as a client's channel would."""

    def __init__(self, hear: Callable[[Any], None]) -> None:
        super().__init__()
        self._hear = hear

    def send(self, *messages: Sendable) -> None:
        for message in messages:
            assert isinstance(message, Outcomes)
            self._hear(message.news)


class KeepingService:
    def __init__(
        self, history: RunHistory, operator: Operator, identity: Callable[[], dict[str, Any]]
    ) -> None:
        self._history, driver = history, history.driver
        self._driver, self._state, self._operator = driver, driver.state, operator
        self._identity, self._journal = identity, operator.journal
        self._keeping = Keeping(driver.state, self._journal, operator.generation, _unix_time)
        self.kept, self.requests = self._keeping.kept, self._keeping.requests
        self.recovery, self.revive_pools = self._keeping.recovery, operator.revive_pools
        self._listing = Listing(self._journal)
        self.marks: dict[bytes, int] = dict(self._journal.note("clients", ()))
        self._setups: dict[str, bytes] = dict(self._journal.note("setups", ()))
        self._waiters: list[asyncio.Future[None]] = []
        self._is_due = asyncio.Event()
        self._trouble, self._trouble_began = "", 0.0
        self._copy_problem: OSError | None = None
        self._swept = time.monotonic()

    def start(self) -> None:
        driver = self._driver
        driver.channels[self.kept.holder] = _Ear(self.kept.hear)
        driver.store.kept, driver.on_failed_copy = self.kept.files, self._on_failed_copy
        driver.setups.calls, driver.setups.inherited = dict(self._setups), self._setups
        self._clear_store(older_than=_UNCLAIMED_SECONDS)
        with collections_paused():
            self.kept.restore()
            self.recovery.begin(self._operator.jobs_with_workers, time.monotonic())
            driver.freezer.update(len(self._state.graph.tasks), len(self._state.graph.tasks))
        driver.settle()
        driver.background.repeat(self._save, driver.break_down)

    def commit(self) -> None:
        """All that can be, before the process exits."""
        self._note_setups()
        self.kept.commit(sync=True)

    def close(self) -> None:
        try:
            self._keeping.close()
            self.commit()
            self._clear_store(older_than=0)
        except OSError as error:
            logger.error("The latest outcomes are not in the journal. %s", error)

    def mark(self, client: bytes, number: int) -> asyncio.Future[None]:
        """Note how far a client's submissions have come. Resolves once they are saved."""
        self.marks.pop(client, None)
        self.marks[client] = number
        if len(self.marks) > _MOST_CLIENTS:
            del self.marks[next(iter(self.marks))]
        self._journal.put_note("clients", list(self.marks.items()))
        return self._until_saved()

    def recipe(self, key: Key) -> Recipe | None:
        self._catch_up()
        return journalled_recipe(self.kept, key)

    def retry(self, keys: Sequence[Key]) -> None:
        if keys:
            self.answer_to(asks.RetryTasks(asks.Selection(keys=keys, states=[campaigns.FAILED])))

    def answer_to(self, question: CampaignQuestion) -> object:
        try:
            with collections_paused():
                return self._answer_to(question)
        except OSError as error:
            raise Refused(OSError, f"{error} Nothing was changed.") from None

    def _answer_to(self, question: CampaignQuestion) -> object:
        match question:
            case asks.CampaignStatus():
                return self._status()
            case asks.ListTasks() | asks.FindKeys() | asks.CountTasks() | asks.TraceTasks():
                self._catch_up()
                return self._listing.answer_to(question)
            case asks.AwaitSaved():
                self._is_due.set()
                return self._saved_or_refused()
            case asks.AddCommands():
                self.revive_pools()
                added = self.requests.add_commands(question, options_from(question.options))
                self._driver.freezer.update(len(self._state.graph.tasks), added["added"])
                return added
            case asks.RetryTasks(selection):
                self.revive_pools()
                return self.requests.retry(selection)
            case asks.CancelTasks(selection):
                self._catch_up()
                if self._trouble:
                    raise OSError(self._trouble)
                return self.requests.cancel(selection)
            case asks.AdaptPool() | asks.AddPoolTo() | asks.StopCampaign():
                return self._operator.carry_out(question)
            case _:
                assert_never(question)

    def _catch_up(self) -> None:
        self._driver.settle()
        with contextlib.suppress(OSError):  # The regular commit will say so.
            self.kept.commit()

    def _until_saved(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    async def _saved_or_refused(self) -> None:
        saved = self._until_saved()
        while not (await asyncio.wait([saved], timeout=_AFTER_FAILURE_SECONDS))[0]:
            if self._trouble:
                raise Refused(
                    OSError, f"{self._trouble} Until then, the latest tasks are not saved."
                )

    async def _save(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(
                _AFTER_FAILURE_SECONDS if self._trouble else _COMMIT_SECONDS
            ):
                await self._is_due.wait()
        self._is_due.clear()
        if self._driver.closing:
            return
        self.recovery.review(self._operator.has_job, time.monotonic())
        try:
            await self._store_large_values()
            self._commit()
            if self._copy_problem is not None:
                raise OSError(f"{self._copy_problem.strerror}. Make room there.")
        except OSError as error:
            self._hold(str(error))
        else:
            self._go_on()
        self._driver.settle()

    async def _store_large_values(self) -> None:
        if not self.kept.large:
            self._copy_problem = None
            return
        blobs = self.kept.copy_large()
        self._driver.settle()
        if blobs:
            await asyncio.to_thread(_sync, self._driver.store.folder, blobs)
            self._copy_problem = None
            for blob in blobs:
                self.kept.stored(blob)

    def _commit(self) -> None:
        # What was sent with a submission cannot be computed again, so that is not saved without it.
        is_whole = all(task.function for task in self.kept.large)
        waiters = self._waiters if is_whole else []
        self._note_setups()
        self.kept.commit(sync=bool(waiters))
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        waiters.clear()
        if time.monotonic() > self._swept + _SWEEP_SECONDS:
            self._swept = time.monotonic()
            self._keeping.sweep_receipts()

    def _note_setups(self) -> None:
        if self._driver.setups.calls != self._setups:
            self._setups = dict(self._driver.setups.calls)
            self._journal.put_note("setups", list(self._setups.items()))

    def _hold(self, trouble: str) -> None:
        if not self._trouble:
            self._trouble_began = time.monotonic()
            self._state.holds.add(_HOLD)
            self._driver.notify(
                f"{trouble} Until then no task is started. Those that are running go on, and "
                "their outcomes are kept in memory."
            )
        self._trouble = trouble
        self._operator.cannot_write(time.monotonic() - self._trouble_began)

    def _go_on(self) -> None:
        if self._trouble:
            self._trouble = ""
            self._state.holds.discard(_HOLD)
            self._operator.cannot_write(0)
            self._driver.notify("The journal can be written again, and has all that happened.")

    def _on_failed_copy(self, name: str, problem: Exception) -> None:
        blob = self._state.replicas.blobs.get(name)
        if blob is not None and blob.task in self.kept.large:
            if isinstance(problem, OSError):
                self._copy_problem = problem
            else:
                self._state.runs.unreadable(blob, [each.address for each in blob.sources])

    def _clear_store(self, older_than: float) -> None:
        for entry in os.scandir(self._driver.store.folder):
            with contextlib.suppress(OSError):
                is_old = time.time() - entry.stat(follow_symlinks=False).st_mtime >= older_than
                if entry.name not in self.kept.files and is_old:
                    os.unlink(entry.path)

    def _status(self) -> dict[str, Any]:
        self._catch_up()
        state, identity, status = self._state, self._identity(), self._listing.status()
        why = explain_cluster(state, self._driver.provider).rpartition("\n\n")[0]
        if self._trouble:
            why = f"No task is started. {self._trouble} The counts lack what has happened since."
        elif state.holds and self.recovery.awaited:
            why = (
                "No task is started until the jobs of the earlier scheduler are back or have ended."
            )
        log = (each for each in reversed(self._driver.log) if each.level >= logging.WARNING)
        latest = list(itertools.islice(log, _MOST_WARNINGS))[::-1]
        return {
            **status,
            **self._operator.describe(),
            "address": identity["address"],
            "dashboard_link": identity["dashboard_link"],
            "seconds_left": self._seconds_left(status["names"]),
            "workers": reports.status(state)["workers"],
            "explanation": why,
            "verdict": self._history.verdict(),
            "warnings": [
                f"{time.strftime('%F %T', time.localtime(e.time))} {e.text}" for e in latest
            ],
        }

    def _seconds_left(self, names: Sequence[dict[str, Any]]) -> float | None:
        """If as many tasks keep running as now. None while there is nothing to go by."""
        state, now = self._state, time.monotonic()
        kinds = [state.durations.kind(e["name"]) for e in names if e["waiting"] or e["running"]]
        at_work = sum(len(each.tasks_at_work()) for each in state.roster.workers.values())
        if not kinds:
            return 0.0
        if not at_work or any(kind.is_unseen for kind in kinds):
            return None
        work = longest = 0.0
        for kind in kinds:
            each = kind.revised(now, state.durations.unknown)
            rests = [max(0.0, each - (now - started)) for started in kind.started.values()]
            work += sum(rests) + (kind.unfinished - len(rests)) * each
            longest = max([longest, *rests])
        left = max(longest, work / at_work)
        return (
            None if any(k.is_overdue(now, state.durations.unknown, left) for k in kinds) else left
        )


def _unix_time(monotonic: float | None) -> float:
    return time.time() - (0.0 if monotonic is None else time.monotonic() - monotonic)


def _sync(folder: str, blobs: Sequence[Blob]) -> None:
    for path in (*(blob_path(folder, blob.name) for blob in blobs), folder):
        # A value may have been released meanwhile, and some file systems cannot sync a folder.
        with contextlib.suppress(OSError if path == folder else FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
