"""A lock across a cluster."""

import os
from typing import Any, Self

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.client import AbandonLock
from tidemill.protocol.connections.questions import AcquireLock, IsLocked, ReleaseLock


class Lock:
    """A lock that works across all the tasks and clients of a cluster.

    Locks of the same name exclude each other, and are granted in the order of asking. Use one
    with ``with``, or with ``async with`` if the client is asynchronous. You can pass it to tasks.
    If its holder's worker or client ends, it is freed.

    A task keeps its thread while it waits for a lock. So do not wait for other tasks while you
    hold one: the tasks that want the lock may have taken every thread.

    Parameters
    ----------
    name
        The lock's name. By default it gets a new, unique one.
    client
        The client to use. The default is what ``get_client()`` returns where the lock is used.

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

    def __init__(self, name: Key | None = None, client: Client | None = None) -> None:
        self.name = f"lock-{os.urandom(16).hex()}" if name is None else check_key(name)
        self._client = client
        self._held: list[tuple[Client, str]] = []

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
        return self._acquire(blocking, timeout, asynchronous=None)

    def release(self) -> Any:
        """Free the lock. With an asynchronous client, await this call.

        Raises
        ------
        RuntimeError
            If the lock was not acquired through this object.
        """
        return self._release(asynchronous=None)

    def locked(self) -> Any:
        """Return whether anyone holds the lock. With an asynchronous client, await this call."""
        client = self._client or get_client()
        return client._reply(client._ask(IsLocked(self.name)))

    def __enter__(self) -> Self:
        if (self._client or get_client()).asynchronous:
            raise TypeError("With an asynchronous client, write 'async with lock:'.")
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        await self._acquire(True, None, asynchronous=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._release(asynchronous=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    def _acquire(self, blocking: bool, timeout: Any, asynchronous: bool | None) -> Any:
        if timeout == -1:  # As with threading.Lock.
            timeout = None
        if not blocking and timeout is not None:
            raise ValueError("can't specify a timeout for a non-blocking call")
        seconds = 0.0 if not blocking else None if timeout is None else timeout_seconds(timeout)
        client, token = self._client or get_client(), os.urandom(8).hex()
        waiter = client._waiter(asynchronous)

        async def acquire() -> bool:
            try:
                answer = client._ask(AcquireLock(self.name, token, seconds))
                is_held: bool = await waiter.answer(answer, f"the lock {self.name!r}")
            except BaseException:  # It may have been granted just as we were interrupted.
                client._session.outbox.send(AbandonLock(self.name, token))
                raise
            if is_held:
                self._held.append((client, token))
            return is_held

        return waiter.run(acquire())

    def _release(self, asynchronous: bool | None) -> Any:
        if not self._held:
            raise RuntimeError(f"Released too often: this {self!r} has not been acquired.")
        client, token = self._held.pop()
        return client._reply(client._ask(ReleaseLock(self.name, token)), asynchronous)
