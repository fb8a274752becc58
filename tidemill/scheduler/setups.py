"""Calls that every worker makes, in order, before it takes another task: also later workers."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from tidemill.protocol.messages import Failure
from tidemill.scheduler.entities import WorkerState

if TYPE_CHECKING:
    from tidemill.scheduler.hub import Hub

_SLOW_SECONDS = 30.0
_MOST_DEATHS = 3


class Setups:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.calls: dict[str, bytes] = {}
        self._latest: dict[WorkerState, asyncio.Task[Any]] = {}
        self._deaths = Counter[str]()

    def add(self, name: str, pickled: bytes) -> dict[str, asyncio.Task[Any]]:
        self.calls[name], self._deaths[name] = pickled, 0
        return self.call_everywhere(name, pickled)

    def try_out(self, name: str, pickled: bytes) -> Coroutine[Any, Any, dict[str, Any]]:
        """Add a call now. If it fails anywhere, the one that had its name takes its place again."""
        earlier, calls = self.calls.get(name), self.add(name, pickled)

        async def conclude() -> dict[str, Any]:
            outcomes = await outcomes_of(calls)
            is_good = all(isinstance(each, bytes) for each in outcomes.values())
            if not is_good and self.calls.get(name) is pickled:
                if earlier is None:
                    del self.calls[name]
                else:
                    await outcomes_of(self.add(name, earlier))
            return outcomes

        return conclude()

    def call_everywhere(self, name: str, pickled: bytes) -> dict[str, asyncio.Task[Any]]:
        workers = self._hub.state.roster.workers
        return {address: self._queue(each, name, pickled) for address, each in workers.items()}

    def catch_up(self, newcomer: WorkerState) -> None:
        for name, pickled in self.calls.items():
            self._hub.background.spawn(self._report(name, self._queue(newcomer, name, pickled)))

    async def ready(self, worker: WorkerState) -> None:
        if latest := self._latest.get(worker):
            await asyncio.wait([latest])

    def _queue(self, worker: WorkerState, name: str, pickled: bytes) -> asyncio.Task[Any]:
        self._hub.state.prepare(worker, True)
        call = self._call(worker, name, pickled, self._latest.get(worker))
        task = self._latest[worker] = self._hub.background.spawn(call)
        return task

    async def _call(
        self, worker: WorkerState, name: str, pickled: bytes, before: asyncio.Task[Any] | None
    ) -> Any:
        """The outcome; None if the worker died in it, and False if it left for another reason."""
        hub, outcome = self._hub, None
        if before is not None:
            await asyncio.wait([before])
        was_there = worker.address in hub.state.roster.workers
        if was_there:
            answer = hub.call(worker, pickled)
            if not (await asyncio.wait([answer], timeout=_SLOW_SECONDS))[0]:
                hub.notify_once(
                    f"Setting up {name} has taken over {_SLOW_SECONDS:g} s. "
                    "A worker takes no tasks until it is done."
                )
            outcome = await answer
        if self._latest[worker] is asyncio.current_task():
            del self._latest[worker]
            if worker.address in hub.state.roster.workers:
                hub.state.prepare(worker, False)
                hub.settle()
        return False if outcome is None and (worker.retiring or not was_there) else outcome

    async def _report(self, name: str, call: asyncio.Task[Any]) -> None:
        outcome = await call
        if outcome is None:
            self._deaths[name] += 1
            if self._deaths[name] >= _MOST_DEATHS and name in self.calls:
                del self.calls[name]
                self._hub.notify(f"Workers keep dying while they set up {name}, so it is removed.")
        elif isinstance(outcome, bytes):
            self._deaths[name] = 0
        elif outcome:
            problem = Failure(*outcome[1]).message
            self._hub.notify_once(f"A new worker failed to set up {name}, and goes on: {problem}")


async def outcomes_of(calls: dict[str, asyncio.Task[Any]]) -> dict[str, Any]:
    """Without the workers that left for some other reason."""
    outcomes = {address: await asyncio.shield(call) for address, call in calls.items()}
    return {address: outcome for address, outcome in outcomes.items() if outcome is not False}
