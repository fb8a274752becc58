"""The part of a client that asks about workers and manages them."""

import concurrent.futures
import pickle
from collections.abc import Callable
from typing import Any

from tidemill.client.connection import Connection
from tidemill.client.nesting import futures_in
from tidemill.client.options import worker_names
from tidemill.client.waiting import Patience
from tidemill.model.arguments import whole_number
from tidemill.protocol.failures import restore, serialization_failure
from tidemill.protocol.pickling import dumps
from tidemill.runtime.loops import running_loop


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
            raise NotImplementedError("nanny=True is not supported: supervisors run no user code.")
        try:
            pickled = dumps((function, args, kwargs, wait))
        except Exception as error:
            raise restore(serialization_failure("The call could not be pickled", error)) from error
        answer = self._ask("run", pickled, worker_names(workers))
        return self._reply(answer, None, lambda reply: _run_results(on_error, *reply))

    def wait_for_workers(self, n_workers: int, timeout: Any = None) -> Any:
        count = whole_number(n_workers, "n_workers")

        def check(breakdown: str) -> None:
            if breakdown:
                raise RuntimeError(breakdown)

        answer = self._ask("wait_for_workers", count)
        return self._reply(answer, None, check, timeout, f"{count} workers")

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

    def _patience(self, asynchronous: bool | None, timeout: Any = None) -> Patience:
        return Patience(bool(asynchronous) or self.asynchronous, timeout)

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
        patience = self._patience(asynchronous, timeout)

        async def converted() -> Any:
            return convert(await patience.answer(answer, what))

        return patience.run(converted())


class _Info(dict[str, Any]):
    """A dict that may also be awaited."""

    def __await__(self) -> Any:
        yield from ()
        return self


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
            raise error
        if on_error == "return":
            values[address] = error
    return values
