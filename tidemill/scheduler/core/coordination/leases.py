"""Who holds each named lock or semaphore, and who waits for it. No I/O and no clock.

A request gets all the names that it needs at once, and only where it is first in line. The oldest
is first in all its lines, so requests for several names neither deadlock nor starve.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from tidemill.model.errors import Refused
from tidemill.scheduler.core.entities import ClientState


@dataclass(eq=False)
class Request:
    client: ClientState
    token: str
    names: Sequence[Hashable]
    needed: int
    limit: int | None  # None for locks, which have one lease each and need not be opened.
    run: int
    on_end: Callable[[bool], object]  # Told whether it was granted, or its semaphore was closed.
    held: Sequence[Hashable] | None = None


class Leases:
    def __init__(self) -> None:
        self.requests: dict[str, Request] = {}
        self._limits: dict[Hashable, int] = {}  # Of the semaphores that are open.
        self._holders: dict[Hashable, dict[Request, None]] = {}
        self._lines: dict[Hashable, OrderedDict[Request, None]] = {}

    def count(self, name: Hashable) -> int:
        return len(self._holders.get(name, ()))

    def holders_before(self, request: Request) -> list[Request]:
        """Those whose leases it waits for, also through the first in each of its lines."""
        firsts = [next(iter(self._lines[name])) for name in request.names if name in self._lines]
        names = {name for each in (request, *firsts) for name in each.names}
        return [holder for name in names for holder in self._holders.get(name, ())]

    def open(self, name: Hashable, limit: int) -> None:
        self._check_limit(name, limit)
        self._limits[name] = limit

    def close(self, name: Hashable) -> tuple[int, int]:
        """Returns how many leases were held, and how many awaited."""
        self._limits.pop(name, None)
        holders, waiters = list(self._holders.get(name, ())), list(self._lines.get(name, ()))
        for request in (*reversed(waiters), *holders):
            self.drop(request.token)
        for request in waiters:
            request.on_end(False)
        return len(holders), len(waiters)

    def ask(self, request: Request) -> None:
        for name in request.names:
            if request.limit is not None and name not in self._limits:
                raise Refused(RuntimeError, f"Semaphore `{name}` not known. It has been closed.")
            self._check_limit(name, request.limit or 1)
        self.requests[request.token] = request
        for name in request.names:
            self._lines.setdefault(name, OrderedDict())[request] = None
        self._advance(request.names if self._grant(request) else ())

    def drop(self, token: str) -> None:
        """Stop holding, or waiting."""
        if request := self.requests.pop(token, None):
            if request.held is None:
                _leave(self._lines, request.names, request)
            else:
                _leave(self._holders, request.held, request)
            self._advance(request.names)

    def release_all(self) -> None:
        for request in [each for each in self.requests.values() if each.held is not None]:
            self.drop(request.token)

    def drop_client(self, client: ClientState) -> None:
        for request in reversed([each for each in self.requests.values() if each.client is client]):
            self.drop(request.token)

    def _check_limit(self, name: Hashable, limit: int) -> None:
        if (known := self._limits.get(name, limit)) != limit:
            raise Refused(
                ValueError,
                f"Inconsistent max leases: {limit}, expected: {known}. Use the same max_leases "
                f"wherever {name!r} is used, or another name.",
            )

    def _advance(self, names: Iterable[Hashable]) -> None:
        pending = list(names)
        while pending:
            if (line := self._lines.get(pending.pop())) and self._grant(first := next(iter(line))):
                pending += first.names

    def _grant(self, request: Request) -> bool:
        limit = request.limit or 1
        free = [
            name
            for name in request.names
            if next(iter(self._lines[name])) is request and self.count(name) < limit
        ]
        if len(free) < request.needed:
            return False
        _leave(self._lines, request.names, request)
        request.held = free[: request.needed]
        for name in request.held:
            self._holders.setdefault(name, {})[request] = None
        request.on_end(True)
        return True


def _leave(
    table: dict[Hashable, dict[Request, None]] | dict[Hashable, OrderedDict[Request, None]],
    names: Iterable[Hashable],
    request: Request,
) -> None:
    for name in names:
        del table[name][request]
        if not table[name]:
            del table[name]
