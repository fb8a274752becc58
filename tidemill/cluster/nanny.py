"""A worker in a process of its own, for specifications and for use by hand."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Mapping
from typing import Any

from tidemill.cluster.backends.local_processes import NodeProcess, ProcessWorker
from tidemill.config.units import Duration
from tidemill.model.arguments import check_foreign_options, timeout_seconds
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.background import Background
from tidemill.runtime.server import Server
from tidemill.scheduler.live_port import LocalAccess
from tidemill.worker.shared.options import HARMLESS, UNSUPPORTED, shape_from_options

logger = logging.getLogger("tidemill.worker")

_HAND_OVER_SECONDS = 60.0


class Nanny(Server):
    """Runs one worker in a process of its own, and starts it again if it dies.

    Start it with ``await`` or ``async with``, or name it in a ``SpecCluster``. Closing it hands the
    worker's results over to the cluster. A ``LocalCluster`` does the same for many workers with
    fewer processes.

    Parameters
    ----------
    scheduler_address, nthreads, name, memory_limit, resources, scheduler_file
        As for ``Worker``, but a worker that uses too much memory is killed and replaced.
    local_directory, death_timeout, preload
        As for ``Worker``.
    env
        Environment variables for the worker, on top of your program's own.
    **options
        Options of dask's that mean nothing here, such as ``dashboard``, are accepted.

    Attributes
    ----------
    name, nthreads, memory_limit
        Those of its worker.

    Examples
    --------
    >>> import os
    >>> with SpecCluster({"a": {"cls": Nanny, "options": {"nthreads": 1}}}) as cluster:
    ...     with Client(cluster) as other:
    ...         other.submit(os.getpid).result() == cluster.workers["a"].pid != os.getpid()
    True
    """

    _shape_of = staticmethod(shape_from_options)

    def __init__(
        self,
        scheduler_address: str | None = None,
        nthreads: int | None = None,
        name: Any = None,
        memory_limit: Any = "auto",
        resources: Mapping[str, Any] | None = None,
        *,
        scheduler_file: str | os.PathLike[str] | None = None,
        local_directory: str | os.PathLike[str] | None = None,
        death_timeout: Any = None,
        preload: Any = None,
        env: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        harmless = (*HARMLESS, "quiet", "worker_port", "host")
        check_foreign_options("Nanny", options, harmless, (*UNSUPPORTED, "preload_nanny", "config"))
        self._options = {"nthreads": nthreads, "memory_limit": memory_limit, "resources": resources}
        shape = self._shape_of(self._options)
        self.name, self.nthreads, self.memory_limit = name, shape.nthreads, shape.memory_limit
        self._env = env
        self._rendezvous = Rendezvous(scheduler_address or "", scheduler_file)
        self._node = NodeProcess(local_directory, death_timeout, preload, is_a_clusters=False)
        self._worker: ProcessWorker | None = None
        self._background = Background(logger)
        self._has_worker = asyncio.Event()
        self._is_replacing = False
        self._fault = ""  # Why it ended, if it was not asked to.

    @property
    def worker_address(self) -> str:
        """The address of its worker, which changes when that is restarted."""
        return self._worker.address if self._worker else ""

    @property
    def address(self) -> str:
        """The address from which other nodes fetch its worker's results."""
        return self.worker_address.rpartition("/")[0]

    @property
    def pid(self) -> int | None:
        """The process id of its worker, or None while it has none."""
        return self._worker.pid if self._worker and self.is_alive() else None

    def is_alive(self) -> bool:
        """Return whether its worker is running."""
        return self._has_worker.is_set()

    async def restart(self, timeout: Duration | None = None) -> None:
        """Replace the worker's process, and return once the new one has joined.

        Parameters
        ----------
        timeout
            How long to wait for that, before a ``TimeoutError``. By default there is no limit.
        """
        if self._worker is None or self._is_ending:
            raise RuntimeError("This Nanny is not running. Start a new one.")
        self._is_replacing = True
        self._has_worker.clear()
        await self._worker.close()
        outcomes = [asyncio.ensure_future(e) for e in (self._has_worker.wait(), self.finished())]
        try:
            async with asyncio.timeout(timeout_seconds(timeout)):
                await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in outcomes:
                each.cancel()

    async def close_gracefully(self) -> None:
        """Let the running tasks finish, hand over the results, and then close."""
        await self._leave(finish_tasks=True)
        await self.close()

    def __repr__(self) -> str:
        return f"<Nanny: {self.worker_address or None}, threads: {self.nthreads}>"

    async def _start(self) -> None:
        rendezvous = self._rendezvous
        (await rendezvous.connect(self._node.timeout)).abort()  # That finds the cluster's secret.
        assert rendezvous.credentials is not None
        access = LocalAccess(rendezvous.address, rendezvous.credentials, [])
        self._node.spawn(lambda: access)
        await self._start_worker()
        self._background.spawn(self._keep_up())

    async def _start_worker(self) -> None:
        address, node = self._rendezvous.address, self._node
        self._worker = await ProcessWorker(address, self.name, node, self._env, **self._options)
        self._has_worker.set()

    async def _keep_up(self) -> None:
        while self._worker is not None:
            await self._worker.finished()
            self._has_worker.clear()
            was_asked, self._is_replacing = self._is_replacing, False
            if self._is_ending or not (was_asked or self._worker._fault) or not self._node.is_up:
                break
            try:
                await self._start_worker()
            except (RuntimeError, OSError) as error:
                self._fault = str(error)
                break
        self._close_soon()

    async def _leave(self, *, finish_tasks: bool) -> None:
        if self._worker is not None and self.is_alive():
            self._node.leave(finish_tasks)
            await self._worker.finished()

    async def _close(self) -> None:
        await self._background.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._leave(finish_tasks=False), _HAND_OVER_SECONDS)
        self._has_worker.clear()
        await self._node.close()
