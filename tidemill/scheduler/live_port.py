"""A running scheduler's end of its port, which is all that its cluster holds of it."""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

from tidemill.protocol.wire.handshake import Credentials
from tidemill.scheduler.port import (
    Command,
    EndJob,
    Log,
    Notify,
    Provider,
    RecordDecision,
    SchedulerEvent,
    TurnAway,
    apply,
)
from tidemill.scheduler.server import Scheduler


class LocalAccess(NamedTuple):
    """What a node on the scheduler's own machine needs."""

    address: str
    credentials: Credentials
    files: list[str]  # The scheduler's, for the node to remove if this process is killed.


class LivePort:
    def __init__(self, scheduler: Scheduler) -> None:
        """Until the scheduler has started, only ``view`` is of use."""
        self._scheduler = scheduler
        self.view = scheduler._view

    @property
    def address(self) -> str:
        return self._scheduler.address

    @property
    def dashboard_link(self) -> str:
        return self._scheduler._dashboard_link

    @property
    def is_closing(self) -> bool:
        return self._scheduler._driver.closing

    @property
    def log(self) -> Iterable[tuple[float, Hashable, str, int]]:
        return self._scheduler._driver.log

    def subscribe(self, listener: Callable[[SchedulerEvent], None]) -> None:
        self._scheduler._driver.listeners.append(listener)

    def set_provider(self, provider: Provider) -> None:
        self._scheduler._driver.provider = provider

    def obey(self, commands: Iterable[Command]) -> None:
        driver, history = self._scheduler._driver, self._scheduler._history
        for command in commands:
            match command:
                case Notify(text, once):
                    (driver.notify_once if once else driver.notify)(text)
                case Log(name, text, job):
                    is_loss = driver.state.has_suspects(job)
                    driver.record(name, text, logging.WARNING if is_loss else logging.INFO)
                case RecordDecision(pool, before, after, reason):
                    history.decided(pool, before, after, reason)
                case TurnAway(node):
                    driver.turn_away(node)
                case _:
                    apply(driver.state, command, time.monotonic())
                    if isinstance(command, EndJob):
                        for node in driver.state.nodes_of(command.token):
                            driver.hang_up_on(node, command.reason)
        driver.settle()
        driver.check_waiters()

    def break_down(self, part: str, error: BaseException) -> None:
        self._scheduler._driver.break_down(part, error)

    async def until_gone(self, workers: Collection[Hashable]) -> None:
        await self._scheduler._driver.until(lambda: self.view.workers.keys().isdisjoint(workers))

    async def until_workers(self, count: int) -> str:
        """Returns why they will not come, if they will not."""
        return await self._scheduler._driver.until_workers(count)

    def add_setup(self, name: str, pickled: bytes) -> None:
        """A call that every worker makes before its next task."""
        self._scheduler._driver.setups.add(name, pickled)

    def local_access(self) -> LocalAccess:
        scheduler = self._scheduler
        assert scheduler._files is not None
        files = [scheduler._driver.store.folder, *map(str, scheduler._files.paths)]
        return LocalAccess(scheduler._own_address, scheduler._credentials, files)

    @property
    def has_run_directory(self) -> bool:
        return self._scheduler._run_directory is not None

    def read_note(self, name: str) -> str:
        """What the run before left in the run directory, if there is one."""
        directory = self._scheduler._run_directory
        return directory.read_note(name) if directory else ""

    def write_note(self, name: str, text: str) -> None:
        if directory := self._scheduler._run_directory:
            directory.write_note(name, text)

    def progress(self) -> dict[str, float]:
        """When the run ``started``, its ``time`` since, and the core-seconds ``used`` by tasks."""
        scheduler, last = self._scheduler, self._scheduler._last_history_page
        if scheduler._running_driver is not None and not scheduler._has_ended:
            return {"started": scheduler._history.started, **scheduler._history.point()._asdict()}
        return {"started": last["started"], **last["now"]} if last else {"used": 0.0}

    def report(self) -> dict[str, Any] | None:
        """The whole run, as it stands or as it ended."""
        return self._scheduler._history_page()
