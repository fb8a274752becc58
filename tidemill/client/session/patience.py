"""When a task that waits for a lock, an event, a value or an actor gives up its thread.

If it never did, the task that it waits for might find no thread. If it did at once, every queued
task would start, only to wait in memory. So it does after a while, and sooner if others have.
"""

import concurrent.futures
import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from tidemill.client.session.waiting import Signal, Waiter, yield_slot
from tidemill.worker.task.context import TaskThread, current

logger = logging.getLogger("tidemill.worker")

_PATIENCE_SECONDS, _MOST_HALVINGS = 1.0, 10
_STIR_SECONDS = 0.2  # Well within the time after which its worker would be killed.
_MOST_OUTSIDE = 1000  # In one worker, where each has a thread.
_outside = Counter[str]()  # By worker.


class _Restless(Signal):
    """A task that is cancelled gets its exception only when its thread runs Python code."""

    __slots__ = ()

    async def wait(self, seconds: float | None) -> bool:
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while (left := deadline - time.monotonic()) > _STIR_SECONDS:
            if await super().wait(_STIR_SECONDS):
                return True
        return await super().wait(max(0.0, left))


async def wait_patiently(
    waiter: Waiter,
    answer: concurrent.futures.Future[Any],
    what: str,
    is_stuck: Callable[[], Awaitable[bool]] | None = None,
) -> None:
    """Wait until the answer is done. With ``is_stuck``, the thread is kept until that says so."""
    kind = _Restless if waiter.blocking and current.place.thread else Signal
    signals = [kind(waiter.blocking)]
    answer.add_done_callback(lambda _: signals[0].set())

    async def pause(seconds: float | None) -> None:
        signals[0] = kind(waiter.blocking)
        if not answer.done():
            await waiter.signal(signals[0], what, at_most=seconds)

    thread, worker = current.place.thread, current.worker
    if thread is None or worker is None:
        # A pool's thread may be a task's.
        await pause(_PATIENCE_SECONDS if current.secede else None)
        if not answer.done():
            yield_slot(to_wait=True)
            await pause(None)
        return
    patience = _PATIENCE_SECONDS / 2 ** min(_outside[worker.address], _MOST_HALVINGS)
    seconds = max(0.0, patience - _seconds_waited(thread))
    while not answer.done() and (not thread.outside or thread.leave_seat):
        began = time.monotonic()
        try:
            await pause(seconds)
        finally:
            _note_wait(thread, began)
        seconds = min(2 * max(seconds, patience), _PATIENCE_SECONDS)
        if answer.done() or not (is_stuck is None or await is_stuck()):
            continue
        if _outside[worker.address] < _MOST_OUTSIDE:
            yield_slot(to_wait=True)
            break
        _warn_of_crowd(worker.address)
    _outside[worker.address] += 1
    try:
        await pause(None)
    finally:
        _outside[worker.address] -= 1


@functools.cache
def _warn_of_crowd(worker: str) -> None:
    logger.warning(
        "%d tasks on the worker %s are waiting for locks, events, values or actors, so it starts "
        "no more. If a queued task is to end their wait, give that one a higher priority.",
        _MOST_OUTSIDE,
        worker,
    )


def _note_wait(thread: TaskThread, began: float) -> None:
    """Many short waits add up, as in a loop around ``get(timeout=...)``."""
    run, since, seconds = thread.waits
    if run != thread.calling or seconds < (began - since) / 2:  # It has mostly been at work.
        since, seconds = began, 0.0
    thread.waits = (thread.calling, since, seconds + time.monotonic() - began)


def _seconds_waited(thread: TaskThread) -> float:
    run, _, seconds = thread.waits
    return seconds if run == thread.calling else 0.0
