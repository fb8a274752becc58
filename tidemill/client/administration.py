"""The part of a client that asks about workers and manages them."""

import concurrent.futures
import os
import pickle
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_128_digest

from tidemill.client.connection import Connection
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.futures.nesting import futures_in
from tidemill.client.plugins import check_plugin, note_upload, read_upload
from tidemill.client.provenance.provenance import sources
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.deadlines import Deadline
from tidemill.client.submission.options import worker_names
from tidemill.client.submission.packing import dumps_for_workers
from tidemill.model.arguments import whole_number
from tidemill.protocol.failures import raisable, restore, serialization_failure
from tidemill.runtime.loops import running_loop

_RESTART_TIMEOUTS = 4  # As with dask: this many times the timeout for connecting.
_NO_NANNY = "nanny=True is not supported: supervisors run no user code."


class Administration(Connection):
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
        pickled = _pickled_call(function, args, kwargs, wait)
        answer = self._ask("run", pickled, worker_names(workers))
        return self._reply(answer, None, lambda reply: _run_results(on_error, *reply))

    def deadline(self, when: Any) -> Deadline:
        """Run what is submitted in this ``with`` block as cheaply as this deadline allows.

        ``when`` is a duration such as ``"2h"``, or a ``datetime``. See docs/deadlines.md.
        """
        return Deadline(self, when)

    def restart(self, timeout: Any = None, wait_for_workers: bool = True) -> Any:
        """Cancel every future, and replace the workers' processes. Batch jobs are kept."""
        self._require_open()
        self._share_dask_settings()
        answer = self._ask("restart", bool(wait_for_workers))
        read_sources_again()
        seconds = _RESTART_TIMEOUTS * self._timeout if timeout is None else timeout
        return self._reply(answer, None, _raise_if, seconds, "the workers to come back")

    def register_plugin(
        self, plugin: Any, name: str | None = None, idempotent: bool | None = None
    ) -> Any:
        """Run ``plugin.setup(worker)`` in every worker, now and whenever one arrives."""
        from tidemill.worker.executor.setup.plugins import set_up

        check_plugin(plugin)
        name = name or getattr(plugin, "name", None)
        name = str(name or f"{type(plugin).__name__}-{os.urandom(8).hex()}")
        once = getattr(plugin, "idempotent", False) if idempotent is None else idempotent
        call = _pickled_call(set_up, (name, plugin))
        answer = self._ask("set_up", f"the plugin {name!r}", call, bool(once))
        return self._reply(answer, None, _statuses)

    def register_worker_plugin(
        self, plugin: Any, name: str | None = None, nanny: bool | None = None
    ) -> Any:
        """dask's older name for ``register_plugin``."""
        if nanny:
            raise NotImplementedError(_NO_NANNY)
        return self.register_plugin(plugin, name)

    def unregister_worker_plugin(self, name: str) -> Any:
        from tidemill.worker.executor.setup.plugins import tear_down

        def conclude(outcomes: dict[str, Any] | None) -> Any:
            if outcomes is None:
                raise ValueError(f"The worker plugin {name!r} does not exist.")
            return _statuses(outcomes)

        answer = self._ask("tear_down", f"the plugin {name!r}", _pickled_call(tear_down, (name,)))
        return self._reply(answer, None, conclude)

    def upload_file(self, filename: str | os.PathLike[str], load: bool = True) -> Any:
        """Copy a file into every worker's ``local_directory``, and import it if it is code."""
        from tidemill.worker.executor.setup.uploads import receive

        name, content = read_upload(filename, load)
        call = _pickled_call(receive, (name, content, load))
        answer = self._ask("set_up", f"the file {name!r}", call, False)
        sources.uploaded[name] = xxh3_128_digest(content)
        note_upload(self._session)
        read_sources_again()
        return self._reply(answer, None, lambda reply: _statuses(reply, nbytes=len(content)))

    def wait_for_workers(self, n_workers: int, timeout: Any = None) -> Any:
        count = whole_number(n_workers, "n_workers")

        answer = self._ask("wait_for_workers", count)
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
        return self._reply(self._ask("retire_workers", chosen, most))

    def scheduler_info(self, n_workers: int | None = None) -> Any:
        """The scheduler's address and all its workers."""
        scheduler = self._cluster._own_scheduler if self._cluster else None
        if scheduler is not None and self._session.is_open and self._aio is running_loop():
            return _Info(scheduler._info())  # As with dask, this form needs no ``await``.
        answer = self._ask("scheduler_info")
        return self._reply(answer, None, _Info)

    def nthreads(self, workers: Any = None) -> Any:
        return self._reply(self._ask("nthreads", worker_names(workers)))

    def who_has(self, futures: Any = None) -> Any:
        """For each key, the workers that have its value at hand."""
        keys = None if futures is None else [future.key for future in futures_in(futures)]
        return self._reply(self._ask("who_has", keys), None, lambda reply: _each(list, reply))

    def processing(self, workers: Any = None) -> Any:
        """For each worker, the keys that it is running or is about to."""
        answer = self._ask("processing", worker_names(workers))
        return self._reply(answer, None, lambda reply: _each(tuple, reply))

    def _waiter(self, asynchronous: bool | None, timeout: Any = None) -> Waiter:
        return Waiter(bool(asynchronous) or self.asynchronous, timeout)

    def _ask(self, question: str, *arguments: Any) -> concurrent.futures.Future[Any]:
        self._require_open()
        return self._session.ask(question, *arguments)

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


class _Info(dict[str, Any]):
    """A dict that may also be awaited."""

    def __await__(self) -> Any:
        yield from ()
        return self


def _pickled_call(function: Any, args: Any, kwargs: Any = None, wait: bool = True) -> bytes:
    try:
        return dumps_for_workers((function, args, kwargs or {}, wait))
    except Exception as error:
        raise restore(serialization_failure("The call could not be pickled", error)) from error


def _raise_if(breakdown: str) -> None:
    if breakdown:
        raise RuntimeError(breakdown)


def _statuses(outcomes: dict[str, Any], **details: Any) -> dict[str, Any]:
    return {address: {"status": "OK", **details} for address in _run_results("raise", (), outcomes)}


def _each(convert: Callable[[Any], Any], mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {key: convert(value) for key, value in mapping.items()}


def _run_results(on_error: str, unknown: Any, outcomes: dict[str, Any]) -> dict[str, Any]:
    if unknown:
        raise ValueError(f"No worker has the address, name or host {unknown[0]!r}.")
    values = {}
    for address, outcome in outcomes.items():
        if isinstance(outcome, bytes):
            values[address] = pickle.loads(outcome)
            continue
        error = restore(outcome[1]) if outcome else OSError(f"The worker {address} has gone.")
        if on_error == "raise":
            raise raisable(error)
        if on_error == "return":
            values[address] = error
    return values
