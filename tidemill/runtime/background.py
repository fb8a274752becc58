"""An owner for background tasks, so that none is forgotten and no error goes unseen."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
GiveUp: TypeAlias = Callable[[str, BaseException], None]  # Told what failed, and how.

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0
_FAILED_ROUNDS_ALLOWED = 10


class Background:
    def __init__(self, logger: logging.Logger, give_up: GiveUp | None = None) -> None:
        """``give_up`` is for an owner who cannot go on once any of its tasks has failed."""
        self._give_up = give_up
        self._logger = logger
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(
            work, name=getattr(work, "__qualname__", None)
        )
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(
        self, one_round: Callable[[], Awaitable[object]], give_up: GiveUp | None = None
    ) -> asyncio.Task[None]:
        """Await one round after another until closed. One that fails is logged, and ends nothing.

        An owner who is of no use without the rounds passes ``give_up``, for when all of them fail.
        """
        return self.spawn(self._repeat(one_round, give_up))

    async def close(self) -> None:
        """Cancel what still runs, and wait until it has ended."""
        while others := self._tasks - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
            self._tasks -= others

    async def _repeat(
        self, one_round: Callable[[], Awaitable[object]], give_up: GiveUp | None
    ) -> None:
        name, failures = getattr(one_round, "__qualname__", "A background task"), 0
        while True:
            try:
                await one_round()
                failures = 0
                await asyncio.sleep(0)  # A round that did not wait must not hold up the loop.
            except Exception as error:
                failures += 1
                if give_up is not None and failures > _FAILED_ROUNDS_ALLOWED:
                    return give_up(name, error)
                if failures.bit_count() == 1:  # Ever more rarely, so as not to fill the log.
                    self._logger.exception("%s failed, and will be tried again", name)
                await asyncio.sleep(min(_FIRST_PAUSE_SECONDS * failures, _LONGEST_PAUSE_SECONDS))

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._logger.error("%s failed", task.get_name(), exc_info=error)
            if self._give_up is not None:
                self._give_up(task.get_name(), error)
