"""The client's methods for preparing, replacing and asking about workers."""

from __future__ import annotations

import os
from collections.abc import (
    Callable,
)
from typing import Any

from xxhash import xxh3_128_digest

from tidemill.client.base import ClientBase
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.futures.nesting import futures_in
from tidemill.client.hints import Workers
from tidemill.client.plugins import check_plugin, note_upload, read_upload
from tidemill.client.provenance.provenance import sources
from tidemill.client.submission.options import worker_names
from tidemill.client.submission.worker_calls import pickled_call, run_results, statuses
from tidemill.config.units import Duration
from tidemill.model.arguments import whole_number
from tidemill.protocol.connections.questions import (
    CountThreads,
    Processing,
    Restart,
    RetireWorkers,
    RunOnWorkers,
    SchedulerInfo,
    SetUp,
    TearDown,
    WaitForWorkers,
    WhoHas,
)
from tidemill.runtime.loops import running_loop
from tidemill.runtime.service import DoneDict

_RESTART_TIMEOUTS = 4  # As with dask: this many times the timeout for connecting.
_NO_NANNY = "nanny=True is not supported: supervisors run no user code."


class WorkerMethods(ClientBase):
    def run(
        self,
        function: Callable[..., Any],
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
            raise NotImplementedError(_NO_NANNY)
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

    def register_plugin(
        self, plugin: Any, name: str | None = None, idempotent: bool | None = None
    ) -> Any:
        """Run ``plugin.setup(worker)`` in every worker, both now and whenever one arrives.

        A worker runs it before it takes another task. If the setup fails in a worker that
        arrives later, you get a warning and that worker goes on.

        Parameters
        ----------
        plugin
            An instance of a ``WorkerPlugin``, or any object with a ``setup`` or ``teardown``
            method. Each worker gets a copy.
        name
            Its key in ``worker.plugins``, and the name to unregister it by. The default is
            ``plugin.name`` if there is one, and otherwise a unique name.
        idempotent
            A plugin that already has this name is normally torn down and replaced. Pass True to
            keep that one and do nothing. The default is ``plugin.idempotent`` if there is one.

        Returns
        -------
        dict
            ``{"status": "OK"}`` for each worker, by its address.

        Raises
        ------
        Exception
            Whatever ``setup`` raised in a worker. The plugin is then not registered.
        TypeError
            If ``plugin`` is a class rather than an instance, or has neither method.
        NotImplementedError
            If it is one of dask's scheduler or nanny plugins, or has a ``transition`` method.

        Examples
        --------
        >>> class Units(WorkerPlugin):
        ...     def setup(self, worker):
        ...         worker.mile = 1609.344
        >>> _ = client.register_plugin(Units(), name="units")
        >>> client.submit(lambda: get_worker().mile).result()
        1609.344
        """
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
        """Do what ``register_plugin`` does. This is dask's older name for it.

        Parameters
        ----------
        plugin
            An instance of a ``WorkerPlugin``.
        name
            The name to unregister it by. The default is ``plugin.name``, or else a unique name.
        nanny
            Must not be True, since only workers run your code.
        """
        if nanny:
            raise NotImplementedError(_NO_NANNY)
        return self.register_plugin(plugin, name)

    def unregister_worker_plugin(self, name: str) -> Any:
        """Remove a plugin, and run its ``teardown(worker)`` in every worker.

        Parameters
        ----------
        name
            The name that it was registered under.

        Returns
        -------
        dict
            ``{"status": "OK"}`` for each worker, by its address.

        Raises
        ------
        ValueError
            If no plugin has that name.
        """
        from tidemill.worker.task.setup.plugins import tear_down

        def conclude(outcomes: dict[str, Any] | None) -> Any:
            if outcomes is None:
                raise ValueError(f"The worker plugin {name!r} does not exist.")
            return statuses(outcomes)

        answer = self._ask(TearDown(f"the plugin {name!r}", pickled_call(tear_down, (name,))))
        return self._reply(answer, None, conclude)

    def upload_file(self, filename: str | os.PathLike[str], load: bool = True) -> Any:
        """Copy a file into the ``local_directory`` of every worker, present and future.

        Tasks can then import it, if it is a ``.py``, ``.zip``, ``.egg``, ``.whl`` or ``.pyz``
        file. Calls that you submit afterwards get new keys, so none reuses a result that was
        computed with the old code.

        Parameters
        ----------
        filename
            The path of the file, which may hold up to 256 MiB. Pass larger files to tasks as
            ``File`` arguments.
        load
            Whether workers import the code at once, or reload it if they had imported it
            before. They do by default.

        Returns
        -------
        dict
            The ``"status"`` and the ``"nbytes"`` sent for each worker, by its address.

        Raises
        ------
        OSError
            If the file cannot be read, or is a folder.
        ValueError
            If it is too large, or cannot be imported under its name.
        Exception
            Whatever importing it raised in a worker.

        Examples
        --------
        >>> from pathlib import Path
        >>> _ = Path("units.py").write_text("MILE = 1609.344")
        >>> _ = client.upload_file("units.py")
        >>> def metres(miles):
        ...     import units
        ...     return miles * units.MILE
        >>> client.submit(metres, 2).result()
        3218.688
        """
        from tidemill.worker.task.setup.uploads import receive

        name, content = read_upload(filename, load)
        call = pickled_call(receive, (name, content, load))
        answer = self._ask(SetUp(f"the file {name!r}", call, False))
        sources.uploaded[name] = xxh3_128_digest(content)
        note_upload(self._session)
        read_sources_again()
        return self._reply(answer, None, lambda reply: statuses(reply, nbytes=len(content)))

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
        count = whole_number(n_workers, "n_workers")

        answer = self._ask(WaitForWorkers(count))
        return self._reply(answer, None, _raise_if, timeout, f"{count} workers")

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
            Accepted for dask's sake. All workers are always listed.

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
        scheduler = self._cluster._own_scheduler if self._cluster else None
        if scheduler is not None and self._session.is_open and self._aio is running_loop():
            return DoneDict(scheduler._info())  # As with dask, this form needs no ``await``.
        answer = self._ask(SchedulerInfo())
        return self._reply(answer, None, DoneDict)

    def nthreads(self, workers: Workers | None = None) -> Any:
        """Say how many tasks each worker can run at once.

        Parameters
        ----------
        workers
            The name, address or host of a worker, or a list of them. The default is all.

        Returns
        -------
        dict
            The number of threads of each worker, by its address.
        """
        return self._reply(self._ask(CountThreads(worker_names(workers))))

    def who_has(self, futures: Any = None) -> Any:
        """Say which workers have each result at hand.

        The scheduler keeps small results itself. For those, this names the worker that
        computed them.

        Parameters
        ----------
        futures
            A future or any collection of futures. The default is every result in the cluster.

        Returns
        -------
        dict
            A list of workers' addresses for each key.
        """
        keys = None if futures is None else [future.key for future in futures_in(futures)]
        return self._reply(self._ask(WhoHas(keys)), None, lambda reply: _each(list, reply))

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
        return self._reply(answer, None, lambda reply: _each(tuple, reply))


def _raise_if(breakdown: str) -> None:
    if breakdown:
        raise RuntimeError(breakdown)


def _each(convert: Callable[[Any], Any], mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {key: convert(value) for key, value in mapping.items()}
