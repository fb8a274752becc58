"""Gets all that a task lacks onto its node, side by side.

A whole value becomes one more copy in the store. Parts of a task's several outputs are of use to
one reader only, so those from one peer arrive together in a *parcel*, which the reader deletes.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tidemill.protocol.connections.store import PartName
from tidemill.protocol.messages import Fetched, FetchProblem, Source, Wanted
from tidemill.protocol.storage.store import Store
from tidemill.protocol.storage.transfer import Unavailable
from tidemill.runtime.background import Background

_Order: TypeAlias = tuple[Source, tuple[PartName, ...]]
_Delivery: TypeAlias = tuple[str, asyncio.Task[Sequence[int | str] | Exception]]

_EXPECTED_FOR_EACH_SLOT = 4


class Fetcher:
    def __init__(
        self, store: Store, background: Background, on_copied: Callable[[str], None]
    ) -> None:
        self._store = store
        self._background = background
        self._on_copied = on_copied
        self._numbers = itertools.count()
        self._ahead: dict[_Order, _Delivery] = {}  # Parcels that no task has asked for yet.
        self._expected: deque[list[_Order]] = deque()  # The same by task, oldest first.

    def fetch_ahead(self, wanted: Sequence[Wanted], slots: int) -> None:
        """A failure is left for the task to find."""
        wholes, parted = self._sort(wanted)
        for each in wholes:
            self._background.spawn(self._fetch_whole(each))
        if orders := _orders(parted):
            for order in orders:
                self._ahead[order] = self._ahead.get(order) or self._order(order)
            self._expected.append(orders)
            self.drop_unclaimed(_EXPECTED_FOR_EACH_SLOT * slots)

    def drop_unclaimed(self, most_tasks: int = 0) -> None:
        """Keep parcels for so many tasks. Earlier ones must have gone to another node."""
        while len(self._expected) > most_tasks:
            for order in self._expected.popleft():
                if order in self._ahead:
                    self._discard(*self._ahead.pop(order))

    async def fetch(self, wanted: Sequence[Wanted]) -> Fetched:
        wholes, parted = self._sort(wanted)
        places: list[tuple[str, int, str, int]] = []
        problems = await asyncio.gather(
            self._fetch_parts(parted, places), *map(self._fetch_whole, wholes)
        )
        return Fetched(next(filter(None, problems), None), places)

    def _sort(self, wanted: Sequence[Wanted]) -> tuple[list[Wanted], list[Wanted]]:
        wholes, parted = [], []
        for each in wanted:  # A link gives all the parts for nothing.
            if each.parts is None or self._store.link(each.name, each.sources):
                wholes.append(each)
            else:
                parted.append(each)
        return wholes, parted

    async def _fetch_whole(self, wanted: Wanted) -> FetchProblem | None:
        if error := await self._store.pull(wanted.name, wanted.sources):
            return FetchProblem(wanted.name, isinstance(error, OSError), str(error))
        self._on_copied(wanted.name)
        return None

    async def _fetch_parts(
        self, wanted: list[Wanted], places: list[tuple[str, int, str, int]]
    ) -> FetchProblem | None:
        """From the first source of each, and what fails there from the next."""
        while wanted:
            orders, failures = _orders(wanted), dict[str, FetchProblem]()
            deliveries = [
                self._ahead.pop(o) if o in self._ahead else self._order(o) for o in orders
            ]
            for (source, parts), (parcel, arrival) in zip(orders, deliveries, strict=True):
                answer = await arrival
                offsets = [str(answer)] * len(parts) if isinstance(answer, Exception) else answer
                is_ours = isinstance(answer, OSError)
                for (name, part), offset in zip(parts, offsets, strict=True):
                    if isinstance(offset, int):
                        places.append((name, part, parcel, offset))
                    else:
                        detail = offset if is_ours else f"{source.address}: {offset}"
                        failures[name] = FetchProblem(name, is_ours, detail)
                if not any(isinstance(offset, int) for offset in offsets):
                    self._store.delete([parcel])
            wanted = [w._replace(sources=w.sources[1:]) for w in wanted if w.name in failures]
            for each in wanted:
                if not each.sources or failures[each.name].is_own_fault:
                    return failures[each.name]
        return None

    def _discard(self, name: str, arrival: asyncio.Task[Any]) -> None:
        arrival.cancel()
        self._store.delete([name])

    def _order(self, order: _Order) -> _Delivery:
        name = f"p{next(self._numbers):012}"
        return name, self._background.spawn(self._receive(name, *order))

    async def _receive(
        self, name: str, source: Source, parts: Sequence[PartName]
    ) -> Sequence[int | str] | Exception:
        try:
            return await self._store.pull_parts(name, source, parts)
        except (Unavailable, OSError) as error:
            return error


def _orders(wanted: Sequence[Wanted]) -> list[_Order]:
    by_source: dict[Source, list[PartName]] = {}
    for name, sources, parts in wanted:
        by_source.setdefault(sources[0], []).extend((name, part) for part in parts or ())
    return [(source, tuple(parts)) for source, parts in by_source.items()]
