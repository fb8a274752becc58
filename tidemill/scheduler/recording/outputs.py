"""What a recorded result depends on beside its call: the files that it wrote, and commands' runs.

It holds only while those files are as it left them. And since a command may write anything, what
is made from one holds only with that very run of it.
"""

import os
from collections.abc import Iterable, Sequence

from xxhash import xxh3_128_digest

from tidemill.model.files import is_url
from tidemill.model.keys import Key
from tidemill.protocol.storage.filesystem import LocalFiles


class Outputs:
    def __init__(self) -> None:
        self._places: dict[Key, list[str]] = {}
        self._last_writer: dict[str, Key] = {}
        self._runs: dict[
            Key, bytes | None
        ] = {}  # Of each command: what tells this run from others.
        self._commands_behind: dict[Key, frozenset[Key]] = {}  # The nearest ones.

    @property
    def are_any(self) -> bool:
        """Most runs have none, and are spared a look for each task."""
        return bool(self._places or self._runs)

    def expect(self, key: Key, places: Iterable[str]) -> None:
        self._places[key] = paths = sorted({place for place in places if not is_url(place)})
        self._last_writer.update(dict.fromkeys(paths, key))

    def follow(self, key: Key, inputs: Sequence[Key], is_command: bool) -> None:
        """Note a task that is about to be reused or run."""
        if behind := [found for each in inputs if (found := self._commands_at(each))]:
            self._commands_behind[key] = behind[0].union(*behind[1:]) if behind[1:] else behind[0]
        else:
            self._commands_behind.pop(key, None)
        if is_command:
            self._runs[key] = None
        else:
            self._runs.pop(key, None)

    def _commands_at(self, key: Key) -> frozenset[Key] | None:
        return frozenset([key]) if key in self._runs else self._commands_behind.get(key)

    def note_result(self, key: Key, value: bytes, file: str | None) -> None:
        if key in self._runs:
            self._runs[key] = xxh3_128_digest(value + (file or "").encode())

    def are_its_own(self, key: Key) -> bool:
        """False if a later task may have written over one."""
        return all(self._last_writer[path] == key for path in self._places.get(key, ()))

    def stamp(self, key: Key) -> bytes:
        """Empty for a task that has neither files nor commands behind it."""
        stamp = stamp_of(self._places.get(key, ()))
        if commands := self._commands_behind.get(key):
            runs = sorted(self._runs.get(each) or os.urandom(16) for each in commands)
            stamp += b"\2" + xxh3_128_digest(b"".join(runs))
        return stamp


def stamp_of(paths: Sequence[str]) -> bytes:
    """The present state of some files: empty for none, and like no other if one is gone."""
    if not paths:
        return b""
    try:
        entries = [entry for path in paths for entry in LocalFiles().listing(path)]
    except OSError:
        return os.urandom(16)
    versions = [(each.name, each.size, each.changed) for each in entries]
    return b"\0" + xxh3_128_digest(ascii(versions).encode())
