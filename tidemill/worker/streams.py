"""A worker's stdout and stderr, which note their use so that output can precede the result."""

import contextlib
import io
import os
import sys
from os import get_inheritable
from typing import Any


class Printed:
    lately = False


class _Noting(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        Printed.lately = True
        return super().write(text)


class _NotingBytes(io.BufferedWriter):
    def write(self, data: Any, /) -> int:
        Printed.lately = True
        count = super().write(data)
        self.flush()  # Text comes a line at a time, and bytes have no lines to wait for.
        return count


_spares: dict[int, int] = {}  # A copy of each descriptor, in case a task closes it.
_NAMES = {1: "stdout", 2: "stderr"}


def install() -> None:
    for descriptor, name in _NAMES.items():
        _spares[descriptor] = os.dup(descriptor)
        _open(name, descriptor)


def _open(name: str, descriptor: int) -> None:
    buffer = _NotingBytes(io.FileIO(descriptor, "w", closefd=False))
    stream = _Noting(buffer, "utf-8", "backslashreplace", line_buffering=True)
    setattr(sys, name, stream)


def mend() -> bool:
    """Open again what has been closed, and say whether anything was. It follows every task."""
    try:
        # A descriptor that was redirected on purpose is inheritable. A reused number is not.
        if (
            get_inheritable(1)
            and get_inheritable(2)
            and not (sys.stdout.closed or sys.stderr.closed)
        ):
            return False
    except (OSError, ValueError, AttributeError):
        pass
    return any([_mend(descriptor) for descriptor in _NAMES])  # noqa: C419 - both are mended.


def _mend(descriptor: int) -> bool:
    try:
        was_closed = not get_inheritable(descriptor)
    except OSError:
        was_closed = True
        os.dup2(_spares[descriptor], descriptor)
    try:
        was_closed |= getattr(getattr(sys, _NAMES[descriptor], None), "closed", False) is True
    except ValueError:  # Its buffer was detached.
        was_closed = True
    if was_closed:
        is_ours = get_inheritable(descriptor)
        _open(_NAMES[descriptor], descriptor if is_ours else _spares[descriptor])
    return was_closed


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
