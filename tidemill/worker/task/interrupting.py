"""Raising an exception in a task's thread, at a moment when that does no lasting harm."""

import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from tidemill.worker.task.execution import Interrupted
from tidemill.worker.task.import_gate import MACHINERY

_LOOK_SECONDS = 0.002
_PATIENCE_SECONDS = 0.2
# These keep locks and connections that later tasks use too.
_DELICATE_MODULES = ("threading", "tidemill.client.")
_DELICATE_IN_LOGGING = ("acquire", "release", "_acquireLock", "_releaseLock")
# A thread that is blocked in one of these gets the exception as it wakes, which they expect.
_WAITS = ("wait", "join", "acquire", "_wait_for_tstate_lock")


def interrupt(ident: int, is_due: Callable[[], bool], on_doubt: Callable[[], None]) -> None:
    """Returns once it has been raised, or is no longer due."""
    raise_in_thread, arguments = _prepare(ident, Interrupted)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while is_due() and (frame := sys._current_frames().get(ident)):
        instruction = frame.f_lasti
        if _is_importing(frame):
            # It may finish, since other tasks may be waiting for the same module. But the
            # programs that it runs are being killed.
            on_doubt()
        elif not (is_delicate := _is_delicate(frame)) or time.monotonic() > deadline:
            if is_delicate:
                on_doubt()
            has_moved = sys._current_frames().get(ident) is not frame
            if not has_moved and frame.f_lasti == instruction and is_due():
                raise_in_thread(*arguments)
                return
        time.sleep(_LOOK_SECONDS)


def raise_in(ident: int, error: BaseException) -> None:
    # Only a class can be sent, so this one makes no instance of its own.
    carrier = type("Carrier", (BaseException,), {"__new__": lambda *_: error})
    raise_in_thread, arguments = _prepare(ident, carrier)
    raise_in_thread(*arguments)


def _prepare(ident: int, kind: type) -> tuple[Any, tuple[Any, ...]]:
    """Apart from the call, so that no other thread runs between a last test and that."""
    import ctypes  # A worker's process has it already, so this waits for no other import.

    arguments = ctypes.c_ulong(ident), ctypes.py_object(kind)
    return ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_filename == MACHINERY:
            return True
        frame = frame.f_back
    return False


def _is_delicate(frame: FrameType) -> bool:
    module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
    if module == "logging":
        return function in _DELICATE_IN_LOGGING
    return module.startswith(_DELICATE_MODULES) and function not in _WAITS
