"""Calls that every worker makes, in order, before it takes another task: also later workers."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from typing import Any, Protocol

from tidemill.protocol.messages import Failure, Outcome
from tidemill.runtime.background import Background
from tidemill.scheduler.core.entities import WorkerState
from tidemill.scheduler.core.state import SchedulerState

_SLOW_SECONDS = 30.0
_MOST_DEATHS = 3


class _Driver(Protocol):
    """What set-ups need of the driver, which owns them."""

    state: SchedulerState
    background: Background
    closing: bool

    def call(self, worker: WorkerState, pickled: bytes) -> asyncio.Future[Outcome | None]: ...

    def settle(self) -> None: ...

    def notify(self, text: str) -> None: ...

    def notify_once(self, text: str) -> None: ...


class Setups:
    def __init__(self, driver: _Driver) -> None:
        self._driver = driver
        self.calls: dict[str, bytes] = {}
        self.inherited: dict[str, bytes] = {}  # Those of a campaign's earlier scheduler.
        self._latest: dict[WorkerState, asyncio.Task[Any]] = {}
        self._deaths = Counter[str]()
        # For each unfinished call, its name and content. Resolving one ends the wait for it.
        self._waits: dict[asyncio.Future[None], tuple[str, bytes]] = {}

    def add(self, name: str, pickled: bytes) -> dict[str, asyncio.Task[Any]]:
        self.calls[name], self._deaths[name] = pickled, 0
        return self._call_everywhere(name, pickled)

    def try_out(self, name: str, pickled: bytes) -> Coroutine[Any, Any, dict[str, Any]]:
        """Add a call now. If it fails or is interrupted, the one that had its name is put back."""
        earlier, calls = self.calls.get(name), self.add(name, pickled)

        def undo() -> dict[str, asyncio.Task[Any]]:
            if self.calls.get(name) is not pickled:
                return {}
            if earlier is not None:
                return self.add(name, earlier)
            del self.calls[name]
            return {}

        async def conclude() -> dict[str, Any]:
            try:
                outcomes = await _outcomes_of(calls)
            except asyncio.CancelledError:
                if not self._driver.closing and self._give_up(name, pickled):
                    undo()
                    self._driver.notify(
                        f"Setting up {name} was interrupted, so it is removed. Workers take tasks "
                        "again. To end a setup that is still running, call client.restart()."
                    )
                raise
            if not all(isinstance(each, bytes) for each in outcomes.values()):
                await _outcomes_of(undo())
            return outcomes

        return conclude()

    def remove(self, name: str, tear_down: bytes) -> Coroutine[Any, Any, dict[str, Any]]:
        """Tear a call's work down everywhere, without waiting for where it may be stuck."""
        del self.calls[name]
        self._give_up(name)
        calls = self._call_everywhere(name, tear_down)

        async def conclude() -> dict[str, Any]:
            try:
                return await _outcomes_of(calls)
            finally:
                self._give_up(name, tear_down)

        return conclude()

    def _give_up(self, name: str, pickled: bytes | None = None) -> bool:
        """Let workers go on beside these calls, whose threads cannot be stopped."""
        waits = [
            wait
            for wait, (its_name, call) in self._waits.items()
            if its_name == name and (pickled is None or pickled is call) and not wait.done()
        ]
        for wait in waits:
            wait.set_result(None)
        return bool(waits)

    def _call_everywhere(self, name: str, pickled: bytes) -> dict[str, asyncio.Task[Any]]:
        workers = self._driver.state.roster.workers
        return {address: self._queue(each, name, pickled) for address, each in workers.items()}

    def catch_up(self, newcomer: WorkerState, *, is_back: bool = False) -> None:
        for name, pickled in self.calls.items():
            if not (is_back and self.inherited.get(name) == pickled):
                call = self._queue(newcomer, name, pickled)
                self._driver.background.spawn(self._report(name, call))

    async def ready(self, worker: WorkerState) -> None:
        if latest := self._latest.get(worker):
            await asyncio.wait([latest])

    def _queue(self, worker: WorkerState, name: str, pickled: bytes) -> asyncio.Task[Any]:
        self._driver.state.prepare(worker, True)
        given_up = asyncio.get_running_loop().create_future()
        self._waits[given_up] = (name, pickled)
        call = self._call(worker, given_up, self._latest.get(worker))
        task = self._latest[worker] = self._driver.background.spawn(call)
        task.add_done_callback(lambda _: self._waits.pop(given_up))
        return task

    async def _call(
        self, worker: WorkerState, given_up: asyncio.Future[None], before: asyncio.Task[Any] | None
    ) -> Any:
        """The outcome; None if the worker died in it, and False if it left or was given up."""
        driver, (name, pickled) = self._driver, self._waits[given_up]
        outcome: Any = False
        if before is not None:
            await asyncio.wait([before])
        if worker.address in driver.state.roster.workers and not given_up.done():
            answer = driver.call(worker, pickled)
            either: list[asyncio.Future[Any]] = [answer, given_up]
            first = asyncio.FIRST_COMPLETED
            if not (await asyncio.wait(either, timeout=_SLOW_SECONDS, return_when=first))[0]:
                driver.notify_once(
                    f"Setting up {name} has taken over {_SLOW_SECONDS:g} s. "
                    "A worker takes no tasks until it is done. To give it up, interrupt the call, "
                    "or unregister the plugin."
                )
                await asyncio.wait(either, return_when=first)
            outcome = answer.result() if answer.done() else False
        if self._latest[worker] is asyncio.current_task():
            del self._latest[worker]
            if worker.address in driver.state.roster.workers:
                driver.state.prepare(worker, False)
                driver.settle()
        return False if outcome is None and worker.retiring else outcome

    async def _report(self, name: str, call: asyncio.Task[Any]) -> None:
        outcome = await call
        if outcome is None:
            self._deaths[name] += 1
            if self._deaths[name] >= _MOST_DEATHS and name in self.calls:
                del self.calls[name]
                self._driver.notify(
                    f"Workers keep dying while they set up {name}, so it is removed."
                )
        elif isinstance(outcome, bytes):
            self._deaths[name] = 0
        elif outcome:
            problem = Failure(*outcome[1]).message
            self._driver.notify_once(
                f"A new worker failed to set up {name}, and goes on: {problem}"
            )


async def _outcomes_of(calls: dict[str, asyncio.Task[Any]]) -> dict[str, Any]:
    """Without the workers that left for some other reason, or were given up."""
    outcomes = {address: await asyncio.shield(call) for address, call in calls.items()}
    return {address: outcome for address, outcome in outcomes.items() if outcome is not False}
