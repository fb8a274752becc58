"""A worker's threads import one at a time.

Python locks each module, but where two threads enter a cycle of imports from different sides, it
hands one of them a half-made module. Most large libraries have such cycles.

An import may itself wait for another thread, so the gate is no plain lock: a thread goes ahead
of one that seems to be waiting for it.
"""

import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from tidemill.runtime.patches import Patch
from tidemill.worker.task.context import TaskThread, current

# Warnings and tracebacks skip the frames of this file, so the wrappers claim to be in it.
MACHINERY = "<frozen importlib._bootstrap>"
_LOOK_SECONDS = 0.005
_STUCK_SECONDS = 10.0
_WAITING_MODULES = ("threading", "queue", "selectors", "tidemill.client.session.waiting")


class _Turn:
    """One thread's outermost import."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.task: TaskThread | None = current.place.thread
        self.progressed = time.monotonic()
        self.started: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def may_wait_for_caller(self) -> bool:
        if threading.current_thread() in self.started:
            return True
        if time.monotonic() - self.progressed > _STUCK_SECONDS:
            return True
        place = current.place
        is_a_task = place.thread is not None and not place.is_helper
        if is_a_task and self.task is not None and not self.task.outside:
            return False  # A task gives up its slot before it waits for another.
        frame = sys._current_frames().get(self.ident)
        return frame is None or frame.f_globals.get("__name__") in _WAITING_MODULES


class _Gate:
    def __init__(self) -> None:
        self.turns: dict[int, _Turn] = {}
        self._lock = threading.RLock()
        self._import = Patch("builtins:__import__")
        self._statement: tuple[Any, Any] = (None, None)  # ``__import__``, and our wrapper of it.

    def enter(self) -> None:
        while True:
            with self._lock:
                if all(turn.may_wait_for_caller() for turn in list(self.turns.values())):
                    if not self.turns:
                        self._watch_statements()
                    self.turns[threading.get_ident()] = _Turn()
                    return
            time.sleep(_LOOK_SECONDS)

    def leave(self) -> None:
        with self._lock:
            self.turns.pop(threading.get_ident(), None)
            plain, watching = self._statement
            if not self.turns and self._import.current is watching:
                self._import.replace(plain)

    def forget_other_threads(self) -> None:
        self._lock = threading.RLock()
        for ident in self.turns.keys() - {threading.get_ident()}:
            del self.turns[ident]

    def _watch_statements(self) -> None:
        """A module that is whole is found without our knowing, though its package may not be."""
        plain = self._import.current

        @_as_machinery
        def watching(name: str, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() not in self.turns and _is_unfinished(name):
                return _in_turn(plain, name, *args, **kwargs)
            return plain(name, *args, **kwargs)

        self._statement = (plain, watching)
        self._import.replace(watching)


_gate = _Gate()


def _as_machinery(function: Any) -> Any:
    function.__code__ = function.__code__.replace(co_filename=MACHINERY)
    return function


def _is_unfinished(name: str) -> bool:
    """Whether this module, or a package above it, is being imported."""
    while name and isinstance(name, str):
        try:  # An ordinary look-up would make a lazy module load.
            if object.__getattribute__(sys.modules[name], "__spec__")._initializing:
                return True
        except (KeyError, AttributeError):
            pass
        name = name.rpartition(".")[0]
    return False


@_as_machinery
def _in_turn(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if current.worker is None:  # The user's own thread, beside workers that are threads too.
        return load(*args, **kwargs)
    try:
        _gate.enter()
        return load(*args, **kwargs)
    finally:
        _gate.leave()


@functools.cache
def install() -> None:
    patch = Patch("importlib._bootstrap:_find_and_load")
    plain = patch.current  # Every way of importing a new module leads through it.

    @_as_machinery
    def find_and_load(name: str, *args: Any, **kwargs: Any) -> Any:
        if turn := _gate.turns.get(threading.get_ident()):
            turn.progressed = time.monotonic()
        elif name not in sys.modules or _is_unfinished(name):
            return _in_turn(plain, name, *args, **kwargs)
        return plain(name, *args, **kwargs)

    patch.replace(find_and_load)
    os.register_at_fork(after_in_child=_gate.forget_other_threads)


def note_start(thread: threading.Thread) -> None:
    """A module may start a thread as it is imported, and wait for it in any way."""
    starter = threading.current_thread()
    for turn in list(_gate.turns.values()):
        if turn.ident == starter.ident or starter in turn.started:
            turn.started.add(thread)
