"""The parts on which libraries build progress bars of their own."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tidemill.client.future import Future, exception_of
from tidemill.client.session.waiting import Waiter
from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds


class ProgressBar:
    """``listen`` calls ``_draw_bar`` until the futures are done, and then ``_draw_stop``."""

    def __init__(
        self,
        keys: Iterable[Any],
        scheduler: Any = None,
        interval: Duration = "100ms",
        complete: bool = True,
    ) -> None:
        self._futures = [each if isinstance(each, Future) else Future(each) for each in keys]
        self.keys = {future.key for future in self._futures}
        self.interval = timeout_seconds(interval) or 0.0
        self.complete = complete
        self.status: str | None = None
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    async def listen(self) -> None:
        while self.status is None:
            remaining = [future for future in self._futures if future.status != "finished"]
            failed = next((future for future in remaining if future.done()), None)
            self.status = "error" if failed else None if remaining else "finished"
            news = {"remaining": len(remaining), "all": len(self._futures), "status": self.status}
            self._draw_bar(**news)
            if self.status is None:
                await asyncio.sleep(self.interval)
        error = failed and await exception_of(failed, Waiter(asynchronous=True))
        self._draw_stop(**news, **({"exception": error or RuntimeError()} if failed else {}))

    def _draw_bar(self, **news: Any) -> None:
        pass

    def _draw_stop(self, **news: Any) -> None:
        pass


class LoopRunner:
    def __init__(self, loop: Any = None, asynchronous: bool = False) -> None:
        self.loop = loop

    def run_sync(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with ThreadPoolExecutor(1) as other_thread:  # In a notebook this one has a loop running.
            return other_thread.submit(asyncio.run, func(*args, **kwargs)).result()


def clean_exception(exception: BaseException, traceback: Any = None, **_: Any) -> tuple[Any, ...]:
    return type(exception), exception, traceback
