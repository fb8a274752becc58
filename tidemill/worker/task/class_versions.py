"""Which of a worker's copies of a script's classes each task gets. No I/O.

A worker keeps one class for each version, so that what tasks and plugins keep there is of the
class that the next task sees. A task gets copies of its own if it could disturb a running
neighbour or be disturbed by it, and if its inputs were made under different versions.
"""

import contextvars
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar
from weakref import WeakSet

from tidemill.protocol import classes
from tidemill.protocol.classes import Fill, Version

T = TypeVar("T")

_VERSIONS_KEPT = 4
_ATTEMPTS = 3


class ClassCache:
    """One for each worker."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_name: defaultdict[bytes, dict[bytes, type]] = defaultdict(dict)
        self._declared: dict[type, set[str]] = {}
        self.users = Counter[type]()
        self.being_changed: set[type] = set()
        self.shared: WeakSet[type] = WeakSet()  # Those of objects that tasks share.
        self.prepared: defaultdict[bytes, dict[str, Any]] = defaultdict(dict)  # By plugins.

    def get(self, version: Version) -> type | None:
        return self.by_name.get(version.name, {}).get(version.digest)

    def reset(self, cls: type, refill: Fill) -> None:
        """Undo what tasks have done to it, other than leave things under new names."""
        for name in vars(cls).keys() - self._declared[cls]:
            if any(name in vars(base) for base in cls.__mro__[1:]):
                delattr(cls, name)
        refill()

    def keep(self, cls: type) -> None:
        """As the most recently used of its versions."""
        version = classes.versions[cls]
        kept = self.by_name[version.name]
        if kept.pop(version.digest, None) is None:
            self._declared[cls] = set(vars(cls))
        kept[version.digest] = cls
        for digest, old in list(kept.items())[:-_VERSIONS_KEPT]:
            if not self.users[old]:
                del kept[digest], self._declared[old]


class ClassScope:
    """The classes of the task that one thread is running."""

    def __init__(self, cache: ClassCache, *, prepares: bool = False) -> None:
        """One that ``prepares`` is a plugin's: what it adds to a class, all versions get."""
        self._cache = cache
        self._prepares = prepares
        self._using: list[type] = []
        self._declared: dict[type, set[str]] = {}
        self.is_open = True
        self._start(is_private=False)
        classes.scope.set(self)

    def _start(self, *, is_private: bool) -> None:
        self.is_used = False
        self._is_private = is_private
        self._is_running = self._may_change = self._has_clashed = self._is_crowded = False
        self._assigned: set[str] = set()
        self._chosen: dict[bytes, type] = {}
        self._pinned: set[bytes] = set()
        self._unfilled: set[type] = set()
        self._refills: dict[type, Fill | None] = {}  # The cache's classes, as they were sent.

    def find(self, wanted: Version, make: Callable[[], type]) -> type:
        self.is_used = True
        self._may_change |= wanted.has_variables
        if (cls := self._chosen.get(wanted.name)) is not None:
            self._reconcile(cls, wanted)
            return cls
        resident = classes.residents.get(wanted.name)
        if wanted.digest == classes.AS_MADE and resident and not classes.name_on_arrival(resident):
            self._chosen[wanted.name] = resident  # A task of this process has made it.
            return resident
        if not self._has_clashed and (wanted.is_constant or not self._is_private):
            cls = None if self._is_running else self._cache.get(wanted)
        is_early = all(classes.versions[each].is_constant for each in self._refills)
        if cls is not None and is_early and self._is_in_the_way([cls]):
            cls, self._is_private = None, True  # That spares loading the task again.
        if cls is None:
            self._unfilled.add(cls := make())
        else:
            self._refills[cls] = None
        self._chosen[wanted.name] = cls
        return cls

    def fill(self, cls: type, fill: Fill) -> None:
        if cls in self._unfilled:
            self._unfilled.remove(cls)
            fill()
        elif cls in self._refills:
            self._refills[cls] = self._refills[cls] or fill

    def expect_changes(self, attributes: Collection[str] | None) -> None:
        self.is_used = True
        self._may_change |= attributes is None
        self._assigned.update(attributes or ())

    @property
    def may_change(self) -> bool:
        chosen = self._chosen.values()
        return self._may_change or any(hasattr(c, name) for name in self._assigned for c in chosen)

    def settle(self, loaded: T, load_again: Callable[[], T]) -> T:
        """Call once a task is loaded. It is loaded again if it cannot have those classes."""
        attempts = itertools.count(1)
        while not self._claim():
            has_clashed = self._has_clashed or next(attempts) > _ATTEMPTS
            self._start(is_private=has_clashed or self._is_crowded)
            self._has_clashed = has_clashed
            loaded = load_again()
        for name, cls in self._chosen.items():
            for attribute, value in list(self._cache.prepared.get(name, {}).items()):
                if attribute not in vars(cls):
                    setattr(cls, attribute, value)
            if classes.is_in_worker:  # For threads that the task starts.
                classes.residents[name] = cls
            if self._prepares:
                self._declared[cls] = set(vars(cls))
        self._is_running = True
        return loaded

    def pin(self) -> None:
        """The classes so far are the function's, which are as they were when it was submitted."""
        self._pinned = set(self._chosen)

    def share(self) -> None:
        """No task is to get a copy of the classes so far, or have them set back."""
        self._cache.shared.update(self._chosen.values())

    def release(self) -> None:
        """Call when the task has ended, and its result is pickled."""
        cache = self._cache
        with cache.lock:
            cache.users -= Counter(self._using)
            cache.being_changed.difference_update(self._using)
            for cls, declared in self._declared.items():
                added = {name: each for name, each in vars(cls).items() if name not in declared}
                cache.prepared[classes.versions[cls].name].update(added)
        self._using, self.is_open = [], not self._prepares
        self._start(is_private=False)

    def _is_in_the_way(self, shared: Iterable[type]) -> bool:
        cache = self._cache
        busy = [
            cls
            for cls in shared
            if cache.users[cls] and not (classes.versions[cls].is_constant or cls in cache.shared)
        ]
        is_a_danger = bool(busy) and (self.may_change or not cache.being_changed.isdisjoint(busy))
        return is_a_danger and not self._prepares

    def _reconcile(self, cls: type, wanted: Version) -> None:
        """Instances that were made under different versions are of one class: the newest."""
        present = classes.versions[cls]
        if wanted.digest == present.digest or self._is_running:
            return
        self._has_clashed = True
        is_ours = self._is_private and classes.name_on_arrival(cls) and cls not in self._refills
        if is_ours and wanted.name not in self._pinned and wanted.since > present.since:
            classes.versions[cls] = wanted
            self._unfilled.add(cls)

    def _claim(self) -> bool:
        if self._is_private:  # But a constant class of the cache's may be of the wrong version.
            return not (self._has_clashed and self._refills)
        if self._has_clashed:
            return False
        cache = self._cache
        with cache.lock:
            if self._is_in_the_way(self._refills):
                self._is_crowded = True
                return False
            arrived = [cls for cls in self._chosen.values() if classes.name_on_arrival(cls)]
            if not all(classes.versions[cls].digest for cls in arrived):
                self._has_clashed = bool(self._refills)  # Nothing tells which version it is.
                return not self._has_clashed
            # Classes refer to each other, so ours must not mix with a neighbour's of just now.
            for cls in arrived:
                if cache.get(classes.versions[cls]) is not (cls if cls in self._refills else None):
                    return False
            for cls, refill in self._refills.items():
                if refill is not None and not cache.users[cls] and cls not in cache.shared:
                    cache.reset(cls, refill)
            if not self._prepares:
                self._using = arrived
                cache.users.update(arrived)
                cache.being_changed.update(arrived if self.may_change else ())
            for cls in arrived:
                cache.keep(cls)
        return True


def load_for_all_tasks(cache: ClassCache, load: Callable[[], T]) -> T:
    """Load an object with the worker's own classes, whichever the task at hand has got."""

    def in_a_scope_of_its_own() -> T:
        scope = ClassScope(cache, prepares=True)
        try:
            value = scope.settle(load(), load)
            scope.share()
            return value
        finally:
            scope.release()

    return contextvars.copy_context().run(in_a_scope_of_its_own)
