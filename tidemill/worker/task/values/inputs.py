"""The inputs of one task, from wherever they are to objects."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from tidemill.protocol.connections.slot import Reference
from tidemill.protocol.messages import (
    FAILED,
    MISSING,
    PRIVATE,
    SHARED,
    Failure,
    Fetched,
    Source,
    Wanted,
)
from tidemill.protocol.storage.blobs import (
    DELETED,
    blob_path,
    bounds_of_part,
    read_blob,
)
from tidemill.worker.task.class_versions import ClassCache, load_for_all_tasks
from tidemill.worker.task.execution import Aborted, cannot_unpickle
from tidemill.worker.task.values.aliasing import copier_of
from tidemill.worker.task.values.kept import KeptValues, itself

# Less is copied as quickly. Writing to mapped memory is slow, but parts are only put together.
_MAP_FROM, _MAP_PARTS_FROM = 2**20, 2**17


class InputLoader:
    __slots__ = ("_classes", "_fetch", "_folder", "_inputs", "_kept", "_loaded", "_places")

    def __init__(
        self,
        inputs: Sequence[Any],
        folder: str,
        kept: KeptValues,
        classes: ClassCache,
        fetch: Callable[[Sequence[Wanted]], Fetched],
    ) -> None:
        """Each input is as the scheduler sent it, or a list that holds the object itself."""
        self._inputs = inputs
        self._folder = folder
        self._kept = kept
        self._classes = classes
        self._fetch = fetch
        self._loaded: dict[int | tuple[int, int], Any] = {}
        self._places: dict[tuple[str, int | None], tuple[str, int]] | None = None  # Once fetched.

    def load(self, index: int, part: int | None) -> Any:
        if (key := index if part is None else (index, part)) not in self._loaded:
            try:
                self._loaded[key] = self._build(self._inputs[index], part)
            except Aborted:
                raise
            except BaseException as error:
                raise cannot_unpickle("One of the task's inputs", error) from None
        return self._loaded[key]

    def close(self) -> None:
        if self._places:
            for parcel in {parcel for parcel, _ in self._places.values()}:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(blob_path(self._folder, parcel))

    def _build(self, given: Any, part: int | None) -> Any:
        if type(given) is bytes:
            value = pickle.loads(given)
            return value if part is None else pickle.loads(value[part])
        if type(given) is list:
            return given[0]
        name, nbytes, source, _, sharing = reference = Reference._make(given)
        kept = self._kept
        if source is None:
            if name not in kept.held:
                raise Aborted((MISSING, name, (), ""))
            return kept.held[name] if part is None else kept.held[name][part]
        if sharing == PRIVATE:
            return self._read(reference, part)
        read = functools.partial(self._read, reference, part)
        if sharing != SHARED:
            return kept.get(name, nbytes, read, copier_of)
        build = functools.partial(load_for_all_tasks, self._classes, read)
        return kept.get(name, nbytes, build, itself)

    def _read(self, reference: Reference, part: int | None) -> Any:
        if isinstance(reference.source, bytes):
            return pickle.loads(reference.source)
        file, start = self._open(reference, part)
        with file:
            return read_blob(file, start, _MAP_FROM if part is None else _MAP_PARTS_FROM)

    def _open(self, reference: Reference, part: int | None) -> tuple[BinaryIO, int]:
        name, start = (self._places or {}).get((reference.name, part), (reference.name, None))
        try:
            file = open(blob_path(self._folder, name), "rb")  # noqa: SIM115
        except FileNotFoundError as error:
            if self._places is not None:
                raise _missing(_wanted(reference), f"{DELETED}: {error}") from None
            self._fetch_all()
            return self._open(reference, part)
        if start is None:
            start = 0 if part is None else bounds_of_part(file, part)[0]
        return file, start

    def _fetch_all(self) -> None:
        references = (Reference._make(each) for each in self._inputs if type(each) is tuple)
        wanted = {
            each.name: _wanted(each)
            for each in references
            if isinstance(each.source, tuple)
            and each.parts != ()
            and not os.path.exists(blob_path(self._folder, each.name))
        }
        problem, places = self._fetch(list(wanted.values()))
        self._places = {(name, part): (parcel, start) for name, part, parcel, start in places}
        if problem is not None and problem.is_own_fault:
            raise Aborted((FAILED, Failure("OSError", problem.detail)))
        if problem is not None:
            raise _missing(wanted.get(problem.name, Wanted("", (), None)), problem.detail)


def _wanted(reference: Reference) -> Wanted:
    assert isinstance(reference.source, tuple)
    return Wanted(reference.name, tuple(map(Source._make, reference.source)), reference.parts)


def _missing(wanted: Wanted, detail: str) -> Aborted:
    return Aborted((MISSING, wanted.name, [source.address for source in wanted.sources], detail))
