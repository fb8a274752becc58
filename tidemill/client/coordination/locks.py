"""Locks and semaphores across a cluster."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, Self, SupportsIndex

from tidemill.client.client import Client
from tidemill.client.coordination.named import Named
from tidemill.client.deposits import ask_patiently, new_token, seconds_of, tell
from tidemill.config.units import Duration
from tidemill.model.arguments import warn, whole_number
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.coordination import (
    AcquireLeases,
    CloseSemaphore,
    CountLeases,
    IsStuck,
    OpenSemaphore,
    ReleaseLeases,
)
from tidemill.worker.task.actors import is_moving_an_actor
from tidemill.worker.task.context import current


class _Leased(Named):
    _limit: int | None = None

    def __init__(self, name: Any, client: Client | None) -> None:
        super().__init__(name, client)
        self._held: list[tuple[Client, str]] = []

    def __enter__(self) -> Self:
        if self.client.asynchronous:
            raise TypeError("With an asynchronous client, write 'async with lock:'.")
        self._acquire(None, None)
        return self

    def __exit__(self, *_: object) -> None:
        self._release(None)

    async def __aenter__(self) -> Self:
        await self._acquire(None, True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._release(True)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._held and is_moving_an_actor():
            raise TypeError(f"it holds {self!r}, and a lease ends with its worker")
        return self.__reduce__()

    @property
    def _names(self) -> Sequence[Key]:
        return [self.name]

    async def _prepare(self, client: Client, asynchronous: bool | None) -> None:
        pass

    def _acquire(
        self, seconds: float | None, asynchronous: bool | None, needed: int | None = None
    ) -> Any:
        client, token, names = self.client, new_token(), self._names
        waiter, what = client._waiter(asynchronous), repr(self)
        run = thread.calling if (thread := current.place.thread) else 0
        question = AcquireLeases(token, names, needed or len(names), self._limit, seconds, run)

        async def is_stuck() -> bool:
            return await waiter.answer(client._ask(IsStuck(token)), what)

        async def acquire() -> bool:
            await self._prepare(client, asynchronous)
            try:
                is_held = await ask_patiently(client, waiter, question, what, is_stuck)
            except BaseException:  # It may have been granted just as we were interrupted.
                tell(client, ReleaseLeases(token))
                raise
            if is_held:
                self._held.append((client, token))
            return is_held

        return waiter.run(acquire())

    def _release(self, asynchronous: bool | None) -> Any:
        if not self._held:
            raise RuntimeError(f"Released too often: this {self!r} has not been acquired.")
        client, token = self._held.pop(0)
        return client._reply(client._ask(ReleaseLeases(token)), asynchronous, lambda _: True)


class Lock(_Leased):
    """A lock that works across all the tasks and clients of a cluster.

    Locks of the same name exclude each other, and are granted in the order of asking. Use one
    with ``with``, or with ``async with`` if the client is asynchronous. You can pass it to tasks.
    If its holder's worker or client ends, it is freed.

    Parameters
    ----------
    name
        The lock's name. By default it gets a new, unique one.
    client
        The client to use. The default is what ``get_client()`` returns where the lock is used.
    scheduler_rpc, loop
        As for ``Semaphore``.

    Examples
    --------
    >>> from pathlib import Path
    >>> log = Path("log.txt").absolute()
    >>> def append(word):
    ...     with Lock("log"), log.open("a") as file:
    ...         print(word, file=file)
    >>> _ = client.gather(client.map(append, ["a", "b"]))
    >>> sorted(log.read_text().split())
    ['a', 'b']
    """

    def __init__(
        self,
        name: Key | None = None,
        client: Client | None = None,
        scheduler_rpc: Any = None,
        loop: Any = None,
    ) -> None:
        super().__init__(name, client or getattr(scheduler_rpc, "_client", None))

    def acquire(self, blocking: bool = True, timeout: Duration | None = None) -> Any:
        """Wait for the lock, and take it. With an asynchronous client, await this call.

        Parameters
        ----------
        blocking
            Pass False to give up at once if the lock is held. By default this waits.
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.

        Returns
        -------
        bool
            True if you hold the lock, and False if you gave up.

        Raises
        ------
        ValueError
            If a timeout is given together with ``blocking=False``.
        """
        return self._acquire(_time_allowed(blocking, timeout), None)

    def release(self) -> Any:
        """Free the lock. With an asynchronous client, await this call.

        Raises
        ------
        RuntimeError
            If the lock was not acquired through this object.
        """
        return self._release(None)

    def locked(self) -> Any:
        """Return whether anyone holds the lock. With an asynchronous client, await this call."""
        client = self.client
        return client._reply(client._ask(CountLeases(self.name)), None, bool)

    def get_value(self) -> Any:
        """Return 1 if anyone holds the lock, and else 0, as a ``Semaphore`` does."""
        client = self.client
        return client._reply(client._ask(CountLeases(self.name)))


class Semaphore(_Leased):
    """Lets at most a given number of tasks and clients do something at once.

    Use it like a ``Lock``. Leases are granted in the order of asking, and never time out. One is
    freed when its holder's worker or client ends.

    Parameters
    ----------
    max_leases
        How many may hold it at once. The default is 1.
    name
        Semaphores of the same name are one, and must have the same ``max_leases``. By default it
        gets a new, unique name.
    scheduler_rpc
        ``client.scheduler``, to use that client. The default is what ``get_client()`` returns.
    loop
        Accepted for dask's sake. It has no effect.

    Examples
    --------
    >>> database = Semaphore(max_leases=2, name="database")
    >>> def count_users(_):
    ...     with database:
    ...         return database.get_value()
    >>> max(client.gather(client.map(count_users, range(10)))) <= 2
    True
    """

    def __init__(
        self,
        max_leases: int = 1,
        name: Key | None = None,
        scheduler_rpc: Any = None,
        loop: Any = None,
    ) -> None:
        super().__init__(name, getattr(scheduler_rpc, "_client", None))
        self.max_leases = self._limit = whole_number(max_leases, "max_leases", 1)
        self._is_registered = False

    def register(self) -> Any:
        """Make it known to the scheduler now, rather than when it is first acquired.

        Raises
        ------
        ValueError
            If one of this name has another ``max_leases``.
        """
        client = self.client
        return client._waiter(None).run(self._prepare(client, None))

    def acquire(self, timeout: Duration | None = None) -> Any:
        """Wait for a lease, and take it. With an asynchronous client, await this call.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.

        Returns
        -------
        bool
            True if you hold a lease, and False if you gave up.
        """
        return self._acquire(seconds_of(timeout), None)

    def release(self) -> Any:
        """Give a lease back, and return True. With an asynchronous client, await this call.

        Raises
        ------
        RuntimeError
            If none was acquired through this object.
        """
        return self._release(None)

    def get_value(self) -> Any:
        """Return how many leases are held. With an asynchronous client, await this call."""
        client = self.client
        return client._reply(client._ask(CountLeases(self.name)))

    def close(self) -> Any:
        """Remove it from the scheduler. Whoever waits for it gets a ``RuntimeError``."""

        def report(counts: tuple[int, int]) -> None:
            for count, kind in zip(counts, ("unreleased", "pending"), strict=True):
                if count:
                    warn(
                        f"Closing semaphore {self.name!s} but there remain {kind} leases.",
                        RuntimeWarning,
                    )

        client = self.client
        return client._reply(client._ask(CloseSemaphore(self.name)), None, report)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._prepare(self.client, True).__await__()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_leases, self.name)

    async def _prepare(self, client: Client, asynchronous: bool | None) -> None:
        if not self._is_registered:
            answer = client._ask(OpenSemaphore(self.name, self.max_leases))
            await client._waiter(asynchronous).answer(answer, repr(self))
            self._is_registered = True


class MultiLock(_Leased):
    """Takes several named locks at once, so that two holders cannot deadlock over their order.

    Use it like a ``Lock``. Its names have nothing to do with those of a ``Lock``.

    Parameters
    ----------
    names
        The names of the locks.
    client
        The client to use. The default is what ``get_client()`` returns where it is used.

    Examples
    --------
    >>> with MultiLock(["a", "b"]):
    ...     MultiLock(["b", "c"]).acquire(blocking=False)
    False
    """

    def __init__(self, names: Iterable[Key] | None = None, client: Client | None = None) -> None:
        self.names = list(dict.fromkeys(map(check_key, names or ())))
        super().__init__(self.names, client)

    def acquire(
        self, blocking: bool = True, timeout: Duration | None = None, num_locks: int | None = None
    ) -> Any:
        """Wait for the locks, and take them. With an asynchronous client, await this call.

        Parameters
        ----------
        blocking, timeout
            As for ``Lock.acquire``.
        num_locks
            How many of the locks are enough. By default all are needed.

        Returns
        -------
        bool
            True if you hold them, and False if you gave up.
        """
        if num_locks is not None and whole_number(num_locks, "num_locks") > len(self.names):
            raise ValueError(f"num_locks is {num_locks}, but there are {len(self.names)} names.")
        return self._acquire(_time_allowed(blocking, timeout), None, num_locks)

    def release(self) -> Any:
        """Free the locks. With an asynchronous client, await this call.

        Raises
        ------
        ValueError
            If they were not acquired through this object.
        """
        if not self._held:
            raise ValueError("Lock is not yet acquired, so it cannot be released.")
        return self._release(None)

    def locked(self) -> bool:
        """Return whether this object holds its locks."""
        return bool(self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.names,)

    @property
    def _names(self) -> Sequence[Key]:
        return [("one of several", name) for name in self.names]


def _time_allowed(blocking: bool, timeout: Duration | None) -> float | None:
    if not blocking and timeout not in (None, -1):
        raise ValueError("can't specify a timeout for a non-blocking call")
    return seconds_of(timeout) if blocking else 0.0
