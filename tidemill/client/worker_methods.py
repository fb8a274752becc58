"""The client's methods for replacing and asking about workers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.data_methods import each_as
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.hints import Workers
from tidemill.client.submission.options import worker_names
from tidemill.client.submission.worker_calls import pickled_call, run_results
from tidemill.cluster.base import workers_to_await
from tidemill.cluster.options.keywords import UNSET
from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds, whole_number
from tidemill.model.errors import WorkerStartTimeoutError
from tidemill.protocol.connections.questions import (
    CountThreads,
    Processing,
    Restart,
    RestartWorkers,
    RetireWorkers,
    RunOnWorkers,
    SchedulerInfo,
    WaitForWorkers,
)
from tidemill.runtime import stand_in
from tidemill.runtime.loops import running_loop
from tidemill.runtime.service import DoneDict

_RESTART_TIMEOUTS = 4  # As with dask: this many times the timeout for connecting.


class _LastKnown(dict[str, Any]):
    """dask's asynchronous client answers at once. Awaiting this gives the present state."""

    def __init__(self, known: dict[str, Any], refresh: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(known)
        self._refresh = refresh

    def __await__(self) -> Generator[Any, None, Any]:
        return self._refresh().__await__()


class WorkerMethods(ClientBase):
    def run(
        self,
        function: Callable[..., Any] = UNSET,
        /,
        *args: Any,
        workers: Workers | None = None,
        wait: bool = True,
        nanny: bool = False,
        on_error: str = "raise",
        **kwargs: Any,
    ) -> Any:
        """Call a function once in each worker, without waiting for its tasks to finish.

        Use this to look at workers or to change something in them. Workers that arrive later
        do not get the call; to reach those too, use ``register_plugin``.

        Parameters
        ----------
        function
            The function to call, which may be ``async def``. If it has a parameter named
            ``dask_worker``, that gets what ``get_worker()`` returns.
        *args
            Its positional arguments.
        workers
            The name, address or host of a worker, or a list of them. The default is all.
        wait
            Pass False to leave an ``async def`` function running, and get None as its result.
            A plain function is always waited for.
        nanny
            Must be False, since only workers run your code.
        on_error
            What to do if the call fails in a worker: ``"raise"`` the exception, which is the
            default, ``"return"`` it as that worker's result, or ``"ignore"`` that worker.
        **kwargs
            Every other keyword goes to ``function``.

        Returns
        -------
        dict
            The result from each worker, by its address.

        Raises
        ------
        ValueError
            If ``workers`` names one that does not exist. The function then runs nowhere.

        Examples
        --------
        >>> import os
        >>> process_ids = client.run(os.getpid)
        >>> len(set(process_ids.values()))
        2
        """
        if on_error not in ("raise", "return", "ignore"):
            raise ValueError(f"on_error must be 'raise', 'return' or 'ignore', not {on_error!r}.")
        if nanny:
            raise NotImplementedError("nanny=True is not supported: supervisors run no user code.")
        function = kwargs.pop("function", None) if function is UNSET else function
        if not callable(function):
            raise TypeError(f"run needs a function to call, not {function!r}.")
        pickled = pickled_call(function, args, kwargs, wait)
        answer = self._ask(RunOnWorkers(pickled, worker_names(workers)))
        return self._reply(answer, None, lambda reply: run_results(on_error, *reply))

    def restart(self, timeout: Duration | None = None, wait_for_workers: bool = True) -> Any:
        """Cancel every future, and replace every worker's process with a new one.

        Use this after editing a module that workers have imported. It cancels the futures of all
        clients and frees all locks. Batch jobs, plugins and uploaded files are kept. With
        ``processes=False`` the workers stay as they are.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"5 minutes"``. The default is four
            times the client's timeout for connecting, which makes two minutes.
        wait_for_workers
            Whether to return only once the workers are back. It does by default.

        Raises
        ------
        TimeoutError
            If the workers are not back in time.
        RuntimeError
            If they cannot start again. The message says why.
        """
        self._require_open()
        self._connection.share_dask_settings()
        answer = self._ask(Restart(bool(wait_for_workers)))
        read_sources_again()
        seconds = _RESTART_TIMEOUTS * self._connection.timeout if timeout is None else timeout
        return self._reply(answer, None, _raise_if, seconds, "the workers to come back")

    def restart_workers(
        self, workers: Workers, timeout: Duration | None = None, raise_for_error: bool = True
    ) -> Any:
        """Replace the processes of some workers with new ones, and wait until they are back.

        Unlike ``restart``, this cancels nothing. Their running tasks start again, and their
        actors are lost.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them.
        timeout
            How long to wait. The default is as for ``restart``.
        raise_for_error
            By default it is a ``TimeoutError`` if one is not back in time.

        Returns
        -------
        dict
            ``"OK"`` or ``"timed out"`` for each item of ``workers``.

        Raises
        ------
        ValueError
            If a worker does not exist, or is not a process.
        """

        def conclude(are_back: dict[Any, bool]) -> dict[Any, str]:
            if raise_for_error and (late := [name for name in are_back if not are_back[name]]):
                raise TimeoutError(f"The workers {late} were not back within {seconds:g} s.")
            return {name: "OK" if is_back else "timed out" for name, is_back in are_back.items()}

        usual = _RESTART_TIMEOUTS * self._connection.timeout
        seconds = usual if timeout is None else timeout_seconds(timeout)
        answer = self._ask(RestartWorkers(worker_names(workers) or (), seconds, True))
        return self._reply(answer, None, conclude)

    def wait_for_workers(self, n_workers: int, timeout: Duration | None = None) -> Any:
        """Wait until the cluster has at least this many workers.

        This does not ask for workers; ``cluster.scale`` does. Nor must you wait before you
        submit, since tasks wait for workers by themselves.

        Parameters
        ----------
        n_workers
            How many workers to wait for.
        timeout
            How long to wait, in seconds or as text such as ``"10 minutes"``. By default there is
            no limit.

        Raises
        ------
        TimeoutError
            If they have not come in time.
        RuntimeError
            If they will not come, because workers keep failing to start. The message says why.
        """
        count = workers_to_await(n_workers)
        answer, waiter = self._ask(WaitForWorkers(count)), self._waiter(None, timeout)

        async def wait() -> None:
            try:
                _raise_if(await waiter.answer(answer, f"{count} workers"))
            except TimeoutError:
                present = await self._waiter(None).answer(self._ask(CountThreads(None)), "a count")
                raise WorkerStartTimeoutError(len(present), count, timeout) from None

        return waiter.run(wait())

    def retire_workers(
        self,
        workers: Workers | None = None,
        close_workers: bool = True,
        *,
        names: Workers | None = None,
        n: int | None = None,
    ) -> Any:
        """Let workers finish their tasks, hand over their results and leave.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them. The default is all the
            workers that are idle.
        close_workers
            Accepted for dask's sake. A retired worker always closes.
        names
            The same as ``workers``, and used only if that is not given.
        n
            How many to retire, idle ones first, if you name none.

        Returns
        -------
        dict
            A description of each worker that left, by its address.
        """
        chosen = worker_names(names if workers is None else workers)
        most = None if n is None else whole_number(n, "n")
        return self._reply(self._ask(RetireWorkers(chosen, most)))

    def scheduler_info(self, n_workers: int | None = None) -> Any:
        """Describe the scheduler and its workers.

        Parameters
        ----------
        n_workers
            The most workers to list. By default all are.

        Returns
        -------
        dict
            Among other things, the scheduler's ``"address"``, the totals ``"n_workers"``,
            ``"total_threads"`` and ``"total_memory"``, and under ``"workers"`` a description of
            each worker by its address.

        Examples
        --------
        >>> info = client.scheduler_info()
        >>> info["n_workers"], [worker["nthreads"] for worker in info["workers"].values()]
        (2, [1, 1])
        """

        def conclude(info: dict[str, Any]) -> DoneDict:
            identity = self._session.identity
            identity.update({name: info[name] for name in identity})  # For the client's repr.
            most = None if n_workers is None or n_workers < 0 else n_workers
            return DoneDict(info, workers=dict(list(info["workers"].items())[:most]))

        scheduler = self._cluster._own_scheduler if self._cluster else None
        if scheduler is not None and self._session.is_open and self._aio is running_loop():
            return conclude(scheduler._info())  # As with dask, this form needs no ``await``.

        def refresh() -> Any:
            return self._reply(self._ask(SchedulerInfo()), None, conclude)

        if stand_in.is_installed and self.asynchronous:
            return _LastKnown({**self._session.identity, "workers": {}}, refresh)
        return refresh()

    def nthreads(self, workers: Workers | None = None, asynchronous: bool | None = None) -> Any:
        """Say how many tasks each worker can run at once.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them. The default is all.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Returns
        -------
        dict
            The number of threads of each worker, by its address.
        """
        return self._reply(self._ask(CountThreads(worker_names(workers))), asynchronous)

    ncores = nthreads

    def processing(self, workers: Workers | None = None) -> Any:
        """Say which tasks each worker is running, or is about to run.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them. The default is all.

        Returns
        -------
        dict
            A tuple of keys for each worker, by its address.
        """
        answer = self._ask(Processing(worker_names(workers)))
        return self._reply(answer, None, each_as(tuple))


def _raise_if(breakdown: str) -> None:
    if breakdown:
        raise RuntimeError(breakdown)
