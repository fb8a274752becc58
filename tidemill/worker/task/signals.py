"""Tasks may handle signals, but their alarms end with them, and the worker gets its own back.

Only the main thread can set or run a handler. A task is on another thread if it is a coroutine,
or if the task on the main thread is waiting for it. The main thread then acts on its behalf.
"""

import functools
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tidemill.runtime.patches import Patch
from tidemill.worker.task.context import TaskThread, current
from tidemill.worker.task.interrupting import raise_in

# Other handlers stay, as in a script: a library may set its own once, and count on it later.
_WORKERS_OWN = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE)
_TIMERS: dict[int, int] = {
    signal.ITIMER_REAL: signal.SIGALRM,
    signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
    signal.ITIMER_PROF: signal.SIGPROF,
}
_BELL = signal.SIGURG  # Calls the main thread. It is ignored by default, and hardly ever used.
_RING_SECONDS = 0.02
_PATIENCE_SECONDS = 10.0

# These are also behind functions that were imported by name.
_setter, _getter = Patch("_signal:signal"), Patch("_signal:getsignal")
_set_handler, _get_handler, _set_timer = _setter.current, _getter.current, signal.setitimer
_originals: dict[int, Any] = {}
_errands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
claims: dict[int, TaskThread] = {}  # For each signal, the running task that last set it up.


def watch_timers() -> None:
    alarm = signal.alarm

    @functools.wraps(alarm)
    def set_alarm(seconds: int, /) -> int:
        _claim(signal.SIGALRM)
        return alarm(seconds)

    @functools.wraps(_set_timer)
    def set_timer(which: int, /, *args: float) -> tuple[float, float]:
        _claim(_TIMERS.get(which, signal.SIGALRM))
        return _set_timer(which, *args)

    Patch("signal:alarm").replace(set_alarm)
    Patch("signal:setitimer").replace(set_timer)


def lend_handlers() -> None:
    """Call it on the main thread, once the worker's own handlers are in place."""
    _originals.update({number: _get_handler(number) for number in _WORKERS_OWN})
    _set_handler(_BELL, _run_errands)
    _setter.replace(_set_for_task)
    _getter.replace(lambda number: _as_given(_get_handler(number)))


def take_back(thread: TaskThread) -> None:
    """The thread's task has ended."""
    numbers = [number for number, each in list(claims.items()) if each is thread]
    for timer, number in _TIMERS.items():
        if number in numbers:
            _set_timer(timer, 0)
    for number in numbers:
        if (original := _originals.get(number)) is not None:
            _on_main_thread(functools.partial(_set_handler, number, original))
        claims.pop(number, None)


def _claim(number: int) -> None:
    if (thread := current.place.thread) is not None:
        claims[number] = thread


class _Handler:
    """What it raises goes to the task that the signal is meant for."""

    def __init__(self, given: Callable[..., Any], setter: TaskThread) -> None:
        self.given = given
        self._slot = setter.slot

    def __call__(self, number: int, frame: Any) -> None:
        try:
            self.given(number, frame)
        except BaseException as error:
            thread = claims.get(number) or self._slot.owner
            # In a task's forked child, that thread is no more.
            if thread is None or thread.ident not in sys._current_frames():
                raise
            if thread.ident == threading.get_ident():
                raise
            if thread.calling:
                raise_in(thread.ident, error)


def _as_given(handler: Any) -> Any:
    return handler.given if type(handler) is _Handler else handler


def _set_for_task(number: int, handler: Any, /) -> Any:
    place = current.place
    if place.thread is None or place.is_helper:  # As in a script, which refuses other threads.
        return _as_given(_set_handler(number, handler))
    _claim(number)
    wrapped = _Handler(handler, place.thread) if callable(handler) else handler
    return _as_given(_on_main_thread(functools.partial(_set_handler, number, wrapped)))


def _on_main_thread(action: Callable[[], Any]) -> Any:
    main = threading.main_thread()
    if threading.current_thread() is main:
        return action()
    outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def errand() -> None:
        try:
            outcomes.put(action())
        except Exception as error:
            outcomes.put(error)

    _errands.put(errand)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        signal.pthread_kill(main.ident or 0, _BELL)
        try:
            outcome = outcomes.get(timeout=_RING_SECONDS)
        except queue.Empty:
            continue
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
    raise ValueError("signal only works in the main thread, which is busy with another task.")


def _run_errands(*_: object) -> None:
    while not _errands.empty():
        _errands.get()()
