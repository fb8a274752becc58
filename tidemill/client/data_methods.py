"""The client's methods for asking where results are, and for moving them."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Iterable
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.future import Future, value_of
from tidemill.client.futures.nesting import futures_in
from tidemill.client.hints import Workers
from tidemill.client.session.waiting import Signal, Waiter
from tidemill.client.submission.options import worker_names
from tidemill.model.arguments import whole_number
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.questions import (
    CountBytes,
    CountThreads,
    HasWhat,
    Question,
    Rebalance,
    Replicate,
    WhoHas,
)

_LOOK_SECONDS = 0.1


class DataMethods(ClientBase):
    def futures_of(self, futures: Any) -> list[Future]:
        """Do what ``futures_of`` does, and raise ``CancelledError`` if one was cancelled.

        Parameters
        ----------
        futures
            A persisted dask collection, or any collection of those and of futures.
        """
        from tidemill.client.futures.completion import futures_of

        return futures_of(futures, self)

    def who_has(self, futures: Any = None, asynchronous: bool | None = None) -> Any:
        """Say which workers have each result at hand.

        The scheduler keeps small results itself. For those, this names the worker that
        computed them.

        Parameters
        ----------
        futures
            A future or any collection of futures. The default is every result in the cluster.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Returns
        -------
        dict
            A list of workers' addresses for each key.
        """
        keys = None if futures is None else [future.key for future in futures_in(futures)]
        return self._reply(self._ask(WhoHas(keys)), asynchronous, each_as(list))

    def has_what(self, workers: Workers | None = None, asynchronous: bool | None = None) -> Any:
        """Say which results each worker has at hand. This is ``who_has`` the other way round.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them. The default is all.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Returns
        -------
        dict
            A tuple of keys for each worker, by its address.
        """
        return self._reply(self._ask(HasWhat(worker_names(workers))), asynchronous, each_as(tuple))

    def nbytes(
        self,
        keys: Iterable[Key] | None = None,
        summary: bool = True,
        asynchronous: bool | None = None,
    ) -> Any:
        """Say how large results are, by the size of their pickles.

        Parameters
        ----------
        keys
            Their keys. The default is every result in the cluster.
        summary
            By default they are added up by the name of their function. Pass False for each key.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Examples
        --------
        >>> zeros = client.submit(bytes, 1_000_000)
        >>> _ = wait(zeros)
        >>> round(client.nbytes()["bytes"] / 1e6)
        1
        """
        chosen = None if keys is None else list(map(check_key, keys))
        return self._reply(self._ask(CountBytes(chosen, bool(summary))), asynchronous)

    def replicate(
        self,
        futures: Any,
        n: int | None = None,
        workers: Workers | None = None,
        branching_factor: int = 2,
        asynchronous: bool | None = None,
    ) -> Any:
        """Wait for results, and then have a given number of workers hold each.

        The workers of a node share one copy. Workers that arrive later get none.

        Parameters
        ----------
        futures
            A future, any collection of futures, or a persisted dask collection.
        n
            How many workers are to hold each. Copies beyond that are deleted. The default is all.
        workers
            The names, addresses or hosts of the workers to choose among. The default is all.
        branching_factor
            Accepted for dask's sake. It has no effect.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        found, copies = futures_in(futures), None if n is None else whole_number(n, "n", 1)
        question = Replicate([future.key for future in found], worker_names(workers), copies)
        return self._ask_when_done(found, question, asynchronous)

    def rebalance(
        self, futures: Any = None, workers: Workers | None = None, asynchronous: bool | None = None
    ) -> Any:
        """Move results from the workers that hold the most bytes to those that hold the fewest.

        Parameters
        ----------
        futures
            The results to move, which are waited for. The default is all that exist.
        workers
            The names, addresses or hosts of the workers to even out. The default is all.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        found = futures_in(futures)
        keys = None if futures is None else [future.key for future in found]
        return self._ask_when_done(found, Rebalance(keys, worker_names(workers)), asynchronous)

    async def _once_a_worker_is_there(
        self,
        names: tuple[Any, ...] | None,
        copies: concurrent.futures.Future[None],
        scattered: Any,
        waiter: Waiter,
    ) -> Any:
        """dask's ``scatter`` needs one, and its ``timeout`` is for that."""
        while not await self._waiter(not waiter.blocking).answer(
            self._ask(CountThreads(names)), "the scheduler"
        ):
            try:
                await waiter.signal(Signal(waiter.blocking), "a worker", at_most=_LOOK_SECONDS)
            except TimeoutError:
                raise TimeoutError("No valid workers found to scatter to.") from None
        await self._waiter(not waiter.blocking).answer(copies, "the copies")
        return scattered

    def _ask_when_done(
        self, futures: list[Future], question: Question[None], asynchronous: bool | None
    ) -> Any:
        waiter = self._waiter(asynchronous)

        async def ask() -> None:
            await waiter.futures(futures, stop_on_error=True)
            for future in futures:
                if future._state.has_no_value and isinstance(question, Rebalance):
                    raise KeyError(f"Could not rebalance keys: {future.key!r} has no result.")
                if future._state.has_no_value:
                    await value_of(future, waiter)
            await waiter.answer(self._ask(question), "the copies")

        return waiter.run(ask())


def each_as(kind: Callable[[Any], Any]) -> Callable[[dict[Any, Any]], dict[Any, Any]]:
    return lambda mapping: {key: kind(value) for key, value in mapping.items()}
