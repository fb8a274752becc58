"""What code calls inside a task, under dask's names."""

import builtins
import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.client.session.waiting import yield_slot
from tidemill.config.units import Duration
from tidemill.model import arguments
from tidemill.protocol.events import WARN
from tidemill.protocol.pickling import dumps
from tidemill.runtime.loops import running_loop
from tidemill.worker.task.context import current, get_worker

_FIRST = 2.0**40
_LOOK_SECONDS = 0.5
_seats: dict[str, tuple[threading.Event, threading.Event]] = {}  # Taken, and left.


def secede() -> None:
    """Give up this task's thread on its worker, so that another task can start. This one goes on.

    A task that waits for futures does so by itself. Call this before a long wait for anything
    else, such as a web service.

    Raises
    ------
    ValueError
        If it is called outside a worker.
    """
    get_worker()
    yield_slot()


def rejoin() -> None:
    """After ``secede``, wait until the worker has a free thread, and count against it again.

    It returns at once in an ``async def`` task, in a task that has a process of its own, and on a
    worker that is about to leave.
    """
    thread, worker = current.place.thread, current.worker
    if not (worker and thread and thread.outside) or thread.leave_seat or running_loop():
        return
    client, token = get_client(), os.urandom(16).hex()
    taken, left = _seats[token] = threading.Event(), threading.Event()
    seat = client.submit(
        _hold_thread, token, key=f"rejoin-{token}", workers=worker.address, priority=_FIRST
    )

    def leave() -> None:
        thread.leave_seat = None
        _seats.pop(token, None)
        left.set()
        seat.release()

    thread.leave_seat = leave
    while not taken.wait(_LOOK_SECONDS):
        about = client.scheduler_info()["workers"].get(worker.address, {})
        if about.get("status") != "running" or seat._state.has_no_value:
            leave()
            return


def _hold_thread(token: str) -> None:
    """A task that takes a thread of the worker for as long as the one that has rejoined runs."""
    if seat := _seats.get(token):
        seat[0].set()
        seat[1].wait()


@contextlib.contextmanager
def worker_client(
    timeout: Duration | None = None, separate_thread: bool = True
) -> Iterator[Client]:
    """Give a task the client of its cluster, and free the task's thread inside the block.

    Parameters
    ----------
    timeout
        How long to keep trying to connect. The default is the setting ``comm.timeouts.connect``.
    separate_thread
        By default the block starts with ``secede()`` and ends with ``rejoin()``. With False, the
        task gives up its thread only if it waits for futures.

    Examples
    --------
    >>> def total(n):
    ...     with worker_client() as client:
    ...         return sum(client.gather(client.map(abs, range(n))))
    >>> client.submit(total, 4).result()
    6
    """
    get_worker()
    client, thread = get_client(timeout=timeout), current.place.thread
    had_left = thread is None or (thread.outside and not thread.leave_seat)
    if separate_thread:
        yield_slot()
    yield client
    if separate_thread and not had_left:
        rejoin()


def local_client(*args: Any, **kwargs: Any) -> Any:
    """dask's older name for ``worker_client``. It warns, and then does the same.

    Parameters
    ----------
    *args, **kwargs
        As for ``worker_client``.
    """
    arguments.warn("local_client has moved to worker_client.")
    return worker_client(*args, **kwargs)


def print(
    *args: Any,
    sep: str | None = " ",
    end: str | None = "\n",
    file: TextIO | None = None,
    flush: bool = False,
) -> None:
    """Print as the built-in does, whose output reaches you from tasks as well.

    Parameters
    ----------
    *args, sep, end, flush
        As for the built-in ``print``.
    file
        In a task, it must be None, ``sys.stdout`` or ``sys.stderr``.
    """
    if current.worker is not None and file not in (None, sys.stdout, sys.stderr):
        raise TypeError(
            f"Remote printing to arbitrary file objects is not supported, and {file!r} is neither "
            "sys.stdout nor sys.stderr. Use the built-in print."
        )
    builtins.print(*args, sep=sep, end=end, file=file, flush=flush)


def warn(
    message: str | Warning,
    category: type[Warning] | None = UserWarning,
    stacklevel: int = 1,
    source: Any = None,
) -> None:
    """From a task, raise a warning in your program, where your warning filters apply to it.

    Outside a task, this is ``warnings.warn``.

    Parameters
    ----------
    message, category, stacklevel, source
        As for ``warnings.warn``.
    """
    if (worker := current.worker) is None:
        warnings.warn(message, category, stacklevel + 1, source)
    else:
        worker.log_event(WARN, {"message": dumps(message), "category": dumps(category)})
