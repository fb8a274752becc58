"""The client's methods for running code in the scheduler, and for reading what it knows."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.hints import Workers
from tidemill.client.submission.options import worker_names
from tidemill.client.submission.worker_calls import pickled_call, run_results
from tidemill.model.arguments import parameters_of
from tidemill.model.keys import check_key
from tidemill.protocol.connections.questions import (
    CountThreads,
    HasWhat,
    Processing,
    Question,
    ReadLog,
    RunOnScheduler,
    RunOnWorkers,
    SchedulerInfo,
    WhoHas,
)
from tidemill.protocol.versions import describe_environment
from tidemill.protocol.wire.connection_file import write_connection_file


class SchedulerMethods(ClientBase):
    @property
    def scheduler(self) -> Any:
        """What libraries written for dask use to reach the scheduler, or None once this is closed.

        It has ``address``, and the coroutines ``identity``, ``who_has``, ``has_what``, ``ncores``
        and ``processing``. Any other name calls the function in the scheduler's ``handlers``.
        """
        if self._closing is None and not self._session.ended:
            self._ensure_started()
        return _SchedulerProxy(self) if self._session.is_open else None

    def run_on_scheduler(
        self, function: Callable[..., Any], *args: Any, wait: bool = True, **kwargs: Any
    ) -> Any:
        """Call a function in the scheduler's process, and return its result.

        No task is handed out while it runs, so keep it short, or make it ``async def``.

        Parameters
        ----------
        function
            The function. Its parameter ``dask_scheduler``, if it has one, gets the ``Scheduler``.
        *args
            Its positional arguments.
        wait
            Pass False to leave an ``async def`` function running, and get None as its result.
        **kwargs
            Every other keyword goes to ``function``.

        Examples
        --------
        >>> client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.workers))
        2
        """
        answer = self._ask(RunOnScheduler(pickled_call(function, args, kwargs, wait)))
        return self._reply(answer, None, result_of)

    def unregister_scheduler_plugin(self, name: str) -> Any:
        """Remove a ``SchedulerPlugin``, and call its ``close``.

        Parameters
        ----------
        name
            The name that it was registered under. If there is none, that is a ``ValueError``.
        """
        return self.run_on_scheduler(_remove_plugin, name)

    def get_versions(self, check: bool = False, packages: Sequence[str] | None = None) -> Any:
        """Describe the Python and the main packages of the scheduler, the workers and this client.

        Parameters
        ----------
        check
            Pass True to raise a ``ValueError`` that lists the versions which differ, if any do.
        packages
            The names of more packages to report on.

        Returns
        -------
        dict
            Under ``"scheduler"``, ``"client"`` and each address in ``"workers"``, a dict of the
            ``"host"`` and its ``"packages"``.
        """
        extra, waiter = list(packages or ()), self._waiter(None)
        call = pickled_call(describe_environment, (extra,))
        answers = self._ask(RunOnScheduler(call)), self._ask(RunOnWorkers(call, None))

        async def collect() -> dict[str, Any]:
            ours = describe_environment(extra)
            scheduler = result_of(await waiter.answer(answers[0], "the scheduler"))
            workers = run_results("ignore", *await waiter.answer(answers[1], "the workers"))
            if check:
                _check_versions(ours, {"the scheduler": scheduler, **workers})
            return {"scheduler": scheduler, "workers": workers, "client": ours}

        return waiter.run(collect())

    def get_scheduler_logs(self, n: int | None = None) -> Any:
        """Return the scheduler's latest events, newest first, as pairs of a level and a text.

        Parameters
        ----------
        n
            How many. By default you get all that are kept, which is 2,000.
        """
        return self._reply(self._ask(ReadLog()), None, lambda log: _newest(log, n))

    def write_scheduler_file(self, scheduler_file: str | os.PathLike[str]) -> None:
        """Write a file with which ``Client(scheduler_file=...)`` or a worker can connect.

        It holds the cluster's secret, so only you can read it.

        Parameters
        ----------
        scheduler_file
            Its path. A file that is there is replaced.
        """
        self._require_open()
        session = self._session
        if not session.is_open:
            raise RuntimeError("Await the client before writing its scheduler file.")
        addresses = list(dict.fromkeys([session.identity["address"], session.address]))
        write_connection_file(scheduler_file, addresses, session.credentials)


class _SchedulerProxy:
    """As with dask, its methods are coroutines in both forms of the client."""

    def __init__(self, client: ClientBase) -> None:
        self._client = client
        self.address = self.addr = client._session.identity["address"]

    async def identity(self, n_workers: int = -1) -> Any:
        return await self._ask(SchedulerInfo())

    async def who_has(self, keys: Iterable[Any] | None = None) -> Any:
        return await self._ask(WhoHas(None if keys is None else list(map(check_key, keys))))

    async def has_what(self, workers: Workers | None = None) -> Any:
        return await self._ask(HasWhat(worker_names(workers)))

    async def ncores(self, workers: Workers | None = None) -> Any:
        return await self._ask(CountThreads(worker_names(workers)))

    async def processing(self, workers: Workers | None = None) -> Any:
        return await self._ask(Processing(worker_names(workers)))

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if name.startswith("_"):
            raise AttributeError(name)

        async def call(**keywords: Any) -> Any:
            pickled = pickled_call(_call_handler, (name, keywords))
            return result_of(await self._ask(RunOnScheduler(pickled)))

        return call

    def __repr__(self) -> str:
        return f"<Scheduler at {self.address!r}>"

    async def _ask(self, question: Question[Any]) -> Any:
        return await self._client._reply(self._client._ask(question), True)


def result_of(outcome: Any) -> Any:
    return run_results("raise", (), {"": outcome})[""]


def _call_handler(name: str, keywords: dict[str, Any], dask_scheduler: Any) -> Any:
    if (handler := dask_scheduler.handlers.get(name)) is None:
        raise NotImplementedError(
            f"client.scheduler.{name} is one of dask's inner parts, which Tidemill does not have. "
            "Use a method of the client, or client.run_on_scheduler."
        )
    return handler(None, **keywords) if "comm" in parameters_of(handler) else handler(**keywords)


def _remove_plugin(name: str, dask_scheduler: Any) -> Any:
    return dask_scheduler._plugins.remove(name)


def _newest(log: Sequence[tuple[int, str]], n: int | None) -> tuple[tuple[str, str], ...]:
    return tuple((logging.getLevelName(level), text) for level, text in log[::-1][:n])


def _check_versions(ours: dict[str, Any], others: dict[str, Any]) -> None:
    differences = [
        f"{place} has {name} {version} (here: {ours['packages'].get(name)})"
        for place, theirs in others.items()
        for name, version in theirs["packages"].items()
        if version != ours["packages"].get(name)
    ]
    if differences:
        raise ValueError(f"Mismatched versions: {'; '.join(differences)}.")
