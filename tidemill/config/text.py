"""Users' text: reading it from files, and quoting it in messages."""

import json
import os
import reprlib
from collections.abc import Callable

_brief = reprlib.Repr()
_brief.maxstring = 160
_brief.maxother = 80
_brief.maxlevel = 2


class UnreadableFile(ValueError):
    """A file cannot be turned into text. The message names the file, the cause and the fix."""


def read_text(
    path: str | os.PathLike[str],
    limit: int,
    check: Callable[[os.stat_result], None] | None = None,
) -> str:
    """Read at most `limit` bytes of UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    `check` may refuse the file by raising. It sees the file that was opened, which cannot be
    swapped for another as a path can.
    """
    try:
        with open(path, "rb") as file:
            if check is not None:
                check(os.fstat(file.fileno()))
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise UnreadableFile(f"{path}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise UnreadableFile(f"{path}: this is a folder. Name a file in it.") from None
    except OSError as error:
        raise UnreadableFile(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    if len(data) > limit:
        raise UnreadableFile(
            f"{path}: larger than the limit of {limit:,} bytes. "
            "Check that it is the right file, or make it smaller."
        )
    if data.startswith(b"\x1f\x8b"):
        raise UnreadableFile(f"{path}: this is compressed. Unpack it with gunzip first.")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UnreadableFile(
            f"{path}, line {line}: not UTF-8 or UTF-16 text. Save the file as UTF-8."
        ) from None


def printable(text: str) -> str:
    """Escape line breaks and terminal control characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(value: object) -> str:
    """Show a value of any size briefly, on one line."""
    return printable(_brief.repr(value))
