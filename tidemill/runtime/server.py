"""A scheduler or worker, which lives on the loop that awaits it."""

import asyncio
from collections.abc import Generator
from typing import Any, Self

from tidemill.model.status import Status
from tidemill.runtime.life_cycle import LifeCycle


class Server(LifeCycle):
    def __init__(self) -> None:
        super().__init__()
        self._closing: asyncio.Task[None] | None = None

    @property
    def status(self) -> Status:
        """Where it is in its life, as a ``Status``."""
        return self._status

    @status.setter
    def status(self, status: Status) -> None:
        self._status = status

    async def start(self) -> Self:
        """Start it, and return it once it runs. Awaiting it, or ``async with``, does the same.

        Raises
        ------
        RuntimeError
            If it was closed before it had started.
        """
        if self._start_task is None:
            if self._is_ending:
                raise RuntimeError(f"This {type(self).__name__} is closed. Start a new one.")
            self._status, self._start_task = Status.starting, asyncio.create_task(self._boot())
        try:
            await self._start_task
        except BaseException:
            await self.close()
            self._status = Status.failed
            raise
        return self

    async def close(self) -> None:
        """Close it, and return once it has closed. It is safe to close it twice."""
        while not self._has_closed.is_set():
            await asyncio.wait([closing := self._close_soon()])
            if not closing.cancelled():
                closing.result()

    async def finished(self) -> None:
        """Wait until it has closed, for whatever reason."""
        await self._has_closed.wait()

    def _close_soon(self) -> asyncio.Task[None]:
        if self._closing is None or (self._closing.cancelled() and not self._has_closed.is_set()):
            self._mark_closing()
            self._closing = asyncio.create_task(self._shut_down())
        return self._closing

    async def _stop_starting_and_close(self) -> None:
        if self._start_task is not None:  # Else it has nothing to release.
            await super()._stop_starting_and_close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.start().__await__()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
