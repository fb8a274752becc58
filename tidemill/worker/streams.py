"""A worker's stdout and stderr, which note their use so that output can precede the result."""

import contextlib
import io
import sys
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


def install() -> None:
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        buffer = _NotingBytes(io.FileIO(descriptor, "w", closefd=False))
        setattr(sys, name, _Noting(buffer, "utf-8", "backslashreplace", line_buffering=True))


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
