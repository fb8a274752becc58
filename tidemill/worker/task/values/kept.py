"""The objects that a worker keeps from task to task. No I/O."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

_SHARE_OF_MEMORY = 0.25  # By the size of their pickles.
_ALWAYS_KEPT, _MOST_KEPT = 4, 256


class _Entry:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.lock = threading.Lock()
        self.is_built = False
        self.supply: Callable[[], Any] | None = None  # None if each task has to build its own.


class KeptValues:
    def __init__(self, memory_limit: int) -> None:
        self.held: dict[Any, Any] = {}  # Results that cannot be pickled, and so not be built again.
        self._room = _SHARE_OF_MEMORY * memory_limit or math.inf
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()  # Least recently used first.
        self._lock = threading.Lock()

    def get(
        self,
        name: Hashable,
        nbytes: int,
        build: Callable[[], Any],
        supplier_of: Callable[[Any], Callable[[], Any] | None],
    ) -> Any:
        """A value that is built once, if ``supplier_of`` has a way to give it to further tasks."""
        entry = self._entry(name, nbytes)
        with entry.lock:  # Other threads wait for it, rather than build it too.
            if not entry.is_built:
                value = build()
                entry.supply, entry.is_built = supplier_of(value), True
                if entry.supply is None:
                    entry.nbytes = 0
                    return value
        return build() if entry.supply is None else entry.supply()

    def forget(self, names: Iterable[Hashable]) -> None:
        with self._lock:
            gone = [(self._entries.pop(n, None), self.held.pop(n, None)) for n in names]
        del gone  # Only now, since their finalisers are the user's code.

    def forget_all(self) -> None:
        with self._lock:
            names = [*self._entries, *self.held]
        self.forget(names)

    def _entry(self, name: Hashable, nbytes: int) -> _Entry:
        entries, gone = self._entries, []
        with self._lock:
            if name in entries:
                entries.move_to_end(name)
                return entries[name]
            entry = entries[name] = _Entry(nbytes)
            used = sum(each.nbytes for each in entries.values())
            if used > self._room or len(entries) > _MOST_KEPT:
                for old in list(entries)[:-_ALWAYS_KEPT]:
                    if len(entries) > _MOST_KEPT or (used > self._room and entries[old].nbytes):
                        gone.append(entries.pop(old))
                        used -= gone[-1].nbytes
        return entry


def itself(value: Any) -> Callable[[], Any]:
    return lambda: value
