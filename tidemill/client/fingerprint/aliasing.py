"""Which mutable objects in a value are one and the same. No I/O.

A digest of contents cannot tell ``[a, a]`` from ``[a, copy(a)]``, though a function that changes
``a`` can. So a walk also leaves a trail of the mutable objects that it meets, and meets again. The
trail counts only if something is shared, so that all other values keep the keys under which run
directories have them.
"""

import datetime
import enum
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CellType, GenericAlias, UnionType
from typing import NamedTuple, TypeAlias

from tidemill.client.provenance.provenance import is_installed

_FIXED = (enum.Enum, datetime.tzinfo, BuiltinFunctionType, slice, range)
_MODULES_OF_MARKERS = ("dataclasses", "enum", "typing")
# Their objects share parts with each other, and name one part twice, of their own accord.
_SEALED_PACKAGES = ("pandas", "xarray")


def is_sealed(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in _SEALED_PACKAGES


def is_marker(kind: type) -> bool:
    """Such as ``dataclasses.MISSING`` and ``typing.Any``."""
    return kind.__module__ in _MODULES_OF_MARKERS or kind is GenericAlias or kind is UnionType


def is_mutable(value: object) -> bool:
    """For objects other than containers and definitions. In doubt, it is."""
    kind = type(value)
    if isinstance(value, _FIXED) or is_marker(kind):
        return False
    if parameters := vars(kind).get("__dataclass_params__"):
        return not parameters.frozen
    if kind.__hash__ is None or kind.__hash__ is object.__hash__:
        return True
    if kind.__dictoffset__:
        return not is_sealed(kind)
    home = sys.modules.get(kind.__module__)
    return not (isinstance(value, tuple) or (home is not None and is_installed(home)))


class Mutables(NamedTuple):
    """What a value may have in common with another. Held, so that ids are not used again."""

    objects: Mapping[int, object]
    read_cells: tuple[CellType, ...]  # Variables that matter if another closure assigns them.

    def overlap(self, other: "Mutables") -> bool:
        return (
            not self.objects.keys().isdisjoint(other.objects.keys())
            or any(id(cell) in other.objects for cell in self.read_cells)
            or any(id(cell) in self.objects for cell in other.read_cells)
        )


NO_MUTABLES = Mutables({}, ())
# What a walk knows of an object that it has been through: the object and its digest; its place in
# the trail, or zero if it does not matter which object it is; whether it holds mutable objects;
# and the class among whose members it was found.
Visit: TypeAlias = tuple[object, bytes, int, bool, type | None]


class Aliasing:
    def __init__(self) -> None:
        # These rise as a walk meets mutable objects, and references back to a definition.
        self.mutables_met = self.loops_met = 0
        self.owner: type | None = None
        self.is_inside = False  # Of an object of a sealed package.
        self._inside: set[int] = set()
        self._trail: list[bytes] = []
        self._places: dict[int, int] = {}
        self._objects: dict[int, object] = {}
        self._private: list[object] = []
        self._read_cells: list[CellType] = []
        self._is_shared = False
        self._looping: dict[bytes, int] = {}
        self._borrowed: set[bytes] = set()

    @property
    def mutables(self) -> Mutables:
        """Without those of classes, of which a task has one each however often they are sent."""
        if self._objects or self._read_cells:
            return Mutables(self._objects, tuple(self._read_cells))
        return NO_MUTABLES

    def meet(self, mutable: object) -> None:
        self.mutables_met += 1
        identity = id(mutable)
        if place := self._places.get(identity):
            self._trail.append(b"@%d" % place)
            self._is_shared |= not (self.is_inside and identity in self._inside)
            return
        self._trail.append(b"+")
        self._places[identity] = len(self._trail)
        if self.owner is None and not self.is_inside:
            self._objects[identity] = mutable
        else:
            self._private.append(mutable)

    def read(self, cells: Iterable[CellType]) -> None:
        self._read_cells += cells

    def absorb(self, mutables: Mutables) -> None:
        for each in mutables.objects.values():
            self.meet(each)
        self.read(mutables.read_cells)

    def leave(self, value: object, digest: bytes, mutables: int, loops: int) -> Visit:
        """The counts are those from before the object was entered."""
        holds_mutables = self.mutables_met > mutables
        if not holds_mutables:
            if self.loops_met == loops:
                return (value, digest, 0, False, None)
            self._looping[digest] = self._looping.get(digest, 0) + 1
        if self.is_inside:
            self._inside.add(id(value))
        self._trail.append(digest)
        return (value, digest, len(self._trail), holds_mutables, self.owner)

    def revisit(self, visit: Visit) -> None:
        value, digest, place, holds_mutables, owner = visit
        if not place:
            return
        self._trail.append(b"@%d" % place)
        if holds_mutables:
            self.mutables_met += 1
            self._is_shared |= not (self.is_inside and id(value) in self._inside)
            return
        self.loops_met += 1
        if owner is not self.owner:
            self._borrowed.add(digest)

    def trail(self) -> bytes:
        """Empty if contents alone tell this value from all others."""
        if not (self._is_shared or self._read_cells or self._borrowed):
            return b""
        cells = [self._places.get(id(cell), 0) for cell in self._read_cells]
        # A digest says only how far up a loop leads, so members of two enums may have the same.
        is_ambiguous = any(self._looping[digest] > 1 for digest in self._borrowed)
        if self._is_shared or is_ambiguous or any(cells):
            return b":".join([repr(cells).encode(), *self._trail])
        return b""
