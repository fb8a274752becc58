"""The client that code gets when it does not name one."""

from typing import Any

from tidemill.client.client import Client, default_clients
from tidemill.protocol.connections.client import Nested
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.worker.task.context import WorkerContext, current, refuse_on_a_rank


def get_client(address: str | None = None, timeout: Any = None) -> Client:
    """In a task, a client of the task's cluster. Elsewhere, the default client."""
    worker = current.worker
    if worker is not None and (address is None or _same_port(address, worker._scheduler_address)):
        return _client_of(worker, timeout)
    for client in reversed(default_clients):
        session = client._session
        if not session.ended and address in (None, session.identity.get("address")):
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
        if worker._client is None or worker._client._session.ended:
            rendezvous = Rendezvous(worker._scheduler_address, credentials=worker._credentials)
            client = _TaskClient(rendezvous, timeout=timeout, set_as_default=False)
            client._session.is_nested = True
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
