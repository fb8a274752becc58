"""A worker's stdout and stderr, which note their use so that output can precede the result."""

import contextlib
import io
import sys


class Printed:
    lately = False


class _Noting(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        Printed.lately = True
        return super().write(text)


def install() -> None:
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        buffer = io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False))
        setattr(sys, name, _Noting(buffer, "utf-8", "backslashreplace", line_buffering=True))


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
