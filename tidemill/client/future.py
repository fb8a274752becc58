"""A handle on a result that is, or will be, in the cluster."""

from __future__ import annotations

import contextlib
import pickle
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TYPE_CHECKING, Any

from tidemill.client.futures import results
from tidemill.client.session.states import IS_CANCELLED, IS_FINISHED, IS_PENDING, LOCK, FutureState
from tidemill.client.session.waiting import Waiter, yield_slot
from tidemill.model.commands import Output
from tidemill.model.files import check_name
from tidemill.model.keys import Key
from tidemill.model.wording import Explanation
from tidemill.protocol.pickling import carried, input_value
from tidemill.worker.executor.context import get_worker

if TYPE_CHECKING:
    from tidemill.client.client import Client


class _Pickling(threading.local):
    # While a task's arguments are pickled: the futures found so far, each with its index.
    found: dict[Key, tuple[int, Future]] | None = None
    intact: Collection[Future] = ()  # Those that stay futures even so.


pickling = _Pickling()


class Future:
    """The result stays in the cluster until the last future of its key is dropped or released."""

    __slots__ = ("__weakref__", "_state", "_held", "client", "key")

    def __init__(
        self, key: Key, client: Client | None = None, _state: FutureState | None = None
    ) -> None:
        self._held = False
        if _state is None or client is None:
            client, _state = _look_up(key, client)
        self.key = _state.key
        self.client = client
        self._state = _state
        self._held = True

    @property
    def status(self) -> str:
        """``"pending"``, ``"finished"``, ``"error"`` or ``"cancelled"``."""
        status = self._state.status
        if status is IS_PENDING:
            yield_slot()  # A task that polls is waiting, too.
        return status

    @property
    def type(self) -> Any:
        """The type of the result, or None until there is one."""
        with LOCK:
            status, outcome = self._state.status, self._state.outcome
        if status is not IS_FINISHED:
            return None
        try:
            if isinstance(outcome, bytes):
                return type(results.load_for(self.client, pickle.loads, outcome))
            return pickle.loads(outcome[3])
        except Exception:
            return None

    @property
    def outputs(self) -> _Outputs:
        """For a command: ``future.outputs[name]`` can be an input of another command."""
        return _Outputs(self)

    def done(self) -> bool:
        return self.status is not IS_PENDING

    def cancelled(self) -> bool:
        return self._state.status is IS_CANCELLED

    def result(self, timeout: Any = None) -> Any:
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(results.value_of(self, waiter))

    def exception(self, timeout: Any = None) -> Any:
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(results.exception_of(self, waiter))

    def traceback(self, timeout: Any = None) -> Any:
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(results.traceback_of(self, waiter))

    def cancel(self, reason: str | None = None, msg: str | None = None, **options: Any) -> Any:
        return self.client.cancel([self], reason=reason, msg=msg, **options)

    def retry(self, **options: Any) -> Any:
        return self.client.retry([self], **options)

    def explain(self) -> Any:
        """Say in plain sentences where the task is, and why it is not running if it is not."""
        return self.client._reply(self.client._ask("explain", self.key), None, Explanation)

    def add_done_callback(self, fn: Callable[[Future], object]) -> None:
        """Call ``fn(future)`` in a thread of the client's once it is done, however that is."""
        self.client._callbacks.add(self, fn)

    def release(self) -> None:
        if self._held:
            self._held = False
            session = self.client._session
            if not session.ended:
                session.dropped.append(self._state)
                session.outbox.wake()

    __del__ = release

    def __await__(self) -> Generator[Any, None, Any]:
        return results.value_of(self, Waiter(asynchronous=True)).__await__()

    def __reduce__(self) -> tuple[Any, ...]:
        found = pickling.found
        if found is not None and self not in pickling.intact:
            return input_value, (found.setdefault(self.key, (len(found), self))[0],)
        if carried.futures is not None:
            carried.futures.append(self)
        return _rebind, (self.key, self.client._session.identity.get("address"), self._state.origin)

    def _outlive_run(self, run: int, futures: Sequence[Future]) -> None:
        """For futures in a task's result: have the scheduler keep them as long as it keeps that."""
        address = get_worker().address
        for session in {future.client._session for future in futures}:
            keys = [future.key for future in futures if future.client._session is session]
            with contextlib.suppress(RuntimeError, ConnectionError):  # Its client has closed.
                session.ask("carry_in_result", address, run, keys).result()

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        # dask keeps one expression for each token, and that must not hold an earlier future.
        return "future", self.key, self._state.origin, id(self._state)

    def _repr_html_(self) -> str:
        from tidemill.client.views import future_html

        return future_html(self)

    def __repr__(self) -> str:
        return f"<Future: {self._state.status}, key: {self.key!s}>"


class _Outputs:
    __iter__ = None  # Its names are in the result's ``outputs``.

    def __init__(self, future: Future) -> None:
        self._future = future

    def __getitem__(self, name: str) -> Output:
        return Output(self._future, check_name(name))


def _look_up(key: Key, client: Client | None) -> tuple[Client, FutureState]:
    from tidemill.client.current import get_client

    client = client or get_client()
    return client, client._submitter.want(key)


def _rebind(key: Key, address: str | None, origin: bytes | None = None) -> Future:
    from tidemill.client.current import get_client

    client = results.reading.client
    if client is None or address not in (None, client._session.identity.get("address")):
        client = get_client(address)
    return Future(key, client, client._submitter.want(key, origin))
