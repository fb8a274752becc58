"""The one life cycle of clients, clusters, schedulers and workers: start once, close once."""

import asyncio
from typing import Any

from tidemill.model.status import Status


class LifeCycle:
    """A subclass says where ``_boot`` and ``_shut_down`` run, and how callers wait for them."""

    def __init__(self) -> None:
        self._status = Status.created
        self._start_task: asyncio.Task[Any] | None = None
        self._is_ending = False
        self._has_closed = asyncio.Event()

    async def _start(self) -> None:
        """Acquire what it needs. Runs once, on its loop."""

    async def _close(self) -> None:
        """Release everything, also after a start that failed. Runs on its loop, maybe twice."""

    async def _boot(self) -> None:
        self._start_task = asyncio.current_task()
        self._advance(Status.starting)
        try:
            await self._start()
        except BaseException:
            self._advance(Status.failed)
            raise
        self._advance(Status.running)

    async def _shut_down(self) -> None:
        try:
            await self._stop_starting_and_close()
        except asyncio.CancelledError:  # The loop is winding down, and waits for this.
            await self._stop_starting_and_close()
        finally:
            self._mark_closed()
            self._has_closed.set()

    def _mark_closing(self) -> None:
        if self._status is not Status.failed:
            self._advance(Status.closing)
        self._is_ending = True

    def _mark_closed(self) -> None:
        if self._status is not Status.failed:
            self._status = Status.closed

    def _advance(self, status: Status) -> None:
        if not self._is_ending:
            self._status = status

    async def _stop_starting_and_close(self) -> None:
        if self._start_task is not None and not self._start_task.done():
            self._start_task.cancel()
            await asyncio.wait([self._start_task])
        await self._close()
