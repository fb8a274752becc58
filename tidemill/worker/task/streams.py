"""A worker's stdout and stderr, which note their use so that output can precede the result."""

import contextlib
import io
import os
import sys
from typing import Any

from tidemill.runtime.patches import Patch

_NAMES = {1: "stdout", 2: "stderr"}
_PATCHES = {1: Patch("sys:stdout"), 2: Patch("sys:stderr")}
_spares: dict[int, int] = {}  # A copy of each descriptor, in case a task closes it.


class Printed:
    lately = False
    may_fail = False  # One of the streams has been closed.


class _Noting(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        Printed.lately = True
        return super().write(text)


class _NotingBytes(io.BufferedWriter):
    def write(self, data: Any, /) -> int:
        Printed.lately = True
        if _is_lost(descriptor := self.fileno()):
            return os.write(_spares[descriptor], data)
        count = super().write(data)
        self.flush()  # Text comes a line at a time, and bytes have no lines to wait for.
        return count

    def close(self) -> None:
        Printed.may_fail = True
        super().close()


def install() -> None:
    for descriptor in _NAMES:
        _spares[descriptor] = os.dup(descriptor)
        _open(descriptor)


def _open(descriptor: int) -> None:
    buffer = _NotingBytes(io.FileIO(descriptor, "w", closefd=False))
    stream = _Noting(buffer, "utf-8", "backslashreplace", line_buffering=True)
    _PATCHES[descriptor].replace(stream)


def _is_lost(descriptor: int) -> bool:
    """One that was redirected on purpose is inheritable. A number that was reused is not."""
    try:
        return not os.get_inheritable(descriptor)
    except OSError:
        return True


def mend() -> bool:
    """Open again what has been closed, and say whether anything was."""
    Printed.may_fail = was_closed = False
    for descriptor, name in _NAMES.items():
        try:
            was_closed |= not os.get_inheritable(descriptor)
        except OSError:
            was_closed = True
            os.dup2(_spares[descriptor], descriptor)
        try:
            is_closed = getattr(getattr(sys, name, None), "closed", False) is True
        except ValueError:  # Its buffer was detached.
            is_closed = True
        if is_closed:
            was_closed = True
            _open(descriptor)
    return was_closed


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
