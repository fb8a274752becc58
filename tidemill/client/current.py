"""The client that code gets when it does not name one."""

from typing import Any

from tidemill.client.client import Client, candidates_for_default
from tidemill.config.units import Duration
from tidemill.protocol.connections.client import Nested
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.worker.task.context import WorkerContext, current, refuse_on_a_rank


def get_client(
    address: str | None = None, timeout: Duration | None = None, resolve_address: bool = True
) -> Client:
    """Return a client of the task's own cluster, or outside a task, the default client.

    This lets a task submit more tasks. While it waits for them it gives up its place on the
    worker, so they can run even if every worker is busy. The default client is the newest one
    that is still open, unless ``Client.as_current`` has chosen another.

    In an ``async def`` task the client is asynchronous. Write ``await get_client()`` there, and
    a type checker knows it too.

    Parameters
    ----------
    address
        The address of a scheduler, to get a client of that one instead. If none is open, a new
        one connects.
    timeout
        How long a new client keeps trying to connect. The default is the setting
        ``comm.timeouts.connect`` (30 s).
    resolve_address
        Accepted for dask's sake. It has no effect.

    Returns
    -------
    Client
        The client. The tasks of a worker share one, so do not close it in a task.

    Raises
    ------
    ValueError
        If there is no client and no address, as in a function that runs on MPI ranks.

    Examples
    --------
    >>> def fibonacci(n):
    ...     if n < 2:
    ...         return n
    ...     client = get_client()
    ...     return sum(client.gather(client.map(fibonacci, [n - 1, n - 2])))
    >>> client.submit(fibonacci, 6).result()
    8
    """
    worker = current.worker
    if worker is not None and (address is None or _same_port(address, worker._scheduler_address)):
        return _client_of(worker, timeout)
    for client in candidates_for_default():
        if address in (None, client._session.identity.get("address")):
            return client
    if address is not None:
        return Client(address, timeout=timeout)
    refuse_on_a_rank(
        "get_client()", "Give it the scheduler's address, or submit from another task."
    )
    raise ValueError("No global client found and no address provided. Start a Client first.")


def _same_port(one: str, other: str) -> bool:
    """A worker may know its scheduler under another of that machine's names."""
    return one.rpartition(":")[2] == other.rpartition(":")[2]


def _client_of(worker: WorkerContext, timeout: Any) -> Client:
    with worker._client_lock:
        worker._client_uses += 1
        if worker._client is None or worker._client._session.ended:
            rendezvous = Rendezvous(worker._scheduler_address, credentials=worker._credentials)
            client = _TaskClient(rendezvous, timeout=timeout, set_as_default=False)
            client._session.is_nested = True
            if worker._campaign:
                from tidemill.worker.task.setup.snapshots import finder

                client._session.snapshot = lambda: finder.snapshot
            client._session.outbox.send(Nested())
            client._ensure_started()
            client._asynchronous = True  # For ``async def`` tasks; others have no running loop.
            worker._client = client
        shared: Client = worker._client
        return shared


class _TaskClient(Client):
    """Shared by a worker's tasks, so that leaving a ``with`` block must not close it."""

    def __exit__(self, *_: object) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
