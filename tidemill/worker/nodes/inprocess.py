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
    """Runs tasks in threads of this process. Await it, or use ``async with``."""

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

    async def close_gracefully(self) -> None:
        """Finish the running tasks and then close. ``close`` has them run again elsewhere."""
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
