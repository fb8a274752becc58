"""Files that tasks read and write, wherever those are."""

import os
import re
import threading
from pathlib import PurePosixPath
from typing import Any

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*(::|://)")
# A password may hold "@". One that holds "/", "?" or "#" shows by what would be a bad port.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/?#@\[:]*:(?!\d*(?:[/?#]|$))[^/?#@]*[/?#].*@|[^/?#]*@)")


class _FileTracker(threading.local):
    # In a worker's slot: the files among the arguments that were last unpickled.
    arrived: list["File"] | None = None
    # In a client: the places of the outputs among the arguments that are being pickled.
    outputs: list[str] | None = None
    is_to_ranks: bool = False  # They share the task's folder, so they use its copies.


file_tracker = _FileTracker()


class File(os.PathLike[str]):
    """A file that a function reads or writes, which Tidemill copies to or from its worker.

    Pass it anywhere in a task's arguments. In the task it stands for the path of a local copy,
    so give it to ``open`` or ``Path``. The worker need not share your file system. If the size
    or the time of change of an input differs, the call counts as a new task, and runs again.
    See "Programs" in the reference.

    Parameters
    ----------
    location
        The path of a file or folder on the scheduler's machine, which is normally yours, or a
        URL. A URL other than ``file``, ``http`` or ``https`` needs the package fsspec.
    output
        Pass True for a file that the task writes. It appears at ``location``, whole, only if the
        task succeeds. By default the file is an input.

    Attributes
    ----------
    location
        The absolute path or the URL.
    output
        Whether the task writes it.

    Raises
    ------
    ValueError
        If ``location`` is not a path or a URL.

    Examples
    --------
    >>> from pathlib import Path
    >>> def shout(source, target):
    ...     Path(target).write_text(Path(source).read_text().upper())
    >>> _ = Path("in.txt").write_text("quiet")
    >>> client.submit(shout, File("in.txt"), File("out.txt", output=True)).result()
    >>> Path("out.txt").read_text()
    'QUIET'
    """

    __slots__ = ("_copy", "location", "output")

    def __init__(self, location: str | os.PathLike[str], *, output: bool = False) -> None:
        self.location = location_of(location)
        self.output = bool(output)
        self._copy: str | None = None

    def __fspath__(self) -> str:
        return self._copy or self.location

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"File({without_credentials(self.location)!r}{', output=True' * self.output})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.location == other.location

    def __hash__(self) -> int:
        return hash(self.location)

    def __reduce__(self) -> tuple[Any, ...]:
        # What a task returns has been published, and so is an input to whoever gets it next.
        is_output = self.output and self._copy is None
        if is_output and file_tracker.outputs is not None:
            file_tracker.outputs.append(self.location)
        return arrive, (self.location, is_output, self._copy if file_tracker.is_to_ranks else None)


def arrive(location: str, output: bool, copy: str | None) -> File:
    file = File(location, output=output)
    file._copy = copy
    if file_tracker.arrived is not None:
        file_tracker.arrived.append(file)
    return file


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def without_credentials(location: str) -> str:
    return _CREDENTIALS.sub("", location)


def location_of(place: object) -> str:
    """An absolute path, or a URL other than ``file://``."""
    if isinstance(place, File):
        return place.location
    text = os.fsdecode(place) if isinstance(place, (str, os.PathLike)) else None
    if not text or "\0" in text:
        raise ValueError(f"{place!r} is not a file's path or URL.")
    if text[:5].lower() == "file:":
        from urllib.parse import unquote, urlsplit

        parts = urlsplit(text)
        if parts.netloc not in ("", "localhost"):
            raise ValueError(f"{text!r} names a host. Write file:///path, with three slashes.")
        text = unquote(parts.path)
    elif is_url(text):
        return text
    return os.path.abspath(os.path.expanduser(text)) + "/" * text.endswith("/")


def last_name(location: str) -> str:
    path = re.split(r"[?#]", without_credentials(location))[0] if is_url(location) else location
    name = PurePosixPath(path).name
    return name[-200:] if name not in ("", "..") else "file"


def check_name(name: object) -> str:
    """A name within a task's directory, in its plain form."""
    text = os.fsdecode(name) if isinstance(name, (str, os.PathLike)) else ""
    path = PurePosixPath(text)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in text:
        raise ValueError(
            f"{name!r} is not within the task's directory. Give a relative path without '..'."
        )
    return str(path)
