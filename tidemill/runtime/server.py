"""The life cycle of a scheduler or worker, which lives on the loop that awaits it."""

import asyncio
from collections.abc import Generator
from typing import Any, Self

from tidemill.model.status import Status


class Server:
    def __init__(self) -> None:
        self.status = Status.created
        self._starting: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._closed = asyncio.Event()

    async def _start(self) -> None:
        raise NotImplementedError

    async def _close(self) -> None:
        """Release everything, also after a start that failed part of the way."""
        raise NotImplementedError

    async def start(self) -> Self:
        if self._starting is None:
            if self._closing is not None:
                raise RuntimeError(f"This {type(self).__name__} is closed. Start a new one.")
            self.status = Status.starting
            self._starting = asyncio.create_task(self._start())
        try:
            await self._starting
        except BaseException:
            await self.close()
            self.status = Status.failed
            raise
        if self.status is Status.starting:
            self.status = Status.running
        return self

    async def close(self) -> None:
        while not self._closed.is_set():
            await asyncio.wait([closing := self._close_soon()])
            if not closing.cancelled():
                closing.result()

    async def finished(self) -> None:
        """Wait until it has closed, for whatever reason."""
        await self._closed.wait()

    def _close_soon(self) -> asyncio.Task[None]:
        if self._closing is None or (self._closing.cancelled() and not self._closed.is_set()):
            self.status = Status.closing
            self._closing = asyncio.create_task(self._shut_down())
        return self._closing

    async def _shut_down(self) -> None:
        try:
            if self._starting is not None:
                self._starting.cancel()
                await asyncio.wait([self._starting])
                await self._close()
        except asyncio.CancelledError:  # The loop is winding down, and waits for this.
            await self._close()
        finally:
            self.status = Status.closed
            self._closed.set()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.start().__await__()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
