"""Copies of the user's own modules, in a campaign's folder, for its tasks to run with."""

import os
import sys
from pathlib import Path

import msgpack
from xxhash import xxh3_128_hexdigest

from tidemill.client.provenance import provenance
from tidemill.client.provenance.provenance import sources
from tidemill.worker.task.setup.snapshots import Module


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest, self._taken_at = "", (0, 0)
        self._specs: dict[str, object] = {}  # Of the modules in it. Reloading one replaces that.

    def latest(self) -> str:
        """The path of one with all that this program has imported or could. Empty if none is."""
        specs = {name: getattr(sys.modules.get(name), "__spec__", None) for name in self._specs}
        is_reloaded = any(spec is not self._specs[name] for name, spec in specs.items())
        if is_reloaded:
            provenance.forget()
        if is_reloaded or self._taken_at != (len(sys.modules), len(sources.read)):
            modules = sources.own_modules()
            self._latest = self._write(modules) if modules else ""
            self._taken_at = (len(sys.modules), len(sources.read))
            self._specs = {
                name: getattr(sys.modules[name], "__spec__", None)
                for name in modules.keys() & sys.modules.keys()
            }
        return self._latest

    def _write(self, modules: dict[str, tuple[str, bytes]]) -> str:
        packed = msgpack.packb(
            {
                name: Module(os.fsencode(path), text)
                for name, (path, text) in sorted(modules.items())
            }
        )
        path = self._folder / xxh3_128_hexdigest(packed)
        if not path.exists():
            self._folder.mkdir(exist_ok=True)
            with open(draft := path.with_suffix(f".{os.urandom(4).hex()}"), "wb") as file:
                file.write(packed)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        return str(path)
