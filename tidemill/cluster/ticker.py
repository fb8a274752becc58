"""A controller's timer."""

import asyncio

from tornado.ioloop import PeriodicCallback


class Ticker(PeriodicCallback):
    """Keeps time by the event loop. Tornado's goes by the wall clock, which can be set back."""

    _next: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._arm(asyncio.get_running_loop().time())

    def stop(self) -> None:
        if self._next is not None:
            self._next.cancel()
            self._next = None

    def is_running(self) -> bool:
        return self._next is not None

    def _arm(self, last: float) -> None:
        self.stop()
        loop, interval = asyncio.get_running_loop(), self.callback_time / 1000
        missed = max(0.0, loop.time() - last) // interval
        due = last + (missed + 1) * interval
        self._next = loop.call_at(due, self._tick, due)

    def _tick(self, due: float) -> None:
        self._arm(due)
        self.callback()
