"""A handle on a result that is, or will be, in the cluster."""

from __future__ import annotations

import contextlib
import importlib
import pickle
import threading
from collections.abc import Callable, Container, Coroutine, Generator, Sequence
from types import GenericAlias, TracebackType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, overload

from tidemill.client.hints import Async, Blocking, Form, T, T_co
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
from tidemill.config.units import Duration
from tidemill.model import absent
from tidemill.model.commands import Output
from tidemill.model.errors import FutureCancelledError
from tidemill.model.files import check_name
from tidemill.model.keys import Key
from tidemill.model.wording import Explanation
from tidemill.protocol.connections.questions import CarryInResult, ExplainTask
from tidemill.protocol.exceptions import add_note
from tidemill.protocol.failures import raisable, restore, serialization_failure
from tidemill.protocol.messages import CANCELLED, FAILED, HELD, STORED, Failure, Outcome
from tidemill.protocol.pickling import carried, input_value
from tidemill.protocol.storage.blobs import read_blob
from tidemill.runtime import stand_in
from tidemill.worker.task.context import get_worker

if TYPE_CHECKING:
    from tidemill import Client


class _Pickling(threading.local):
    # While a task's arguments are pickled: the futures found so far, each with its index, and the
    # parts of it that are read unless that is the whole.
    found: dict[Key, tuple[int, Future, list[int] | None]] | None = None
    intact: Container[Future] = ()  # Those that stay futures even so.


class _Reading(threading.local):
    client: ClientInterface | None = None


pickling = _Pickling()
_reading = _Reading()


class Future(Generic[T_co, Form]):
    """A result that is in the cluster, or will be.

    ``submit``, ``map``, ``shell`` and ``scatter`` return futures. Get the value with
    ``future.result()`` or ``await future``, or pass the future to another task, which gets the
    value without it passing through your program.

    The cluster keeps a result until the last future of its key is dropped or released.

    Parameters
    ----------
    key
        The key of a task that the cluster already has. You seldom need to build a future.
    client
        The client that is to hold it. The default is what ``get_client()`` returns.

    Attributes
    ----------
    key
        The task's name: a string, unless you chose another kind of key.
    client
        The client that this future belongs to.

    Notes
    -----
    In annotations, ``Future[int]`` is a future of an integer, from a client of either form, and
    ``await future`` gives ``int``. A type checker takes its ``result()`` for a blocking call.
    To await ``result()`` on an annotated future, write ``Future[int, Literal["async"]]``.

    Examples
    --------
    >>> future = client.submit(pow, 2, 10)
    >>> future.result()
    1024
    >>> future
    <Future: finished, type: int, key: pow-...>
    """

    # Libraries set attributes of their own on futures.
    __slots__ = ("__dict__", "__weakref__", "_held", "_state", "client", "key")

    def __init__(
        self, key: Key, client: ClientInterface | None = None, _state: FutureState | None = None
    ) -> None:
        self._held = False
        if _state is None or client is None:
            client = client or _default_client()
            _state = client._session.want(key)
        self.key: Any = _state.key  # Typed as a Key, the usual string would need a check.
        self.client: Client[Form] = client  # type: ignore[assignment]
        self._state = _state
        self._held = True

    @property
    def status(self) -> str:
        """One of ``"pending"``, ``"finished"``, ``"error"`` and ``"cancelled"``.

        A task is pending both while it waits and while it runs. ``explain()`` says which.
        """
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
                return type(load_for(self.client, pickle.loads, outcome))
            return pickle.loads(outcome[3])
        except Exception:
            return None

    @property
    def executor(self) -> Client[Form]:
        """dask's other name for ``client``."""
        return self.client

    @property
    def outputs(self) -> _Outputs:
        """The files that a command writes, by name, for use in other tasks.

        ``future.outputs[name]`` can be an input of another command, or an argument of a
        function, which gets it as a ``File``. It does not wait for the command. To learn where
        the files were published, use ``future.result().outputs``.
        """
        return _Outputs(self)

    def done(self) -> bool:
        """Return whether the task has finished, failed or been cancelled. This does not wait."""
        return self.status is not IS_PENDING

    def cancelled(self) -> bool:
        """Return whether the future has been cancelled."""
        return self._state.status is IS_CANCELLED

    @overload
    def result(self: Future[T, Blocking], timeout: Duration | None = None) -> T: ...
    @overload
    def result(
        self: Future[T, Async], timeout: Duration | None = None
    ) -> Coroutine[Any, Any, T]: ...
    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the task, and return its result.

        With an asynchronous client, await this call, or just the future.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"5 minutes"``. By default there is
            no limit. The task goes on after a timeout.

        Returns
        -------
        object
            A copy of what the task returned.

        Raises
        ------
        Exception
            Whatever the task, or a task that it depends on, raised. It has the worker's
            traceback.
        TimeoutError
            If the timeout passes first, or the task ran out of its ``walltime``.
        CancelledError
            If the task or one of its inputs was cancelled, or the client or cluster closed.
        KilledWorker
            If the task kept crashing its workers.
        Unschedulable
            If no worker of the cluster can ever meet the task's ``resources``.
        TypeError
            If the function, an argument or the result cannot be pickled or unpickled. Other tasks
            can still use a result that cannot be pickled, on the worker that made it.

        Examples
        --------
        >>> client.submit(divmod, 7, 2).result(timeout="1 minute")
        (3, 1)
        >>> client.submit(int, "seven").result()
        Traceback (most recent call last):
        ValueError: invalid literal for int() with base 10: 'seven'
        """
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(value_of(self, waiter))

    @overload
    def exception(
        self: Future[Any, Blocking], timeout: Duration | None = None
    ) -> BaseException | None: ...
    @overload
    def exception(
        self: Future[Any, Async], timeout: Duration | None = None
    ) -> Coroutine[Any, Any, BaseException | None]: ...
    def exception(self, timeout: Duration | None = None) -> Any:
        """Wait for the task, and return its exception, or None if it succeeded.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"5 minutes"``. By default there is
            no limit. The task goes on after a timeout.

        Raises
        ------
        TimeoutError
            If the timeout passes first.
        CancelledError
            If the future was cancelled.

        Examples
        --------
        >>> client.submit(divmod, 1, 0).exception()
        ZeroDivisionError(...)
        """
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(exception_of(self, waiter))

    @overload
    def traceback(
        self: Future[Any, Blocking], timeout: Duration | None = None
    ) -> TracebackType | None: ...
    @overload
    def traceback(
        self: Future[Any, Async], timeout: Duration | None = None
    ) -> Coroutine[Any, Any, TracebackType | None]: ...
    def traceback(self, timeout: Duration | None = None) -> Any:
        """Wait for the task, and return its exception's traceback, or None if it succeeded.

        The traceback shows the frames on the worker. Print it with ``traceback.print_tb``.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"5 minutes"``. By default there is
            no limit. The task goes on after a timeout.

        Raises
        ------
        TimeoutError
            If the timeout passes first.
        CancelledError
            If the future was cancelled.
        """
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(_traceback_of(self, waiter))

    def cancel(self, reason: str | None = None, msg: str | None = None, **options: Any) -> Any:
        """Cancel this future, and the tasks that depend on it.

        If the task is running it is stopped, unless another client still wants its result.

        Parameters
        ----------
        reason
            Words to put in the message of the ``CancelledError``.
        msg
            More words for that message, which follow ``reason``.
        **options
            ``force`` and ``asynchronous``, as for ``Client.cancel``.
        """
        return self.client.cancel([self], reason=reason, msg=msg, **options)

    def retry(self, **options: Any) -> Any:
        """Run the task again if it failed, together with the failed tasks that it depends on.

        Parameters
        ----------
        **options
            ``asynchronous``, as for ``Client.retry``.
        """
        return self.client.retry([self], **options)

    @overload
    def explain(self: Future[Any, Blocking]) -> str: ...
    @overload
    def explain(self: Future[Any, Async]) -> Coroutine[Any, Any, str]: ...
    def explain(self) -> Any:
        """Say in plain sentences where the task is, and if it is not running, why not.

        Returns
        -------
        str
            The explanation. With an asynchronous client, await it.
        """

        def explanation(of_scheduler: str) -> Explanation:
            was_cancelled = f"The future of task {self.key!r} was cancelled."
            return Explanation(was_cancelled if self.cancelled() else of_scheduler)

        return self.client._reply(self.client._ask(ExplainTask(self.key)), None, explanation)

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """Have ``fn(future)`` called once the task has finished, failed or been cancelled.

        The callbacks of a client run one after another in a thread of their own, so a slow one
        holds up the others. An exception in a callback is logged.

        Parameters
        ----------
        fn
            A function that takes this future. An ``async def`` function runs on the client's
            event loop.

        Examples
        --------
        >>> import queue
        >>> finished = queue.Queue()
        >>> client.submit(abs, -1).add_done_callback(finished.put)
        >>> finished.get().result()
        1
        """
        self.client._callbacks.add(self._state, fn, self)

    def release(self) -> None:
        """Give up this future's claim on the result, as dropping the future would.

        Once no other future or task needs the result, it is freed. A task that has not started
        then never runs, but a running one goes on to its end. ``cancel`` stops it.
        """
        if self._held:
            self._held = False
            session = self.client._session
            if not session.ended:
                session.dropped.append(self._state)
                session.outbox.wake()

    __del__ = release

    if not TYPE_CHECKING:  # Before Python 3.13, Generic would refuse ``Future[int]``.
        __class_getitem__ = classmethod(GenericAlias)

    def __await__(self) -> Generator[Any, None, T_co]:
        return value_of(self, Waiter(asynchronous=True)).__await__()

    def __reduce__(self) -> tuple[Any, ...]:
        found = pickling.found
        if found is not None and self not in pickling.intact:
            index, first, parts = found.setdefault(self.key, (len(found), self, None))
            if parts is not None:
                found[self.key] = (index, first, None)
            return input_value, (index,)
        return self._reduce_intact()

    def _reduce_intact(self) -> tuple[Any, ...]:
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
        kind = self.type
        name = kind and f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
        return f"<Future: {self._state.status}, {f'type: {name}, ' * bool(kind)}key: {self.key!s}>"


absent.lacks(Future, absent.OF_FUTURE)


class Part(NamedTuple):
    """In a task's arguments: one of the several outputs of another task."""

    future: Future
    number: int

    def __reduce__(self) -> tuple[Any, ...]:
        return input_value, (depend_on(self.future, self.number), self.number)


def depend_on(future: Future, *parts: int) -> int:
    """Make it an input of the task that is being pickled, without reading it all. Its index."""
    found = pickling.found
    assert found is not None
    index, _, read = found.setdefault(future.key, (len(found), future, []))
    if read is not None:
        read += parts
    return index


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


rebind = _rebind  # Stored pickles have the other name.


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
            _fail_if_held(state)
            continue
        if file := await bulk.open_result(future.client._session, state, outcome[1], waiter):
            with file:
                return unpickle(future, read_blob, file)


async def exception_of(future: Future, waiter: Waiter) -> BaseException | None:
    while True:
        await waiter.futures([future])
        with LOCK:
            _fail_if_held(future._state)
            status, outcome = future._state.status, future._state.outcome
        if status is IS_CANCELLED and not stand_in.is_installed:
            raise _error(future, outcome)
        if status is not IS_PENDING:
            return _error(future, outcome) if status is IS_ERROR else None


def _fail_if_held(state: FutureState) -> None:
    """A result that cannot be pickled is an error here, though other tasks can still use it."""
    with LOCK:
        if isinstance(outcome := state.outcome, tuple) and outcome[:1] == (HELD,):
            state.settle((FAILED, outcome[2]))


async def _traceback_of(future: Future, waiter: Waiter) -> TracebackType | None:
    error = await exception_of(future, waiter)
    return None if error is None else error.__traceback__


def _error(future: Future, outcome: Outcome) -> BaseException:
    assert not isinstance(outcome, bytes)
    if outcome[0] == CANCELLED:
        return cancellation_of(future)
    error, origin = restore(outcome[1]), Failure(*outcome[1]).origin
    if origin not in (None, future.key):
        add_note(error, f"Task {future.key!r} did not run: it depends on {origin!r}, which failed.")
    return error


def cancellation_of(
    future: Future, kind: type[FutureCancelledError] = FutureCancelledError
) -> FutureCancelledError:
    reason, _, msg = str(future._state.outcome[1]).partition("\n")
    text = f"Task {future.key!r} was cancelled: {', '.join(filter(None, (reason, msg)))}."
    if stand_in.is_installed:
        reason = stand_in.dasks_reason(reason)
        text = f"{future.key!s} cancelled for reason: {reason}.\n{msg or text}"
    error = kind(text)
    error.key, error.reason, error.msg = future.key, reason, msg or None
    return error


def load_for(client: ClientInterface, load: Callable[[Any], Any], source: Any) -> Any:
    """Futures in the value become futures of this client."""
    _reading.client = client
    try:
        return load(source)
    finally:
        _reading.client = None


def unpickle(future: Future, load: Callable[[Any], Any], source: Any) -> Any:
    try:
        return load_for(future.client, load, source)
    except (Exception, SystemExit) as error:
        problem = f"The result of {future.key!r} could not be unpickled in the client"
        failure = serialization_failure(problem, error)
    with LOCK:
        future._state.settle((FAILED, failure))
    raise restore(failure)
