"""Progress bars that stay up to date, in a notebook or a terminal."""

import asyncio
import concurrent.futures
import importlib
import logging
import sys
import threading
import time
from collections.abc import Collection, Generator, Iterator
from typing import Any

from tidemill.client.display.tally import Tally
from tidemill.client.futures.nesting import futures_in
from tidemill.client.session.waiting import Waiter, yield_slot
from tidemill.dashboard.cards import bars
from tidemill.model.arguments import check_foreign_options
from tidemill.runtime.background import Background
from tidemill.runtime.loops import running_loop

logger = logging.getLogger("tidemill.client")

_HARMLESS = ("complete", "interval", "width", "scheduler", "group_by")
_FIRST_PAUSE_SECONDS = 0.01
_PAUSE_SECONDS = 0.25
_REST_PER_WORK = 30  # Looking at a million futures takes a while.
_background = Background(logger)


def progress(
    *futures: Any, notebook: bool | None = None, multi: bool = True, **options: Any
) -> Any:
    """Show live progress bars for futures.

    In a terminal, with a blocking client, this returns when the futures are done. In a notebook,
    or with an asynchronous client, it returns at once and the bars go on moving. Tasks that
    fail or are cancelled are counted, and raise nothing here.

    Parameters
    ----------
    *futures
        Futures, any collections of them, or persisted dask collections.
    notebook
        Whether to draw the bars in a notebook's cell rather than as text. By default Tidemill
        finds out where it is running.
    multi
        By default each kind of task has a bar. Pass False for one bar in all.
    **options
        dask's ``complete``, ``interval``, ``width``, ``scheduler`` and ``group_by`` are accepted
        and have no effect.

    Returns
    -------
    awaitable or None
        Where it returns at once, you can await what it returns to wait for the futures.

    Raises
    ------
    TypeError
        If it is given something that holds no futures, such as their results.

    Examples
    --------
    >>> futures = client.map(abs, range(100))
    >>> progress(futures)
    abs ...100...
    """
    check_foreign_options("progress", options, _HARMLESS, ())
    found = futures_in(futures[0] if len(futures) == 1 else futures)
    if not found and any(not isinstance(each, Iterator) and _has_items(each) for each in futures):
        kind = type(futures[0]).__name__
        raise TypeError(f"progress found no future in this {kind}. Give it what map() returned.")
    tally, shell = Tally(found, multi, time.monotonic()), _shell()
    if shell is not None and (hasattr(shell, "kernel") if notebook is None else notebook):
        return _InNotebook(tally, shell)
    if found and found[0].client.asynchronous and running_loop():
        return _background.spawn(_in_terminal(tally, blocking=False))
    yield_slot()
    Waiter(asynchronous=False).run(_in_terminal(tally, blocking=True))
    return None if found or not running_loop() else asyncio.gather()


def _has_items(argument: object) -> bool:
    return not isinstance(argument, Collection) or len(argument) > 0


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


async def _in_terminal(tally: Tally, blocking: bool) -> None:
    from rich.console import Console
    from rich.live import Live

    tally.update(time.monotonic())
    console, pause = Console(force_jupyter=False), _FIRST_PAUSE_SECONDS
    with Live(_table(tally), console=console, auto_refresh=False, redirect_stderr=False) as live:
        while tally.unfinished:
            if blocking:
                time.sleep(pause)
            else:
                await asyncio.sleep(pause)
            began = time.thread_time()
            tally.update(time.monotonic())
            live.update(_table(tally), refresh=True)
            pause = _next_pause(pause, began)
    if not console.is_terminal:
        console.line()


def _next_pause(pause: float, began: float) -> float:
    return max(min(2 * pause, _PAUSE_SECONDS), _REST_PER_WORK * (time.thread_time() - began))


def _table(tally: Tally) -> Any:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in tally.rows():
        colour = "red" if row.failed else "green"
        ended = row.finished + row.failed + row.cancelled
        bar = ProgressBar(row.total, ended, 30, complete_style=colour, finished_style=colour)
        name = "".join(each if each.isprintable() else "?" for each in row.name[:40])
        table.add_row(Text(name), bar, Text(row.caption))
    return Group(table, Text(tally.headline()))


class _InNotebook:
    """Updated from a thread, since a cell that blocks stops the kernel's loop."""

    def __init__(self, tally: Tally, shell: Any) -> None:
        self._tally = tally
        self._shell = shell
        self._turn = threading.Lock()
        self._done: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._done.set_running_or_notify_cancel()  # No waiter can cancel it for the others.
        display = importlib.import_module("IPython.display").display
        self._display = display(self._look(), raw=True, display_id=True)
        # So that a cell which has waited for the futures ends with full bars.
        shell.events.register("post_execute", self._after_cell)
        threading.Thread(target=self._follow, name="tidemill-progress", daemon=True).start()

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wrap_future(self._done).__await__()

    def _ipython_display_(self) -> None:
        """It is on show already."""

    def _look(self) -> dict[str, str]:
        tally = self._tally
        tally.update(time.monotonic())
        rows = [(r.name, [count / r.total for count in r[2:]], r.caption) for r in tally.rows()]
        return {"text/html": bars(tally.headline(), rows), "text/plain": tally.headline()}

    def _refresh(self) -> None:
        with self._turn:
            self._display.update(self._look(), raw=True)

    def _after_cell(self) -> None:
        self._refresh()
        if not self._tally.unfinished:
            events = self._shell.events  # It is going through this list, so that gets a successor.
            others = [each for each in events.callbacks["post_execute"] if each != self._after_cell]
            events.callbacks["post_execute"] = others

    def _follow(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        try:
            while self._tally.unfinished:
                time.sleep(pause)
                began = time.thread_time()
                self._refresh()
                pause = _next_pause(pause, began)
        except Exception:
            logger.exception("A progress bar has stopped")
        finally:
            self._done.set_result(None)
