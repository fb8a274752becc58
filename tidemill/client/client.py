"""The client: submit work, and get results back."""

# A list to scatter is also "any value", but the overload for lists comes first.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import importlib
import os
from collections.abc import (
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar, Unpack, overload

from tidemill.client import libraries
from tidemill.client.campaign_methods import CampaignMethods
from tidemill.client.connection import Connection
from tidemill.client.dask_methods import DaskMethods
from tidemill.client.data_methods import DataMethods
from tidemill.client.debugging.methods import DebuggingMethods
from tidemill.client.deposits import new_token
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.future import Future
from tidemill.client.futures import gathering
from tidemill.client.futures.nesting import futures_in
from tidemill.client.hints import Async, Blocking, Form, ScatterOptions, T, TaskOptions, Workers
from tidemill.client.plugin_methods import PluginMethods
from tidemill.client.program_methods import ProgramMethods
from tidemill.client.scheduler_methods import SchedulerMethods
from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.states import LOCK
from tidemill.client.sharing_methods import SharingMethods
from tidemill.client.submission.deadlines import Deadline
from tidemill.client.submission.keywords import LATER_KEYWORDS, take_later_keywords, take_pool
from tidemill.client.submission.options import (
    annotated_options,
    named_options,
    task_options,
    worker_names,
)
from tidemill.client.submission.submitter import Submitter
from tidemill.client.worker_methods import WorkerMethods
from tidemill.cluster.options.keywords import UNSET
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.views import in_binary_units
from tidemill.config.units import Duration
from tidemill.model import absent
from tidemill.model.arguments import check_foreign_options
from tidemill.model.keys import Key, name_of
from tidemill.model.resources import in_pool
from tidemill.protocol.connections.client import InWorker
from tidemill.protocol.connections.questions import (
    AwaitCopies,
    Retry,
)
from tidemill.runtime import stand_in
from tidemill.runtime.loops import running_loop
from tidemill.runtime.service import Service
from tidemill.scheduler.reporting.reports import totals
from tidemill.worker.task.context import current

if TYPE_CHECKING:
    from tidemill.client.executor import ClientExecutor

_HARMLESS = ("name", "heartbeat_interval", "direct_to_workers", "connection_limit", "extensions")
_UNSUPPORTED = ("serializers", "deserializers")

default_clients: list[Client] = []  # The last that is still open is the default.
chosen_client = ContextVar["Client | None"]("client", default=None)  # By ``as_current``.
chosen_clients: list[Client] = []  # In any thread or coroutine.
_entered_ids = ContextVar[tuple[str, ...]]("entered", default=())  # By ``with``.

K = TypeVar("K")
_Several: TypeAlias = list[Future[T]] | Iterator[Future[T]] | ValuesView[Future[T]]


class Client(
    WorkerMethods,
    PluginMethods,
    SchedulerMethods,
    DataMethods,
    DebuggingMethods,
    SharingMethods,
    DaskMethods,
    CampaignMethods,
    ProgramMethods[Form],
    Generic[Form],
):
    """Submits work to a cluster, and brings back the results.

    Given no cluster and no address, a client starts a ``LocalCluster`` and closes it when it
    closes itself. Any thread may use a client.

    A client has one of two forms. Normally its calls block until they have an answer. After
    ``await Client(...)`` or ``async with Client(...)`` it is asynchronous, and you await
    whatever would have blocked. ``submit``, ``map`` and ``shell`` return at once in both.

    Parameters
    ----------
    address
        A cluster, a ``Scheduler``, the address of a running scheduler, or a campaign's folder.
    loop
        The event loop to run on. By default a blocking client uses a background thread, and an
        asynchronous one the loop that is running.
    timeout
        How long to keep trying to connect, in seconds or as text such as ``"2 minutes"``. The
        default is the setting ``comm.timeouts.connect`` (30 s).
    set_as_default
        Whether ``get_client()``, locks and dask's collections use this client while it is open.
        They do by default.
    scheduler_file
        The file that ``tidemill scheduler --scheduler-file`` wrote, in place of an address.
    asynchronous
        Choose the asynchronous form without awaiting the client first. It is off by default.
    keep
        A campaign keeps what ``submit``, ``map``, ``shell`` and ``scatter`` are given, so that it
        goes on without this client. Pass False to have it keep only what ``fire_and_forget`` names.
    **options
        The options of ``LocalCluster``, such as ``n_workers`` or ``run_directory``, if the
        client is to start one. ``name`` becomes part of ``id``. dask's ``heartbeat_interval``,
        ``direct_to_workers``, ``connection_limit`` and ``extensions`` have no effect.

    Attributes
    ----------
    id
        What tells this client from any other.

    Raises
    ------
    OSError
        If the scheduler cannot be reached in time, or does not know this cluster's secret. Or if a
        campaign is not running, or is another user's.
    ValueError
        If options for a ``LocalCluster`` are given together with a cluster or an address.
    NotImplementedError
        If ``serializers`` or ``deserializers`` are given.

    Notes
    -----
    A type checker takes a client for a blocking one, unless it came from ``await``,
    ``async with`` or ``asynchronous=True``. So if a function of yours awaits ``gather``,
    ``scatter`` or ``future.result()``, annotate its client as ``Client[Literal["async"]]``.
    Methods that return a value in one form and an awaitable in the other are typed as ``Any``,
    apart from those three and a future's ``exception`` and ``traceback``.

    Examples
    --------
    >>> with Client(n_workers=2) as client:
    ...     squares = client.map(lambda x: x * x, range(10))
    ...     client.submit(sum, squares).result()
    285

    The same in the asynchronous form:

    >>> import asyncio
    >>> async def main():
    ...     async with Client(n_workers=2) as client:
    ...         squares = client.map(lambda x: x * x, range(10))
    ...         return await client.submit(sum, squares)
    >>> asyncio.run(main())
    285
    """

    @overload
    def __init__(
        self: Client[Async],
        address: Any = None,
        loop: Any = None,
        timeout: Duration | None = None,
        set_as_default: bool = True,
        scheduler_file: str | os.PathLike[str] | None = None,
        *,
        asynchronous: Literal[True],
        keep: bool | None = None,
        **options: Any,
    ) -> None: ...
    @overload
    def __init__(
        self,
        address: Any = None,
        loop: Any = None,
        timeout: Duration | None = None,
        set_as_default: bool = True,
        scheduler_file: str | os.PathLike[str] | None = None,
        *,
        asynchronous: bool = False,
        keep: bool | None = None,
        **options: Any,
    ) -> None: ...
    def __init__(
        self,
        address: Any = None,
        loop: Any = None,
        timeout: Duration | None = None,
        set_as_default: bool = True,
        scheduler_file: str | os.PathLike[str] | None = None,
        *,
        asynchronous: bool = False,
        keep: bool | None = None,
        **options: Any,
    ) -> None:
        ours = {name: options.pop(name) for name in (*_HARMLESS, *_UNSUPPORTED) if name in options}
        check_foreign_options("Client", ours, _HARMLESS, _UNSUPPORTED)
        self.id = "-".join(map(str, filter(None, ("Client", ours.get("name"), new_token()))))
        self._connection = Connection(address, scheduler_file, options, timeout, keep)
        self._session = self._connection.session
        if self._connection.attached is not None:  # Or what it has submitted last would be lost.
            self._seconds_to_close_at_exit = None
        self._callbacks = Callbacks(self._spawn)
        if self._cluster is not None and self._cluster._aio is not None:
            asynchronous = asynchronous or self._cluster._aio is running_loop()
        super().__init__(asynchronous, loop)
        read_sources_again()
        self._connection.share_dask_settings()
        self._connection.share_stand_in()
        self._connection.share_paths()
        self._submitter = Submitter(self, self._session)
        if (worker := current.worker) is not None:
            self._session.outbox.send(InWorker(worker.address))
        self._launch()
        if set_as_default:
            default_clients.append(self)
        libraries.follow_default_client()

    @property
    def cluster(self) -> SpecCluster | Any:  # With None in the type, every use would need a check.
        """The cluster that this client was given or started, or its ``Campaign``. Else None."""
        if self._closing is None:
            self._ensure_started()
        if attached := self._connection.attached:
            from tidemill.campaign.handle import Campaign

            return Campaign(attached.folder.path)
        return self._cluster

    @property
    def status(self) -> str:
        """One of ``"connecting"``, ``"running"``, ``"closing"`` and ``"closed"``."""
        if self._closing is not None:
            return "closed" if self._closing.done() else "closing"
        if not self._session.ended:
            self._ensure_started()
        if self._session.ended:
            return "closed"
        return "running" if self._session.is_open else "connecting"

    @property
    def dashboard_link(self) -> str:
        """The dashboard's URL, with the token that opens it. It is empty if there is none."""
        self._ensure_started()
        return str(self._session.identity.get("dashboard_link", ""))

    @property
    def futures(self) -> Mapping[Key, Any]:
        """The keys that this client holds futures of, each with an object that has a ``status``."""
        with LOCK:
            self._session.release_dropped()
            return dict(self._session.states)

    @classmethod
    def current(cls, allow_global: bool = True) -> Client:
        """Return the client of the ``as_current`` or ``with`` block, or else ``default_client()``.

        Parameters
        ----------
        allow_global
            Pass False to get a ``ValueError`` outside such a block.
        """
        for client in filter(None, (chosen_client.get(), *_entered_clients())):
            return client
        if not allow_global:
            raise ValueError("Not running inside the `as_current` context manager of any client.")
        return default_client()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        """Inside a ``with`` block, make this the client that is used where none is named.

        That covers ``get_client()``, ``Client.current()``, locks, futures that are unpickled, and
        dask's collections. It holds only for the thread or coroutine that entered the block.
        """
        outer = chosen_client.get()
        chosen_client.set(self)
        chosen_clients.append(self)
        libraries.follow_default_client()
        try:
            yield
        finally:
            chosen_client.set(outer)
            chosen_clients.remove(self)
            libraries.follow_default_client()

    def start(self) -> None:
        """Connect now, if it has not. A client does so by itself when it is first used."""
        self._require_open()

    @overload
    def submit(
        self, func: Callable[..., Any], /, *args: Any, actor: Literal[True], **kwargs: Any
    ) -> Future[Any, Form]: ...
    @overload
    def submit(
        self,
        func: Callable[..., Coroutine[Any, Any, T]],
        /,
        *args: Any,
        key: Key | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        **kwargs: Any,
    ) -> Future[T, Form]: ...
    @overload
    def submit(
        self,
        func: Callable[..., T],
        /,
        *args: Any,
        key: Key | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        **kwargs: Any,
    ) -> Future[T, Form]: ...
    def submit(
        self,
        func: Callable[..., Any] = UNSET,
        /,
        *args: Any,
        key: Key | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        **kwargs: Any,
    ) -> Future:
        """Run ``func(*args, **kwargs)`` on a worker, and return its future at once.

        A future anywhere in the arguments is replaced by its result, so the task starts only
        when that exists. Keep the returned future for as long as you need it: once it is
        dropped, the result is freed, and a task that has not started never runs.

        Parameters
        ----------
        func
            The function to call. It may be a lambda, a closure or an ``async def`` function.
        *args
            Its positional arguments. The task gets copies of them.
        key
            A name for the task: a string, or a tuple of strings and numbers. By default it is
            the function's name followed by a hash of the call. While a future of a key is
            alive, submitting under that key gives you the same task, whatever the call.
        workers
            The name, address or host of the worker that must run the task, or a list of them.
            By default any worker may.
        resources
            What the task needs, such as ``{"cores": 4, "memory": "8GB"}``. The other built-in
            names are ``gpus``, ``disk``, ``walltime`` and, for MPI, ``ranks``. Any other name
            is one that workers declare. By default a task takes one thread of a worker.
            See "Resources" in the reference.
        retries
            How many more times to run the task if it raises. The default is none.
        priority
            Among tasks that are ready, those with a higher number start first. The default is 0.
        allow_other_workers
            Treat ``workers`` as a preference rather than a rule. It is off by default.
        pure
            By default, equal calls share one task and one result. Pass False if the function
            draws random numbers, reads something that changes or has an effect, so that every
            call runs.
        **kwargs
            Every other keyword goes to ``func``. If ``func`` needs one of the names above, bind
            it with ``functools.partial``. Two more are options, unless ``func`` names them as
            parameters: ``actor=True`` makes the result an ``Actor``, and dask's ``fifo_timeout``
            has no effect. ``pool="name"`` names the pool that must run the task. If ``func`` could
            take that keyword it gets it, so then write ``resources={"pool": "name"}``.

        Returns
        -------
        Future
            The task's future. Whatever goes wrong with the task is raised when you ask it for
            the result, even an argument that cannot be pickled.

        Raises
        ------
        TypeError, ValueError
            If ``func`` is not callable, or an option is not valid.
        RuntimeError
            If the client is closed.

        Notes
        -----
        A type checker infers the future's type from what ``func`` returns. It cannot check the
        arguments, because futures may stand in for values. Nor can it know that a function with
        ``ranks`` gives a list, with one result for each rank.

        Examples
        --------
        >>> def add(x, y):
        ...     return x + y
        >>> three = client.submit(add, 1, 2)
        >>> seven = client.submit(add, three, y=4)
        >>> seven.result()
        7

        Equal calls are one task, unless you say that they are not pure:

        >>> client.submit(add, 1, 2).key == three.key
        True
        >>> client.submit(add, 1, 2, pure=False).key == three.key
        False
        """
        if not self._session.is_open:
            self._require_open()
        options: tuple[Any, ...] = ()
        if kwargs and "pool" in kwargs:
            called = kwargs.get("func") if func is UNSET else func
            resources = in_pool(resources, take_pool(called, kwargs))
        if annotations := libraries.annotations():
            given = (priority, retries, resources, workers, allow_other_workers)
            options = annotated_options(annotations, name_of(func) if key is None else key, *given)
        elif priority or retries or allow_other_workers or not (workers is resources is None):
            options = task_options(priority, retries, resources, workers, allow_other_workers)
        if kwargs or func is UNSET:
            func = kwargs.pop("func", None) if func is UNSET else func
            if not LATER_KEYWORDS.isdisjoint(kwargs) and take_later_keywords(
                func, len(args), kwargs
            ):
                return self._submit_actor(func, args, kwargs, key, options)
        return self._submitter.submit(
            func, args, kwargs, key, pure, options, "", self._session.keeps
        )

    @overload
    def map(
        self,
        func: Callable[..., Coroutine[Any, Any, T]],
        /,
        *iterables: Iterable[Any],
        key: str | Iterable[Key] | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[Future[T, Form]]: ...
    @overload
    def map(
        self,
        func: Callable[..., T],
        /,
        *iterables: Iterable[Any],
        key: str | Iterable[Key] | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[Future[T, Form]]: ...
    def map(
        self,
        func: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        key: str | Iterable[Key] | None = None,
        workers: Workers | None = None,
        resources: Mapping[str, Any] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[Future]:
        """Submit one call of ``func`` for each item, and return their futures at once.

        This is like the built-in ``map``, and faster than calling ``submit`` in a loop.

        Parameters
        ----------
        func
            The function to call. It may be a lambda, a closure or an ``async def`` function.
        *iterables
            One for each positional argument of ``func``. They are read at once, up to the end of
            the shortest. Futures among the items are replaced by their results.
        key
            A prefix for the tasks' keys, or a list with a key for each task. The default prefix
            is the function's name.
        workers
            The name, address or host of the worker that must run the tasks, or a list of them.
            By default any worker may.
        resources
            What each task needs, such as ``{"cores": 4, "memory": "8GB"}``, as for ``submit``.
        retries
            How many more times to run a task if it raises. The default is none.
        priority
            Among tasks that are ready, those with a higher number start first. The default is 0.
        allow_other_workers
            Treat ``workers`` as a preference rather than a rule. It is off by default.
        pure
            By default, equal calls share one task and one result. Pass False if the function
            draws random numbers, reads something that changes or has an effect, so that every
            call runs.
        batch_size
            Accepted for dask's sake. It has no effect, because batching is automatic.
        **kwargs
            Every other keyword goes to each call of ``func``, but see ``submit`` for ``actor``
            and ``pool``.

        Returns
        -------
        list of Future
            The futures, in the order of the items.

        Raises
        ------
        TypeError, ValueError
            If there is no iterable, an option is not valid, or there are not as many keys as calls.
        RuntimeError
            If the client is closed.

        Examples
        --------
        >>> futures = client.map(pow, [2, 3, 4], [2, 2, 2])
        >>> client.gather(futures)
        [4, 9, 16]
        >>> client.gather(client.map(round, [1.26, 3.14], ndigits=1))
        [1.3, 3.1]
        """
        self._require_open()
        if not iterables:
            raise TypeError("map needs at least one iterable of arguments.")
        if "pool" in kwargs:
            resources = in_pool(resources, take_pool(func, kwargs))
        given = (priority, retries, resources, workers, allow_other_workers)
        options = annotated_options(libraries.annotations(), name_of(func), *given)
        calls = zip(*iterables, strict=False)
        if LATER_KEYWORDS.isdisjoint(kwargs) or not take_later_keywords(
            func, len(iterables), kwargs
        ):
            return self._submitter.map(func, calls, kwargs, key, pure, options)
        if key is None or isinstance(key, str):
            named = [(args, key and f"{key}-{new_token()}") for args in calls]
        else:
            named = list(zip(calls, key, strict=True))  # type: ignore[arg-type]
        return [self._submit_actor(func, args, kwargs, each, options) for args, each in named]

    @overload
    def gather(self: Client[Blocking], futures: Future[T]) -> T: ...
    @overload
    def gather(self: Client[Async], futures: Future[T]) -> Coroutine[Any, Any, T]: ...
    @overload
    def gather(self: Client[Blocking], futures: _Several[T], errors: str = "raise") -> list[T]: ...
    @overload
    def gather(
        self: Client[Async], futures: _Several[T], errors: str = "raise"
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def gather(
        self: Client[Blocking], futures: dict[K, Future[T]], errors: str = "raise"
    ) -> dict[K, T]: ...
    @overload
    def gather(
        self: Client[Async], futures: dict[K, Future[T]], errors: str = "raise"
    ) -> Coroutine[Any, Any, dict[K, T]]: ...
    @overload
    def gather(
        self,
        futures: Any,
        errors: str = "raise",
        direct: bool | None = None,
        asynchronous: bool | None = None,
    ) -> Any: ...
    def gather(
        self,
        futures: Any,
        errors: str = "raise",
        direct: bool | None = None,
        asynchronous: bool | None = None,
    ) -> Any:
        """Wait for futures, and return their results in the same shape.

        Parameters
        ----------
        futures
            A future, or lists, tuples, sets and dicts of futures, nested to any depth. An
            iterator gives a list, and a persisted dask collection its whole value. Anything else
            is returned as it is.
        errors
            With ``"raise"``, the default, the first failure is raised as soon as it is known.
            With ``"skip"``, futures that failed or were cancelled are left out.
        direct
            Accepted for dask's sake. It has no effect.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Returns
        -------
        object
            The results. A type checker knows their type for one future, and for a flat list,
            iterator or dict of futures. For other shapes it sees ``Any``.

        Raises
        ------
        Exception
            Whatever a task raised, or ``CancelledError`` if one was cancelled.

        Examples
        --------
        >>> a, b = client.map(abs, [-1, -2])
        >>> client.gather([a, b])
        [1, 2]
        >>> client.gather({"first": a, "both": (a, b)})
        {'first': 1, 'both': (1, 2)}
        >>> client.gather([a, client.submit(divmod, 1, 0)], errors="skip")
        [1]
        """
        if errors not in ("raise", "skip"):
            raise ValueError(f"errors must be 'raise' or 'skip', not {errors!r}.")
        if stand_in.is_installed and isinstance(futures, Iterator):
            return (self.gather(each, errors) for each in futures)
        waiter = self._waiter(asynchronous)
        return waiter.run(gathering.gather(futures, errors == "skip", waiter, self.compute))

    @overload
    def scatter(
        self: Client[Blocking], data: list[T] | Iterator[T], **options: Unpack[ScatterOptions]
    ) -> list[Future[T]]: ...
    @overload
    def scatter(
        self: Client[Async], data: list[T] | Iterator[T], **options: Unpack[ScatterOptions]
    ) -> Coroutine[Any, Any, list[Future[T, Async]]]: ...
    @overload
    def scatter(
        self: Client[Blocking], data: dict[K, T], **options: Unpack[ScatterOptions]
    ) -> dict[K, Future[T]]: ...
    @overload
    def scatter(
        self: Client[Async], data: dict[K, T], **options: Unpack[ScatterOptions]
    ) -> Coroutine[Any, Any, dict[K, Future[T, Async]]]: ...
    @overload
    def scatter(
        self,
        data: tuple[Any, ...] | set[Any] | frozenset[Any] | range,
        **options: Unpack[ScatterOptions],
    ) -> Any: ...
    @overload
    def scatter(
        self: Client[Blocking], data: T, **options: Unpack[ScatterOptions]
    ) -> Future[T]: ...
    @overload
    def scatter(
        self: Client[Async], data: T, **options: Unpack[ScatterOptions]
    ) -> Coroutine[Any, Any, Future[T, Async]]: ...
    @overload
    def scatter(
        self,
        data: Any,
        workers: Workers | None = None,
        broadcast: bool = False,
        direct: bool | None = None,
        hash: bool = True,
        timeout: Duration | None = None,
        asynchronous: bool | None = None,
        *,
        shared: bool = False,
    ) -> Any: ...
    def scatter(
        self,
        data: Any,
        workers: Workers | None = None,
        broadcast: bool = False,
        direct: bool | None = None,
        hash: bool = True,
        timeout: Duration | None = None,
        asynchronous: bool | None = None,
        *,
        shared: bool = False,
    ) -> Any:
        """Put data into the cluster once, and get futures that many tasks can take as arguments.

        This works even while the cluster has no workers. Unlike a task's result, scattered data
        cannot be computed again if it is lost.

        Parameters
        ----------
        data
            The value. A list, tuple, set, dict, range or iterator is sent item by item, so to
            send a list whole, write ``[future] = client.scatter([items])``.
        workers
            The name, address or host of a worker that should get a copy now, or a list of them.
            By default a worker gets the data when a task needs it.
        broadcast
            Copy the data to every worker now. It is off by default.
        direct
            Accepted for dask's sake. It has no effect.
        hash
            By default equal values get the same key, and are sent once. Pass False to save the
            time that hashing a large value takes.
        timeout
            How long to wait for the copies, in seconds or as text such as ``"2 minutes"``. By
            default there is no limit.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        shared
            Have each worker unpickle the value once, and give that one object to all its tasks,
            which must then not change it. By default each task gets a copy of its own.

        Returns
        -------
        Future, or a collection of futures
            They have the shape of ``data``, except that a range or an iterator gives a list. A
            dict's keys become the futures' keys, with a suffix if one is already in use.

        Raises
        ------
        TypeError
            If a value cannot be pickled.
        TimeoutError
            If the copies are not made in time.

        Examples
        --------
        >>> text = client.scatter("the quick brown fox")
        >>> client.gather([client.submit(str.count, text, letter) for letter in "ox"])
        [2, 1]
        >>> client.gather(client.scatter([1, 2, 3]))
        [1, 2, 3]
        """
        self._require_open()
        names = worker_names(workers) or (() if broadcast else None)

        def put(value: Any, name: Any = None) -> Future:
            return self._submitter.scatter(value, name, hash, names, bool(shared))

        if type(data) is dict:
            shaped: Any = {name: put(value, name) for name, value in data.items()}
        elif type(data) in (list, tuple, set, frozenset):
            shaped = type(data)(map(put, data))
        elif stand_in.is_installed and isinstance(data, tuple) and hasattr(data, "_make"):
            shaped = data._make(map(put, data))
        else:
            shaped = list(map(put, data)) if isinstance(data, (range, Iterator)) else put(data)
        keys = [future.key for future in futures_in(shaped)]
        answer = self._session.ask(AwaitCopies(keys))
        if stand_in.is_installed and timeout is not None:
            waiter = self._waiter(asynchronous, timeout)
            return waiter.run(self._once_a_worker_is_there(names or None, answer, shaped, waiter))
        return self._reply(answer, asynchronous, lambda _: shaped, timeout)

    def cancel(
        self,
        futures: Any,
        asynchronous: bool | None = None,
        force: bool = False,
        reason: str | None = None,
        msg: str | None = None,
    ) -> Any:
        """Cancel futures, and the tasks that depend on them.

        A task that is running is stopped, unless another client still wants its result. From
        then on, asking a cancelled future for its result raises ``CancelledError``.

        Parameters
        ----------
        futures
            A future, any collection of futures, or a persisted dask collection.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        force
            Cancel the tasks for other clients too. It is off by default.
        reason
            Words to put in the message of the ``CancelledError``.
        msg
            More words for that message, which follow ``reason``.

        Examples
        --------
        >>> import time
        >>> future = client.submit(time.sleep, 3600)
        >>> client.cancel(future)
        >>> future.status
        'cancelled'
        """
        why = "\n".join(str(text) for text in (reason, msg) if text) or "cancel() was called"
        states = [future._state for future in futures_in(futures)]
        if self._session.ended:  # Whatever was pending has been cancelled.
            answer: concurrent.futures.Future[Any] = concurrent.futures.Future()
            answer.set_result(None)
        else:
            answer = self._session.cancel(states, bool(force), why)
        return self._deliver(answer, asynchronous)

    def retry(self, futures: Any, asynchronous: bool | None = None) -> Any:
        """Run failed futures again, together with the failed tasks that they depend on.

        Use this once you have fixed the cause, such as a missing file. To have a task run again
        by itself, give ``retries`` to ``submit``.

        Parameters
        ----------
        futures
            A future, any collection of futures, or a persisted dask collection.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Examples
        --------
        >>> from pathlib import Path
        >>> path = Path("late.txt").absolute()
        >>> future = client.submit(path.read_text)
        >>> future.exception()
        FileNotFoundError(2, 'No such file or directory')
        >>> _ = path.write_text("here")
        >>> client.retry(future)
        >>> future.result()
        'here'
        """
        keys = [future.key for future in futures_in(futures)]
        return self._deliver(self._ask(Retry(keys)), asynchronous)

    def get_executor(self, *, pure: bool = False, **options: Unpack[TaskOptions]) -> ClientExecutor:
        """Return a ``concurrent.futures.Executor`` that runs its calls on this client's cluster.

        Parameters
        ----------
        pure
            Pass True to let equal calls share one task. By default every call runs, as it does
            in any other executor, except under ``tidemill.compat``.
        **options
            Any of ``resources``, ``retries``, ``priority``, ``workers`` and
            ``allow_other_workers``, as for ``submit``. They apply to all the executor's tasks.

        Returns
        -------
        ClientExecutor
            The executor. Shutting it down leaves the client open.

        Raises
        ------
        TypeError
            If any other option is given.

        Examples
        --------
        >>> with client.get_executor(retries=1) as executor:
        ...     list(executor.map(abs, [-1, -2]))
        [1, 2]
        """
        from tidemill.client.executor import ClientExecutor

        self._require_open()
        return ClientExecutor(self._submitter, pure, named_options("get_executor", options))

    def deadline(self, when: Duration | datetime) -> Deadline:
        """Give a deadline to the tasks that are submitted in a ``with`` block.

        They then run on the cheapest pools, and in the cheapest hours, that still meet it. If
        it cannot be met, you get a warning and they run as fast as they can. Leaving the block
        does not wait for them. See "Deadlines and prices" in the reference.

        Parameters
        ----------
        when
            A duration from now, in seconds or as text such as ``"2h"``, or a ``datetime``.

        Returns
        -------
        Deadline
            A context manager, whose ``explain()`` gives the plan and the bill so far.

        Raises
        ------
        ValueError
            If ``when`` is not a duration or a time, or is more than a year away.

        Examples
        --------
        >>> with client.deadline("10 minutes") as deadline:
        ...     futures = client.map(abs, [-1, -2])
        >>> client.gather(futures)
        [1, 2]
        >>> "deadline" in deadline.explain()
        True
        """
        return Deadline(self, when)

    def shutdown(self) -> Any:
        """Close this client, and then the scheduler and all its workers.

        ``close`` leaves a cluster running unless the client started it. This ends it in any
        case, for every client that is connected to it.
        """
        self._check_not_inherited()
        scheduler = self._connection.scheduler_service(self.asynchronous)
        services: list[Service] = [self] if scheduler is None else [self, scheduler]
        if self.asynchronous:
            return asyncio.ensure_future(_close_in_turn(services))
        for service in services:
            service.close()
        return None

    def __enter__(self) -> Self:
        self._note_entry()
        return super().__enter__()

    async def __aenter__(self) -> Client[Async]:  # type: ignore[override]
        self._note_entry()
        return await self

    def _note_entry(self) -> None:
        _entered_ids.set((self.id, *(each.id for each in _entered_clients())))

    if TYPE_CHECKING:  # Awaiting a client gives it the asynchronous form.

        def __await__(self) -> Generator[Any, None, Client[Async]]: ...  # type: ignore[override]

    def _repr_html_(self) -> str:
        from tidemill.client.views import client_html

        return client_html(self, self.status, self._cluster)

    def __repr__(self) -> str:
        session = self._session
        name = "Client" if type(self).__name__.startswith("_") else type(self).__name__
        if session.ended or not session.identity:
            return f"<{name}: No scheduler connected>"
        own = self._cluster and self._cluster._own_scheduler
        now = totals(own._state) if own else session.identity  # Else as it was last told.
        return (
            f"<{name}: {session.identity['address']!r} processes={now['n_workers']} "
            f"threads={now['total_threads']}, memory={in_binary_units(now['total_memory'])}>"
        )

    def _submit_actor(self, *call: Any) -> Future:
        from tidemill.client.actors import submit_actor

        return submit_actor(self._submitter, *call)

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        if self._aio is not None:
            self._aio.call_soon_threadsafe(self._session.background.spawn, coroutine)

    def _bind(self, loop: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
        """Live on the cluster's loop, where a channel needs no socket."""
        cluster = self._cluster
        if self._aio is None and cluster is not None and self._given_loop is None:
            if cluster._closing is not None:
                raise RuntimeError(f"{cluster!r} is closed. Start a new cluster.")
            cluster._asynchronous |= self._asynchronous and cluster._aio is None
            loop = cluster._bind(cluster._given_loop or loop)
        return super()._bind(loop)

    async def _start(self) -> None:
        await self._connection.open(self._asynchronous)

    def _begin_close(self) -> concurrent.futures.Future[None]:
        if self in default_clients:
            default_clients.remove(self)
            libraries.follow_default_client()
        self._submitter.callees.clear()
        return super()._begin_close()

    async def _close(self) -> None:
        try:
            await self._connection.close_session()
        finally:
            await self._callbacks.close()
        await self._connection.close_own_cluster()

    def _mark_closed(self) -> None:
        super()._mark_closed()
        self._session.end("the client was closed")
        self._callbacks.stop()


absent.lacks(Client, absent.OF_CLIENT)


def default_client(c: Client | None = None) -> Client:
    """Return the default client, as ``get_client()`` does.

    Parameters
    ----------
    c
        If a client is given, that is returned.

    Raises
    ------
    ValueError
        If there is none.
    """
    if c is not None:
        return c
    if current.worker is not None:
        return default_client(importlib.import_module("tidemill").get_client())
    for client in candidates_for_default():
        return client
    raise ValueError("No clients found. Start one first, as with client = Client().")


def candidates_for_default() -> list[Client]:
    """The open ones, the best first. To dask, a ``with`` block's goes before any newer one."""
    entered = _entered_clients() if stand_in.is_installed else ()
    clients = (chosen_client.get(), *entered, *reversed(default_clients))
    return [each for each in clients if each is not None and not each._session.ended]


def _entered_clients() -> list[Client]:
    """Innermost first. Leaving a block closes its client, which then is no default any more."""
    return [each for name in _entered_ids.get() for each in default_clients if each.id == name]


async def _close_in_turn(services: list[Service]) -> None:
    for service in services:
        service._asynchronous = True
        await service.close()
