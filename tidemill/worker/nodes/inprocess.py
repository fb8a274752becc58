"""A worker whose supervisor and slots run in the caller's process."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import Any

from tidemill.config.settings import load
from tidemill.model.arguments import check_foreign_options
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.wire.address import interface_address
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.server import Server
from tidemill.worker.shared.options import HARMLESS, UNSUPPORTED, shape_from_options, worker_shape
from tidemill.worker.supervisor.launchers import ThreadLauncher
from tidemill.worker.supervisor.supervisor import Supervisor

_HAND_OVER_SECONDS = 60.0


class Worker(Server):
    """A worker that runs tasks in threads of your own process.

    Start it with ``await`` or ``async with``. It suits tests, and asyncio programs that manage
    their own workers. For real work use a cluster or ``tidemill worker``, whose workers are
    processes, and so can use several cores and survive a crash.

    Closing a worker hands its results over to the cluster. ``close`` has the tasks that it is
    running start again elsewhere, while ``close_gracefully`` waits for them.

    Parameters
    ----------
    scheduler_address
        The address of the scheduler to join.
    nthreads
        How many tasks it runs at once. The default is the number of cores.
    name
        A name to use for it in ``workers=``. By default it is given one.
    memory_limit
        The memory that it offers to tasks: a size such as ``"4GB"``, a fraction of the
        machine's, or 0 for no limit. The default, ``"auto"``, is its threads' share of the
        machine's. A worker in your own process is never killed for using more.
    resources
        What else it offers, such as ``{"licence": 2}``. The default is the setting
        ``worker.resources``.
    scheduler_file
        The file that a scheduler wrote, in place of its address.
    local_directory
        Where to make its scratch folder. The default is the setting ``temporary-directory``, or
        else the system's temporary folder.
    death_timeout
        How long to keep trying to reach the scheduler. The default is the setting
        ``comm.timeouts.connect`` (30 s).
    host
        The address on which other nodes fetch its results. By default it is the one from which
        it reaches the scheduler.
    interface
        A network interface, such as ``"ib0"``, whose address takes the place of ``host``.
    preload
        Names of modules, paths of scripts, or code, to run before it takes tasks. The default
        is the setting ``worker.preload``.
    **options
        Options of dask's workers that mean nothing here, such as ``dashboard``, are accepted.

    Attributes
    ----------
    name
        Its name, which is final once it has started.
    address
        Its address, which is empty until it has started.
    nthreads
        How many tasks it runs at once.
    memory_limit
        Its memory in bytes, or 0 for no limit.

    Raises
    ------
    NotImplementedError
        If an option of dask's would have mattered but is not supported, such as ``lifetime``.

    Examples
    --------
    >>> import asyncio
    >>> async def main():
    ...     async with (
    ...         Scheduler(dashboard_address=None) as scheduler,
    ...         Worker(scheduler.address, nthreads=1, name="alice"),
    ...         Client(scheduler.address) as client,
    ...     ):
    ...         return await client.submit(lambda: get_worker().name)
    >>> asyncio.run(main())
    'alice'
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
        host: str | None = None,
        interface: str | None = None,
        preload: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_foreign_options("Worker", options, HARMLESS, UNSUPPORTED)
        settings = load()
        self._shape = worker_shape(settings, nthreads, memory_limit, resources)
        self.name = name
        self.nthreads = self._shape.nthreads
        self.memory_limit = self._shape.memory_limit
        self.address = ""
        self._fault = ""  # Why it ended, if it was not asked to.
        self._supervisor = Supervisor(
            ThreadLauncher(),
            Rendezvous(scheduler_address or "", scheduler_file),
            timeout=settings.resolve("comm.timeouts.connect", death_timeout, "death_timeout"),
            parent_folder=os.fspath(local_directory or "") or settings["temporary-directory"],
            worker_settings=WorkerSettings.configured(settings, preload),
            host=interface_address(interface) if interface else host,
        )

    @property
    def worker_address(self) -> str:
        """The same as ``address``."""
        return self.address

    async def close_gracefully(self) -> None:
        """Let the running tasks finish, hand over the results, and then close."""
        await self._supervisor.leave(finish_tasks=True)
        await self.close()

    def __repr__(self) -> str:
        return f"<Worker {self.name!r} at {self.address}, {self.status.value}>"

    async def _start(self) -> None:
        await self._supervisor.start()
        worker = await self._supervisor.add_worker(self.name, self._shape)
        self.name, self.address = worker.info.name, worker.info.address

        def conclude(_: object) -> None:
            self._fault = "" if worker.dismissed else worker.cause_of_end()
            self._close_soon()

        worker.launched.ended.add_done_callback(conclude)

    async def _close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._supervisor.leave(finish_tasks=False), _HAND_OVER_SECONDS)
        await self._supervisor.close()
