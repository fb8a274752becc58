"""A handle on a result that is, or will be, in the cluster."""

from __future__ import annotations

import contextlib
import importlib
import pickle
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from types import TracebackType
from typing import Any

from tidemill.client.interface import ClientInterface
from tidemill.client.session import bulk
from tidemill.client.session.states import (
    IS_CANCELLED,
    IS_ERROR,
    IS_FINISHED,
    IS_PENDING,
    LOCK,
    FutureState,
)
from tidemill.client.session.waiting import Waiter, yield_slot
from tidemill.model.commands import Output
from tidemill.model.errors import FutureCancelledError
from tidemill.model.files import check_name
from tidemill.model.keys import Key
from tidemill.model.wording import Explanation
from tidemill.protocol.connections.questions import CarryInResult, ExplainTask
from tidemill.protocol.failures import raisable, restore, serialization_failure
from tidemill.protocol.messages import CANCELLED, FAILED, STORED, Outcome
from tidemill.protocol.pickling import carried, input_value
from tidemill.protocol.storage.blobs import read_blob
from tidemill.worker.task.context import get_worker


class _Pickling(threading.local):
    # While a task's arguments are pickled: the futures found so far, each with its index.
    found: dict[Key, tuple[int, Future]] | None = None
    intact: Collection[Future] = ()  # Those that stay futures even so.


class _Reading(threading.local):
    client: ClientInterface | None = None


pickling = _Pickling()
_reading = _Reading()


class Future:
    """The result stays in the cluster until the last future of its key is dropped or released."""

    __slots__ = ("__weakref__", "_held", "_state", "client", "key")

    def __init__(
        self, key: Key, client: ClientInterface | None = None, _state: FutureState | None = None
    ) -> None:
        self._held = False
        if _state is None or client is None:
            client = client or _default_client()
            _state = client._session.want(key)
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
                return type(_load_for(self.client, pickle.loads, outcome))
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
        return waiter.run(value_of(self, waiter))

    def exception(self, timeout: Any = None) -> Any:
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(exception_of(self, waiter))

    def traceback(self, timeout: Any = None) -> Any:
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(_traceback_of(self, waiter))

    def cancel(self, reason: str | None = None, msg: str | None = None, **options: Any) -> Any:
        return self.client.cancel([self], reason=reason, msg=msg, **options)

    def retry(self, **options: Any) -> Any:
        return self.client.retry([self], **options)

    def explain(self) -> Any:
        """Say in plain sentences where the task is, and why it is not running if it is not."""
        return self.client._reply(self.client._ask(ExplainTask(self.key)), None, Explanation)

    def add_done_callback(self, fn: Callable[[Future], object]) -> None:
        """Call ``fn(future)`` in a thread of the client's once it is done, however that is."""
        self.client._callbacks.add(self._state, fn, self)

    def release(self) -> None:
        if self._held:
            self._held = False
            session = self.client._session
            if not session.ended:
                session.dropped.append(self._state)
                session.outbox.wake()

    __del__ = release

    def __await__(self) -> Generator[Any, None, Any]:
        return value_of(self, Waiter(asynchronous=True)).__await__()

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
                session.ask(CarryInResult(address, run, keys)).result()

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        # dask keeps one expression for each token, and that must not hold an earlier future.
        return "future", self.key, self._state.origin, id(self._state)

    def _repr_html_(self) -> str:
        from tidemill.client.views import future_html

        return future_html(self._state, self.type)

    def __repr__(self) -> str:
        return f"<Future: {self._state.status}, key: {self.key!s}>"


class _Outputs:
    __iter__ = None  # Its names are in the result's ``outputs``.

    def __init__(self, future: Future) -> None:
        self._future = future

    def __getitem__(self, name: str) -> Output:
        return Output(self._future, check_name(name))


def _default_client(address: str | None = None) -> ClientInterface:
    """A future may be unpickled where no client has been imported yet, so this goes by name."""
    client: ClientInterface = importlib.import_module("tidemill").get_client(address)
    return client


def _rebind(key: Key, address: str | None, origin: bytes | None = None) -> Future:
    client = _reading.client
    if client is None or address not in (None, client._session.identity.get("address")):
        client = _default_client(address)
    return Future(key, client, client._session.want(key, origin))


async def value_of(future: Future, waiter: Waiter) -> Any:
    state = future._state
    while True:
        if state.status is IS_PENDING:
            await waiter.futures([future])
        outcome = state.outcome
        if state.status is IS_FINISHED and isinstance(outcome, bytes):
            return unpickle(future, pickle.loads, outcome)
        if isinstance(outcome, bytes):
            continue
        if outcome[0] in (FAILED, CANCELLED):
            raise raisable(_error(future, outcome))
        if outcome[0] != STORED:
            continue
        if file := await bulk.open_result(future.client._session, state, outcome[1], waiter):
            with file:
                return unpickle(future, read_blob, file)


async def exception_of(future: Future, waiter: Waiter) -> BaseException | None:
    while True:
        await waiter.futures([future])
        with LOCK:
            status, outcome = future._state.status, future._state.outcome
        if status is IS_CANCELLED:
            raise _error(future, outcome)
        if status is not IS_PENDING:
            return _error(future, outcome) if status is IS_ERROR else None


async def _traceback_of(future: Future, waiter: Waiter) -> TracebackType | None:
    error = await exception_of(future, waiter)
    return None if error is None else error.__traceback__


def _error(future: Future, outcome: Outcome) -> BaseException:
    assert not isinstance(outcome, bytes)
    if outcome[0] == CANCELLED:
        return FutureCancelledError(f"Task {future.key!r} was cancelled: {outcome[1]}.")
    return restore(outcome[1])


def _load_for(client: ClientInterface, load: Callable[[Any], Any], source: Any) -> Any:
    """Futures in the value become futures of this client."""
    _reading.client = client
    try:
        return load(source)
    finally:
        _reading.client = None


def unpickle(future: Future, load: Callable[[Any], Any], source: Any) -> Any:
    try:
        return _load_for(future.client, load, source)
    except (Exception, SystemExit) as error:
        problem = f"The result of {future.key!r} could not be unpickled in the client"
        failure = serialization_failure(problem, error)
    with LOCK:
        future._state.settle((FAILED, failure))
    raise restore(failure)
