"""The client: submit work, and get results back."""

import asyncio
import concurrent.futures
import functools
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from xxhash import xxh3_128_digest

from tidemill.client import libraries
from tidemill.client.connection import Connection
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.future import Future
from tidemill.client.futures import gathering
from tidemill.client.futures.nesting import futures_in
from tidemill.client.plugins import check_plugin, note_upload, read_upload
from tidemill.client.provenance.provenance import sources
from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission import commands
from tidemill.client.submission.deadlines import Deadline
from tidemill.client.submission.options import named_options, task_options, worker_names
from tidemill.client.submission.submitter import Submitter
from tidemill.client.submission.worker_calls import pickled_call, run_results, statuses
from tidemill.cluster.base import Cluster
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.model.keys import Key
from tidemill.protocol.connections.client import InWorker
from tidemill.protocol.connections.questions import (
    AwaitCopies,
    CountThreads,
    Processing,
    Question,
    Restart,
    RetireWorkers,
    Retry,
    RunOnWorkers,
    SchedulerInfo,
    SetUp,
    TearDown,
    WaitForWorkers,
    WhoHas,
)
from tidemill.runtime.loops import running_loop
from tidemill.runtime.service import DoneDict, Service
from tidemill.worker.task.context import current

_HARMLESS = ("name", "heartbeat_interval", "direct_to_workers", "connection_limit", "extensions")
_UNSUPPORTED = ("serializers", "deserializers")
_RESTART_TIMEOUTS = 4  # As with dask: this many times the timeout for connecting.
_NO_NANNY = "nanny=True is not supported: supervisors run no user code."

default_clients: list["Client"] = []  # The last that is still open is the default.

T = TypeVar("T")


class Client(Service):
    """Connects to a cluster or an address; given neither, it starts a ``LocalCluster``."""

    def __init__(
        self,
        address: Any = None,
        loop: Any = None,
        timeout: Any = None,
        set_as_default: bool = True,
        scheduler_file: str | os.PathLike[str] | None = None,
        *,
        asynchronous: bool = False,
        **options: Any,
    ) -> None:
        if options.get("security") is True and (address or scheduler_file):
            del options["security"]  # The connection file says whether a cluster is encrypted.
        ours = {name: options.pop(name) for name in (*_HARMLESS, *_UNSUPPORTED) if name in options}
        check_foreign_options("Client", ours, _HARMLESS, _UNSUPPORTED)
        self._connection = Connection(address, scheduler_file, options, timeout)
        self._session = self._connection.session
        self._callbacks = Callbacks(self._spawn)
        if self._cluster is not None and self._cluster._aio is not None:
            asynchronous = asynchronous or self._cluster._aio is running_loop()
        super().__init__(asynchronous, loop)
        read_sources_again()
        self._connection.share_dask_settings()
        self._submitter = Submitter(self, self._session)
        if (worker := current.worker) is not None:
            self._session.outbox.send(InWorker(worker.address))
        self._launch()
        if set_as_default:
            default_clients.append(self)
        libraries.follow_default_client()

    @property
    def cluster(self) -> Cluster | None:
        """The cluster that this client was given or started; None if it was given an address."""
        if self._closing is None:
            self._ensure_started()
        return self._cluster

    @property
    def status(self) -> str:
        if self._closing is not None:
            return "closed" if self._closing.done() else "closing"
        if not self._session.ended:
            self._ensure_started()
        if self._session.ended:
            return "closed"
        return "running" if self._session.is_open else "connecting"

    @property
    def dashboard_link(self) -> str:
        self._ensure_started()
        return str(self._session.identity.get("dashboard_link", ""))

    def submit(
        self,
        func: Callable[..., Any],
        /,
        *args: Any,
        key: Key | None = None,
        workers: Any = None,
        resources: Any = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        **kwargs: Any,
    ) -> Future:
        """Run ``func(*args, **kwargs)`` on a worker. Futures in the arguments become values."""
        if not self._session.is_open:
            self._require_open()
        options: tuple[Any, ...] = ()
        if priority or retries or allow_other_workers or not (workers is resources is None):
            options = task_options(priority, retries, resources, workers, allow_other_workers)
        return self._submitter.submit(func, args, kwargs, key, pure, options)

    def map(
        self,
        func: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        key: str | Iterable[Key] | None = None,
        workers: Any = None,
        resources: Any = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        pure: bool = True,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[Future]:
        """Submit one call for each item. Batching is automatic, so ``batch_size`` has no effect."""
        self._require_open()
        if not iterables:
            raise TypeError("map needs at least one iterable of arguments.")
        options = task_options(priority, retries, resources, workers, allow_other_workers)
        return self._submitter.map(func, zip(*iterables, strict=False), kwargs, key, pure, options)

    def shell(
        self,
        command: str | Sequence[Any],
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | Sequence[str] | None = None,
        stdout: Any = None,
        stderr: Any = None,
        env: Mapping[str, Any] | None = None,
        cwd: Any = None,
        resources: Any = None,
        after: Any = None,
        retries: int | None = None,
        priority: float = 0,
    ) -> Future:
        """Run a string in bash, or a list as a program with no shell. See docs/programs.md."""
        from tidemill.worker.programs.programs import run_command

        if not self._session.is_open:
            self._require_open()
        options = task_options(priority, retries, resources, None, False, is_program=True)
        if inputs is outputs is stdout is stderr is env is cwd is None:
            fields: tuple[Any, ...] = (commands.check_line(command),)
        else:
            keep_in = functools.partial(self._folder_for_outputs, os.urandom(8).hex())
            fields = commands.build_command(
                command, inputs, outputs, stdout, stderr, env, cwd, keep_in
            )
        keywords = {} if after is None else {"after": commands.After(after)}
        name = commands.name_of_program(fields[0])
        return self._submitter.submit(
            run_command, tuple(fields), keywords, None, False, options, name
        )

    def gather(
        self,
        futures: Any,
        errors: str = "raise",
        direct: bool | None = None,
        asynchronous: bool | None = None,
    ) -> Any:
        """The results of a future, or of futures in nested collections, in the same shape."""
        if errors not in ("raise", "skip"):
            raise ValueError(f"errors must be 'raise' or 'skip', not {errors!r}.")
        waiter = self._waiter(asynchronous)
        return waiter.run(gathering.gather(futures, errors == "skip", waiter, self.compute))

    def scatter(
        self,
        data: Any,
        workers: Any = None,
        broadcast: bool = False,
        direct: bool | None = None,
        hash: bool = True,
        timeout: Any = None,
        asynchronous: bool | None = None,
    ) -> Any:
        """Put a value, or each item of a list, tuple, set or dict, into the cluster."""
        self._require_open()
        names = worker_names(workers) or (() if broadcast else None)

        def put(value: Any, name: Any = None) -> Future:
            return self._submitter.scatter(value, name, hash, names)

        if type(data) is dict:
            shaped: Any = {name: put(value, name) for name, value in data.items()}
        elif type(data) in (list, tuple, set, frozenset):
            shaped = type(data)(map(put, data))
        else:
            shaped = list(map(put, data)) if isinstance(data, (range, Iterator)) else put(data)
        keys = [future.key for future in futures_in(shaped)]
        answer = self._session.ask(AwaitCopies(keys))
        return self._reply(answer, asynchronous, lambda _: shaped, timeout)

    def cancel(
        self,
        futures: Any,
        asynchronous: bool | None = None,
        force: bool = False,
        reason: str | None = None,
        msg: str | None = None,
    ) -> Any:
        """Cancel futures and what depends on them; with ``force``, for other clients too."""
        why = ", ".join(str(text) for text in (reason, msg) if text) or "cancel() was called"
        states = [future._state for future in futures_in(futures)]
        if self._session.ended:  # Whatever was pending has been cancelled.
            answer: concurrent.futures.Future[Any] = concurrent.futures.Future()
            answer.set_result(None)
        else:
            answer = self._session.cancel(states, bool(force), why)
        return self._deliver(answer, asynchronous)

    def retry(self, futures: Any, asynchronous: bool | None = None) -> Any:
        """Run failed futures again, together with the failed tasks that they depend on."""
        keys = [future.key for future in futures_in(futures)]
        return self._deliver(self._ask(Retry(keys)), asynchronous)

    def get_executor(self, *, pure: bool = False, **options: Any) -> concurrent.futures.Executor:
        """A standard executor whose tasks all have these options of ``submit``."""
        from tidemill.client.executor import ClientExecutor

        self._require_open()
        return ClientExecutor(self._submitter, pure, named_options("get_executor", options))

    def get(
        self,
        dsk: Any,
        keys: Any,
        *,
        sync: bool = True,
        asynchronous: bool | None = None,
        **options: Any,
    ) -> Any:
        """The values of keys in a dask graph, in the same nested lists; or else their futures."""
        self._require_open()
        waiter = self._waiter(asynchronous) if sync else None
        return libraries.dask_adapter().get(self, dsk, keys, waiter, options)

    def compute(
        self,
        collections: Any,
        sync: bool = False,
        optimize_graph: bool = True,
        *,
        traverse: bool = True,
        **options: Any,
    ) -> Any:
        """A future for a dask collection, or for each of a list; with ``sync``, their values."""
        self._require_open()
        adapter, waiter = libraries.dask_adapter(), self._waiter(None) if sync else None
        return adapter.compute(self, collections, optimize_graph, traverse, waiter, options)

    def persist(self, collections: Any, optimize_graph: bool = True, **options: Any) -> Any:
        """Start on a dask collection, or a list of them, and return it backed by futures."""
        self._require_open()
        return libraries.dask_adapter().persist(self, collections, optimize_graph, options)

    def run(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        workers: Any = None,
        wait: bool = True,
        nanny: bool = False,
        on_error: str = "raise",
        **kwargs: Any,
    ) -> Any:
        """Call a function once in each worker, beside its tasks. Returns results by address."""
        if on_error not in ("raise", "return", "ignore"):
            raise ValueError(f"on_error must be 'raise', 'return' or 'ignore', not {on_error!r}.")
        if nanny:
            raise NotImplementedError(_NO_NANNY)
        pickled = pickled_call(function, args, kwargs, wait)
        answer = self._ask(RunOnWorkers(pickled, worker_names(workers)))
        return self._reply(answer, None, lambda reply: run_results(on_error, *reply))

    def deadline(self, when: Any) -> Deadline:
        """Run what is submitted in this ``with`` block as cheaply as this deadline allows.

        ``when`` is a duration such as ``"2h"``, or a ``datetime``. See docs/deadlines.md.
        """
        return Deadline(self, when)

    def restart(self, timeout: Any = None, wait_for_workers: bool = True) -> Any:
        """Cancel every future, and replace the workers' processes. Batch jobs are kept."""
        self._require_open()
        self._connection.share_dask_settings()
        answer = self._ask(Restart(bool(wait_for_workers)))
        read_sources_again()
        seconds = _RESTART_TIMEOUTS * self._connection.timeout if timeout is None else timeout
        return self._reply(answer, None, _raise_if, seconds, "the workers to come back")

    def register_plugin(
        self, plugin: Any, name: str | None = None, idempotent: bool | None = None
    ) -> Any:
        """Run ``plugin.setup(worker)`` in every worker, now and whenever one arrives."""
        from tidemill.worker.task.setup.plugins import set_up

        check_plugin(plugin)
        name = name or getattr(plugin, "name", None)
        name = str(name or f"{type(plugin).__name__}-{os.urandom(8).hex()}")
        once = getattr(plugin, "idempotent", False) if idempotent is None else idempotent
        call = pickled_call(set_up, (name, plugin))
        answer = self._ask(SetUp(f"the plugin {name!r}", call, bool(once)))
        return self._reply(answer, None, statuses)

    def register_worker_plugin(
        self, plugin: Any, name: str | None = None, nanny: bool | None = None
    ) -> Any:
        """dask's older name for ``register_plugin``."""
        if nanny:
            raise NotImplementedError(_NO_NANNY)
        return self.register_plugin(plugin, name)

    def unregister_worker_plugin(self, name: str) -> Any:
        from tidemill.worker.task.setup.plugins import tear_down

        def conclude(outcomes: dict[str, Any] | None) -> Any:
            if outcomes is None:
                raise ValueError(f"The worker plugin {name!r} does not exist.")
            return statuses(outcomes)

        answer = self._ask(TearDown(f"the plugin {name!r}", pickled_call(tear_down, (name,))))
        return self._reply(answer, None, conclude)

    def upload_file(self, filename: str | os.PathLike[str], load: bool = True) -> Any:
        """Copy a file into every worker's ``local_directory``, and import it if it is code."""
        from tidemill.worker.task.setup.uploads import receive

        name, content = read_upload(filename, load)
        call = pickled_call(receive, (name, content, load))
        answer = self._ask(SetUp(f"the file {name!r}", call, False))
        sources.uploaded[name] = xxh3_128_digest(content)
        note_upload(self._session)
        read_sources_again()
        return self._reply(answer, None, lambda reply: statuses(reply, nbytes=len(content)))

    def wait_for_workers(self, n_workers: int, timeout: Any = None) -> Any:
        count = whole_number(n_workers, "n_workers")

        answer = self._ask(WaitForWorkers(count))
        return self._reply(answer, None, _raise_if, timeout, f"{count} workers")

    def retire_workers(
        self,
        workers: Any = None,
        close_workers: bool = True,
        *,
        names: Any = None,
        n: int | None = None,
    ) -> Any:
        """Let workers finish, hand over their results and leave. By default, the idle ones."""
        chosen = worker_names(names if workers is None else workers)
        most = None if n is None else whole_number(n, "n")
        return self._reply(self._ask(RetireWorkers(chosen, most)))

    def scheduler_info(self, n_workers: int | None = None) -> Any:
        """The scheduler's address and all its workers."""
        scheduler = self._cluster._own_scheduler if self._cluster else None
        if scheduler is not None and self._session.is_open and self._aio is running_loop():
            return DoneDict(scheduler._info())  # As with dask, this form needs no ``await``.
        answer = self._ask(SchedulerInfo())
        return self._reply(answer, None, DoneDict)

    def nthreads(self, workers: Any = None) -> Any:
        return self._reply(self._ask(CountThreads(worker_names(workers))))

    def who_has(self, futures: Any = None) -> Any:
        """For each key, the workers that have its value at hand."""
        keys = None if futures is None else [future.key for future in futures_in(futures)]
        return self._reply(self._ask(WhoHas(keys)), None, lambda reply: _each(list, reply))

    def processing(self, workers: Any = None) -> Any:
        """For each worker, the keys that it is running or is about to."""
        answer = self._ask(Processing(worker_names(workers)))
        return self._reply(answer, None, lambda reply: _each(tuple, reply))

    def shutdown(self) -> Any:
        """Close this client if it is still open, and then the scheduler and all its workers."""
        self._check_not_inherited()
        scheduler = self._connection.scheduler_service(self.asynchronous)
        services: list[Service] = [self] if scheduler is None else [self, scheduler]
        if self.asynchronous:
            return asyncio.ensure_future(_close_in_turn(services))
        for service in services:
            service.close()
        return None

    def _repr_html_(self) -> str:
        from tidemill.client.views import client_html

        return client_html(self, self.status, self._cluster)

    def __repr__(self) -> str:
        session = self._session
        if session.ended or not session.identity:
            return f"<Client: {'closed' if session.ended else 'not connected yet'}>"
        return f"<Client: {session.identity['address']!r}>"

    @property
    def _cluster(self) -> Cluster | None:
        return self._connection.cluster

    def _require_open(self) -> None:
        self._session.check_not_ended()
        self._ensure_started()

    def _waiter(self, asynchronous: bool | None, timeout: Any = None) -> Waiter:
        return Waiter(bool(asynchronous) or self.asynchronous, timeout)

    def _ask(self, question: Question[T]) -> concurrent.futures.Future[T]:
        self._require_open()
        return self._session.ask(question)

    def _reply(
        self,
        answer: concurrent.futures.Future[Any],
        asynchronous: bool | None = None,
        convert: Callable[[Any], Any] = lambda reply: reply,
        timeout: Any = None,
        what: str = "the scheduler",
    ) -> Any:
        waiter = self._waiter(asynchronous, timeout)

        async def converted() -> Any:
            return convert(await waiter.answer(answer, what))

        return waiter.run(converted())

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        if self._aio is not None:
            self._aio.call_soon_threadsafe(self._session.background.spawn, coroutine)

    def _folder_for_outputs(self, name: str) -> str:
        if self._session.spill is None:
            raise RuntimeError("Await the client before giving an output no destination.")
        return os.path.join(self._session.spill.folder, "_outputs", name)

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
        await self._connection.close_session()
        await self._callbacks.close()
        await self._connection.close_own_cluster()

    def _mark_closed(self) -> None:
        super()._mark_closed()
        self._session.end("the client was closed")
        self._callbacks.stop()


async def _close_in_turn(services: list[Service]) -> None:
    for service in services:
        service._asynchronous = True
        await service.close()


def _raise_if(breakdown: str) -> None:
    if breakdown:
        raise RuntimeError(breakdown)


def _each(convert: Callable[[Any], Any], mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {key: convert(value) for key, value in mapping.items()}
