"""Tasks may handle signals, but their alarms end with them, and the worker gets its own back."""

import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

# Other handlers stay, as in a script: a library may set its own once, and count on it later.
_WORKERS_OWN = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE)
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_set_timer = signal.setitimer
_handlers: dict[int, Any] = {}
touched: set[int] = set()  # The threads that have set a handler or a timer.


def lend_to_tasks() -> None:
    """Call it on the main thread, once the worker's own handlers are in place."""
    _handlers.update({number: signal.getsignal(number) for number in _WORKERS_OWN})
    inner = sys.modules["_signal"]  # Also behind a ``signal`` that has been imported by name.
    for module, name in ((inner, "signal"), (signal, "alarm"), (signal, "setitimer")):
        setattr(module, name, _noting(getattr(module, name)))


def _noting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noting(*args: Any) -> Any:
        touched.add(threading.get_ident())
        return function(*args)

    return noting


def take_back() -> None:
    """The calling thread's task has ended."""
    if (ident := threading.get_ident()) not in touched:
        return
    for timer in _TIMERS:
        _set_timer(timer, 0)
    for number, handler in _handlers.items():
        if handler is not None:
            with contextlib.suppress(ValueError):  # Not the main thread, so it has set none.
                signal.signal(number, handler)
    touched.discard(ident)
