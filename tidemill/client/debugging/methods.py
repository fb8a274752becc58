"""The client's methods for debugging and profiling."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable
from typing import Any, Literal, cast

from tidemill.client.base import ClientBase
from tidemill.client.debugging import records, recreating
from tidemill.client.debugging.figure import Figure
from tidemill.client.future import Future
from tidemill.client.futures.nesting import futures_in
from tidemill.client.hints import Workers
from tidemill.client.interface import ClientInterface
from tidemill.client.session.states import IS_ERROR
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.options import worker_names
from tidemill.config.units import parse_duration
from tidemill.model.arguments import whole_number
from tidemill.model.keys import check_key
from tidemill.protocol.connections.debugging import (
    Profiled,
    ReadCallStacks,
    ReadProfile,
    ReadRuns,
    ReadWorkerLogs,
    Report,
)

logger = logging.getLogger("tidemill.client")

_NO_ERROR_HERE = (
    "The task failed on its worker, but not here. Look for what differs: its files, its memory, "
    "its environment, or the versions of its packages."
)


class DebuggingMethods(ClientBase):
    def recreate_error_locally(self, future: Any) -> Any:
        """Run the task that caused a failure in your own process, so that it raises here.

        A debugger then has all its variables: use ``%debug`` or ``pdb.post_mortem()``. If the task
        crashed its worker, it will crash your process too.

        Parameters
        ----------
        future
            A future, a task's key, a persisted dask collection, or a list of futures and such
            collections. If it failed because an input did, the task that failed first is run. This
            waits until one has failed.

        Returns
        -------
        object
            What the task returned, with a warning in the log, if it does not fail here.

        Raises
        ------
        ValueError
            If none has failed, or as for ``recreate_task_locally``.

        Examples
        --------
        >>> ratio = client.submit(divmod, 1, 0)
        >>> client.recreate_error_locally(client.submit(sum, ratio))
        Traceback (most recent call last):
        ZeroDivisionError: ...
        """
        futures, waiter = self._futures_named(future), self._waiter(None)

        async def rebuild() -> recreating.Call:
            for stop_on_error in (True, False):  # One that was cancelled ends the first wait too.
                await waiter.futures(futures, stop_on_error=stop_on_error)
                for each in futures:
                    if each._state.status is IS_ERROR:
                        return await recreating.rebuild(self, each, waiter, of_cause=True)
            if len(futures) == 1 and futures[0].cancelled():
                raise ValueError(f"Task {futures[0].key!r} was cancelled, or has been released.")
            raise ValueError("No errored futures passed. Use recreate_task_locally for any task.")

        return _call(waiter, rebuild(), _NO_ERROR_HERE)

    def recreate_task_locally(self, future: Any) -> Any:
        """Run a task in your own process, with its inputs from the cluster, and return its result.

        Use it to step through the task with ``pdb``, or to profile it. It waits for the task's
        inputs, but not for the task.

        Parameters
        ----------
        future
            The task's future, or its key.

        Raises
        ------
        ValueError
            If it is a command, an MPI task or scattered data. Or if it finished long ago, or has
            finished and a large input has been released since. See "Debugging" in the reference.

        Examples
        --------
        >>> future = client.submit(pow, client.submit(abs, -2), 10)
        >>> client.recreate_task_locally(future)
        1024
        """
        if len(futures := self._futures_named(future)) != 1:
            raise TypeError(f"recreate_task_locally takes one future or key, not {future!r}.")
        waiter = self._waiter(None)
        return _call(waiter, recreating.rebuild(self, futures[0], waiter, of_cause=False))

    def call_stack(self, futures: Any = None, keys: Iterable[Any] | None = None) -> Any:
        """Say where running tasks are in their code, even if they are stuck in compiled code.

        The processes that a task has started on its worker's machine are listed below its frames.

        Parameters
        ----------
        futures
            Futures or persisted dask collections. For a task that is waiting, you get the running
            tasks that it waits for. By default you get all running tasks.
        keys
            The keys of more tasks.

        Returns
        -------
        dict
            For each worker's address, a dict that has for each key a list of frames as text, the
            outermost first.

        Examples
        --------
        >>> for stacks in client.call_stack().values():
        ...     for key, frames in stacks.items():
        ...         print(key, *frames, sep="\\n")
        """
        chosen = [*map(check_key, [keys] if isinstance(keys, str) else keys or ())]
        chosen += [future.key for future in futures_in(futures)]
        answer = self._ask(ReadCallStacks(None if futures is None and not chosen else chosen))
        return self._reply(answer, None, records.call_stacks)

    def profile(
        self,
        key: Any = None,
        start: float | str | None = None,
        stop: float | str | None = None,
        workers: Workers | None = None,
        merge_workers: bool = True,
        plot: bool | Literal["save"] = False,
        filename: str | os.PathLike[str] | None = None,
        server: bool = False,
        scheduler: bool = False,
        *,
        sampling: bool = True,
    ) -> Any:
        """Say in which functions the tasks spend their time.

        Nothing is sampled until you ask, so call this once before the work and again after it. If
        tasks are running at the first call, it samples them for a second. From then on, workers
        look at each task every 10 ms, until this client closes. The dashboard and the report show
        the samples as a flame graph.

        Parameters
        ----------
        key
            A kind of task, which is usually its function's name. The default is all kinds.
        start, stop
            Only samples between these times: each is a value of ``time.time()``, or text such as
            ``"60s"`` for that long ago.
        workers
            The name, address or host of a worker, or a list of them. The default is all.
        merge_workers
            Pass False to get a profile for each worker, by its address.
        plot
            Pass True to get a pair: the profile, and a flame graph that a notebook shows.
        filename
            The same as ``plot=True``, and the flame graph is also saved in this HTML file.
        server, scheduler
            These must be False, since only tasks are sampled.
        sampling
            Pass False to end the sampling. The samples are kept.

        Returns
        -------
        dict
            A tree of calls. Each node has the ``"count"`` of its samples, its ``"children"``, and
            a ``"description"`` with its ``"name"``, ``"filename"``, ``"line_number"`` and
            ``"line"``.

        Examples
        --------
        >>> _ = client.profile()
        >>> def count(n):
        ...     return sum(i * i for i in range(n))
        >>> _ = client.gather(client.map(count, [2_000_000, 3_000_000]))
        >>> tree = client.profile("count", sampling=False)
        >>> max(tree["children"].values(), key=lambda node: node["count"])["description"]["name"]
        'count'
        """
        if server or scheduler:
            raise NotImplementedError("Only tasks are profiled. Attach py-spy to see the rest.")
        filename = filename or ("dask-profile.html" if plot == "save" else None)
        kind, period = None if key is None else check_key(key), (_moment(start), _moment(stop))
        has_figure, waiter = bool(plot or filename), self._waiter(None)
        answer = self._ask(ReadProfile(kind, worker_names(workers), period, sampling, has_figure))

        async def collect() -> Any:
            samples, live, boxes, is_late = Profiled(*await waiter.answer(answer, "the profile"))
            if is_late and not samples:
                logger.warning("Profiling has only now begun. Run the work, and then ask again.")
            tree = records.profile_tree(each[2:] for each in samples)
            if not merge_workers:
                tree = {
                    address: records.profile_tree(e[2:] for e in samples if e[0] == address)
                    for address in dict.fromkeys([*live, *(each[0] for each in samples)])
                }
            if not has_figure:
                return tree
            story = await waiter.answer(self._ask(Report()), "the report")
            return tree, Figure({**story, "flame_graph": boxes, "first_page": "profile"}, filename)

        return waiter.run(collect())

    def get_task_stream(
        self,
        start: float | str | None = None,
        stop: float | str | None = None,
        count: int | None = None,
        plot: bool | Literal["save"] = False,
        filename: str | os.PathLike[str] = "task-stream.html",
        bokeh_resources: Any = None,
    ) -> Any:
        """Return a record of each of the latest 100,000 runs, in the order in which they ended.

        They are always kept. For those of one block of code, use ``tidemill.get_task_stream``.

        Parameters
        ----------
        start, stop
            Only runs that ended between these times: each is a value of ``time.time()``, or text
            such as ``"60s"`` for that long ago.
        count
            The most records: the first ones if you give ``start``, and else the last ones. It has
            no effect if you give both times.
        plot
            Pass True to get a pair: the records, and the dashboard's Tasks page for a notebook to
            show. ``"save"`` also writes that page to ``filename``.
        filename
            The HTML file for ``plot="save"``.
        bokeh_resources
            Accepted for dask's sake. It has no effect.

        Returns
        -------
        list of dict
            Each has the ``"key"``, the ``"worker"``, the ``"thread"``, the result's ``"nbytes"``,
            and ``"startstops"`` with the times. Its ``"status"`` is ``"OK"``, ``"error"``,
            ``"lost"`` or ``"stopped"``, and unless it is the first, ``"cause"`` says more.

        Examples
        --------
        >>> client.submit(abs, -1, key="first").result()
        1
        >>> [(run["key"], run["status"]) for run in client.get_task_stream(count=1)]
        [('first', 'OK')]
        """
        is_limited = count is not None and None in (start, stop)
        most = whole_number(count, "count") if is_limited else None
        question = ReadRuns(0, _moment(start), _moment(stop), most)
        return self._task_stream(question, plot, filename, None)

    def get_worker_logs(
        self, n: int | None = None, workers: Workers | None = None, nanny: bool = False
    ) -> Any:
        """Return what each worker's tasks have lately printed, logged and raised, and its events.

        Parameters
        ----------
        n
            How many entries for each. By default you get all that are kept, about 64 kB.
        workers
            The name, address or host of a worker, or a list of them. The default is all, also
            the last 200 that have left.
        nanny
            Accepted for dask's sake. It has no effect.

        Returns
        -------
        dict
            For each worker's address, pairs of a level and a text, newest first.
        """
        most = None if n is None else whole_number(n, "n")
        answer = self._ask(ReadWorkerLogs(worker_names(workers), most))
        return self._reply(answer, None, lambda logs: {k: tuple(v) for k, v in logs.items()})

    def _futures_named(self, given: Any) -> list[Future]:
        if (futures := futures_in(given)) or not isinstance(given, str | tuple):
            return futures
        self._require_open()
        return [Future(given, cast(ClientInterface, self))]

    def _task_stream(
        self,
        question: ReadRuns,
        plot: bool | str,
        filename: str | os.PathLike[str],
        asynchronous: bool | None,
    ) -> Any:
        answer, waiter = self._ask(question), self._waiter(asynchronous)

        async def collect() -> Any:
            runs = list(map(records.task_record, await waiter.answer(answer, "the task stream")))
            if not plot:
                return runs
            story = await waiter.answer(self._ask(Report()), "the report")
            return runs, Figure(
                {**story, "first_page": "tasks"}, filename if plot == "save" else None
            )

        return waiter.run(collect())


def _call(waiter: Waiter, rebuilding: Any, if_it_returns: str = "") -> Any:
    """In the blocking form it is outside any coroutine, which would change a ``StopIteration``."""

    def returned(value: Any) -> Any:
        if if_it_returns:
            logger.warning("%s", if_it_returns)
        return value

    async def in_turn() -> Any:
        return returned(await recreating.call_and_await(await rebuilding))

    return returned(recreating.call_now(waiter.run(rebuilding))) if waiter.blocking else in_turn()


def _moment(given: float | str | None) -> float | None:
    if isinstance(given, str):
        return time.time() - parse_duration(given)
    return None if given is None else float(given)
