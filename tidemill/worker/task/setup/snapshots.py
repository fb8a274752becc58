"""A campaign's tasks run with the user's own modules as those were when they were submitted."""

import contextlib
import functools
import importlib.util
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import msgpack
from xxhash import xxh3_64_intdigest

from tidemill.runtime.patches import Patch
from tidemill.worker.task.execution import NeedsOwnProcess

_SETTLED_SECONDS = 2.0
_BEGAN = time.time()
_is_ignored = ContextVar("snapshots_ignored", default=False)


class Module(NamedTuple):
    """A snapshot's file is a msgpack map from each module's name to one of these."""

    path: bytes
    source: bytes


class _Loader(SourceFileLoader):
    """The module keeps its own ``__file__``, so it still finds the data that lies beside it."""

    def __init__(self, name: str, module: Module) -> None:
        super().__init__(name, os.fsdecode(module.path))
        self.module = module

    def get_code(self, fullname: str) -> CodeType | None:
        # Bytecode is told from its source only by the size and the second of a change.
        if _is_on_disk(self.module, since=time.time() - _SETTLED_SECONDS):
            return super().get_code(fullname)
        return self.source_to_code(self.module.source, self.path)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self.module.source)


class _Finder:
    def __init__(self) -> None:
        self.snapshot = ""
        self.modules: dict[str, Module] = {}
        self.is_shared = False  # Other tasks of this process may be using the modules that it has.
        self._turn = threading.Lock()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (module := self.modules.get(name)) is None:
            return None
        loader = _Loader(name, module)
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)

    def use(self, snapshot: str) -> None:
        modules = _read(snapshot)
        with self._turn:
            if any(self._is_another_version(*each) for each in modules.items()):
                if self.snapshot and self.is_shared:
                    raise NeedsOwnProcess
                for name in {*self.modules, *modules}:
                    Patch("sys:modules").current.pop(name, None)
                self.modules = {}
            if not self.snapshot:
                finders = Patch("sys:meta_path").current
                finders.insert(finders.index(PathFinder), self)
            self.snapshot, self.modules = snapshot, {**self.modules, **modules}

    def _is_another_version(self, name: str, module: Module) -> bool:
        if name in self.modules:  # A task that is running may yet import it.
            return self.modules[name] != module
        if (loaded := sys.modules.get(name)) is None:
            return False
        is_same_file = getattr(loaded, "__file__", None) == os.fsdecode(module.path)
        return not (is_same_file and _is_on_disk(module, since=_BEGAN))


finder = _Finder()


class _Pinned(NamedTuple):
    snapshot: str
    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return load_with, tuple(self)


def pinned(snapshot: str, pickled: bytes) -> bytes:
    """A pickle of the same object, whose loading first puts the snapshot's modules in force."""
    return pickle.dumps(_Pinned(snapshot, pickled)) if snapshot else pickled


def version_of(names: Mapping[str, Any]) -> int:
    """Of the module with this namespace, if it came from a snapshot. Else zero."""
    loader = names.get("__loader__")
    return xxh3_64_intdigest(b"\0".join(loader.module)) if isinstance(loader, _Loader) else 0


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """For loading a task in a client, whose modules must stay as they are."""
    token = _is_ignored.set(True)
    try:
        yield
    finally:
        _is_ignored.reset(token)


# Journals name this function, so it must stay where it is.
def load_with(snapshot: str, pickled: bytes) -> Any:
    if snapshot != finder.snapshot and not _is_ignored.get():
        finder.use(snapshot)
    return pickle.loads(pickled)


@functools.lru_cache(maxsize=8)
def _read(snapshot: str) -> Mapping[str, Module]:
    modules = msgpack.unpackb(Path(snapshot).read_bytes())
    return {name: Module(*each) for name, each in modules.items()}


def _is_on_disk(module: Module, since: float) -> bool:
    try:
        path = Path(os.fsdecode(module.path))
        return path.stat().st_mtime < since and path.read_bytes() == module.source
    except OSError:
        return False
