"""The files that tasks write. A recorded result holds only while they are as it left them."""

import os
from collections.abc import Iterable

from xxhash import xxh3_128_digest

from tidemill.model.files import is_url
from tidemill.model.keys import Key
from tidemill.protocol.storage.filesystem import LocalFiles


class Outputs:
    def __init__(self) -> None:
        self._places: dict[Key, list[str]] = {}
        self._last_writer: dict[str, Key] = {}

    @property
    def are_any(self) -> bool:
        """Most runs have none, and are spared a look for each task."""
        return bool(self._places)

    def expect(self, key: Key, places: Iterable[str]) -> None:
        self._places[key] = paths = sorted({place for place in places if not is_url(place)})
        self._last_writer.update(dict.fromkeys(paths, key))

    def are_its_own(self, key: Key) -> bool:
        """False if a later task may have written over one."""
        return all(self._last_writer[path] == key for path in self._places.get(key, ()))

    def stamp(self, key: Key) -> bytes:
        """Their present state: empty for a task that has none, and like no other if one is gone."""
        paths = self._places.get(key)
        if not paths:
            return b""
        try:
            entries = [entry for path in paths for entry in LocalFiles().listing(path)]
        except OSError:
            return os.urandom(16)
        versions = [(each.name, each.size, each.changed) for each in entries]
        return b"\0" + xxh3_128_digest(ascii(versions).encode())
