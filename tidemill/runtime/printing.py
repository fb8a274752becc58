"""Showing the user what tasks have printed and logged."""

import contextlib
import contextvars
import logging
import sys
from collections.abc import Sequence
from typing import Any


def show(origin: int | Sequence[Any], data: bytes) -> None:
    """``origin`` is 1 for stdout, 2 for stderr, or a logger's name and a level."""
    # A notebook would take the connection's context to mean the cell that made the client.
    contextvars.Context().run(_write, origin, data.decode(errors="replace"))


def _write(origin: int | Sequence[Any], text: str) -> None:
    if not isinstance(origin, int):
        logging.getLogger(origin[0]).log(origin[1], "%s", text.removesuffix("\n"))
        return
    stream: Any = sys.stdout if origin == 1 else sys.stderr
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with contextlib.suppress(OSError, ValueError, AttributeError):  # Nobody reads it any more.
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        if stream in (sys.__stdout__, sys.__stderr__):  # A notebook's own flush blocks.
            stream.flush()
