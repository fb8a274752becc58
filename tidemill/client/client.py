"""The client: submit work, and get results back."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tidemill.client import libraries
from tidemill.client.administration import Administration
from tidemill.client.future import Future
from tidemill.client.futures import results
from tidemill.client.futures.nesting import (
    futures_behind,
    futures_in,
    is_list_of_futures,
    replace_futures,
)
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission import commands
from tidemill.client.submission.options import named_options, task_options, worker_names
from tidemill.client.submission.submitter import Submitter
from tidemill.model.arguments import check_foreign_options
from tidemill.model.keys import Key
from tidemill.worker.executor.context import current

_HARMLESS = ("name", "heartbeat_interval", "direct_to_workers", "connection_limit", "extensions")
_UNSUPPORTED = ("serializers", "deserializers")

default_clients: list["Client"] = []  # The last that is still open is the default.


class Client(Administration):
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
        super().__init__(
            address, scheduler_file, options, asynchronous=asynchronous, loop=loop, timeout=timeout
        )
        self._submitter = Submitter(self, self._session)
        if (worker := current.worker) is not None:
            self._session.outbox.send(("in_worker", worker.address))
        self._launch()
        if set_as_default:
            default_clients.append(self)
        libraries.follow_default_client()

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
        return waiter.run(_gather(self, futures, errors == "skip", waiter))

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
        answer = self._session.ask("copies", keys)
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
        return self._deliver(self._ask("retry", keys), asynchronous)

    def get_executor(self, *, pure: bool = False, **options: Any) -> concurrent.futures.Executor:
        """A standard executor whose tasks all have these options of ``submit``."""
        from tidemill.client.executor import ClientExecutor

        self._require_open()
        return ClientExecutor(self, pure, named_options("get_executor", options))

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

    def _repr_html_(self) -> str:
        from tidemill.client.views import client_html

        return client_html(self)

    def __repr__(self) -> str:
        session = self._session
        if session.ended or not session.identity:
            return f"<Client: {'closed' if session.ended else 'not connected yet'}>"
        return f"<Client: {session.identity['address']!r}>"

    def _begin_close(self) -> concurrent.futures.Future[None]:
        if self in default_clients:
            default_clients.remove(self)
            libraries.follow_default_client()
        self._submitter.callees.clear()
        return super()._begin_close()

    def _folder_for_outputs(self, name: str) -> str:
        if self._session.spill is None:
            raise RuntimeError("Await the client before giving an output no destination.")
        return os.path.join(self._session.spill.folder, "_outputs", name)


async def _gather(client: Client, structure: Any, skip_errors: bool, waiter: Waiter) -> Any:
    if is_list_of_futures(structure):
        # Each further list of a million futures would lengthen the garbage collector's pauses.
        flat = structure if waiter.blocking else structure.copy()
        values = await results.values_of(flat, skip_errors, waiter)
        return [each for each in values if each is not results.SKIPPED] if skip_errors else values
    structure = replace_futures(  # Iterators become lists, and persisted collections futures.
        structure,
        lambda future: future,
        lambda collection: client.compute(collection) if futures_behind(collection) else collection,
    )
    futures = futures_in(structure)
    found = dict(zip(futures, await results.values_of(futures, skip_errors, waiter), strict=True))
    gathered = replace_futures(structure, found.__getitem__)
    return None if gathered is results.SKIPPED else gathered
