"""A lock across a cluster."""

import os
from typing import Any, Self

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.model.arguments import timeout_seconds
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.client import AbandonLock
from tidemill.protocol.connections.questions import AcquireLock, IsLocked, ReleaseLock


class Lock:
    """Locks of one name exclude each other. One is let go when its client or worker ends."""

    def __init__(self, name: Key | None = None, client: Client | None = None) -> None:
        self.name = f"lock-{os.urandom(16).hex()}" if name is None else check_key(name)
        self._client = client
        self._held: list[tuple[Client, str]] = []

    def acquire(self, blocking: bool = True, timeout: Any = None) -> Any:
        """True once it is held, or False if the timeout came first."""
        return self._acquire(blocking, timeout, asynchronous=None)

    def release(self) -> Any:
        return self._release(asynchronous=None)

    def locked(self) -> Any:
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
