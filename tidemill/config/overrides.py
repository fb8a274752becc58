"""Values set by the running program: `tidemill.config.set`."""

import os
import sys
import threading
import warnings
from collections.abc import Mapping
from typing import Any, Self

from tidemill.config.entries import Entry, Layer, flatten, own_layer

_lock = threading.Lock()
_entries: dict[tuple[str, ...], Entry] = {}
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def override_layer() -> Layer:
    # Copying a dict is atomic, so a forked child never waits on a lock that its parent held.
    entries = _entries.copy()
    # A key that replaces a whole mapping has to come before the names in it.
    return Layer(tuple(entries[path] for path in sorted(entries, key=len)))


class Override:
    """Change settings for the whole process, or for the length of a ``with`` block.

    Clusters, clients and controllers read the settings when they are built, so set them first.
    These values win over files and environment variables. See "Settings" in the reference.

    Parameters
    ----------
    mapping
        The new values, with dotted keys or as nested dicts.
    **kwargs
        More values, with ``__`` in place of each dot.

    Warns
    -----
    UserWarning
        If a key is unknown. The warning names the nearest known key.

    Examples
    --------
    >>> import tidemill
    >>> with tidemill.config.set({"adaptive.interval": "1s"}, adaptive__maximum=8):
    ...     tidemill.config.get("adaptive.maximum")
    8
    """

    def __init__(self, mapping: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        caller = sys._getframe(1)
        origin = f"tidemill.config.set in {caller.f_code.co_filename}, line {caller.f_lineno}"
        dotted = {name.replace("__", "."): value for name, value in kwargs.items()}
        layer = own_layer(
            entry
            for given in (mapping, dotted)
            for entry in flatten((), given, origin, replace=True)
        )
        for warning in layer.warnings:
            warnings.warn(warning, stacklevel=2)
        self._previous: dict[tuple[str, ...], Entry | None] = {}
        with _lock:
            for entry in layer.entries:
                self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        path = entry.place.path
        for beneath in [other for other in _entries if other[: len(path)] == path]:
            self._previous.setdefault(beneath, _entries[beneath])
            if beneath != path:
                del _entries[beneath]
        self._previous.setdefault(path, None)
        _entries[path] = entry

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with _lock:
            for path, entry in self._previous.items():
                if entry is None:
                    _entries.pop(path, None)
                else:
                    _entries[path] = entry
