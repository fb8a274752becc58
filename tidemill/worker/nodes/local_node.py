"""The supervisor of a local cluster, as a process that takes orders from its parent."""

import asyncio
import logging
import os
import shutil
import socket
from collections.abc import Sequence
from typing import Any, assert_never

from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.local_node import (
    JOINING,
    TO_LOCAL_NODE,
    JoinFailed,
    LocalWorkerEnded,
    LocalWorkerStarted,
    RetireLocalWorkers,
    StartLocalWorker,
    StopLocalWorker,
)
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.background import Background
from tidemill.worker.supervisor.launchers import ProcessLauncher
from tidemill.worker.supervisor.supervisor import Supervisor

logger = logging.getLogger("tidemill.worker")

_PARENT_CHECK_SECONDS = 0.5


class LocalNode:
    def __init__(self, fork_server: socket.socket, parent: int) -> None:
        self._fork_server = fork_server
        self._parent = parent
        self._background = Background(logger)
        self._orders: asyncio.Queue[object] = asyncio.Queue()  # None ends them.
        self._jobs: dict[int, asyncio.Task[None]] = {}
        self._leftovers: Sequence[str] = ()
        self._launcher: ProcessLauncher | None = None
        self._supervisor: Supervisor | None = None

    async def run(self, owner: socket.socket) -> None:
        self._owner = await SocketChannel.wrap(owner)
        self._owner.attach(self)
        duties: list[asyncio.Future[Any]] = [
            self._owner.ended,
            self._background.spawn(self._obey()),
            self._background.spawn(self._outlive_parent()),
        ]
        try:
            await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await self._background.close()
            if self._supervisor is not None:
                await self._supervisor.finish_teardowns()
                self._supervisor.note_strays()
            if self._launcher is not None:
                self._launcher.close()
            if self._supervisor is not None:
                await self._supervisor.close()
            if await self._owner_was_killed():
                self._remove_leftovers()

    def received(self, messages: Sequence[object]) -> None:
        for message in messages:
            self._orders.put_nowait(message)

    def disconnected(self) -> None:
        pass

    async def _obey(self) -> None:
        join = JOINING.parse(await self._orders.get())
        self._leftovers = join.leftovers
        self._launcher = ProcessLauncher(self._fork_server, join.start_method)
        self._supervisor = Supervisor(
            self._launcher,
            Rendezvous(join.address, credentials=join.credentials),
            timeout=join.timeout,
            parent_folder=join.parent_folder,
            worker_settings=join.worker_settings,
            persistent=join.is_persistent,
            has_own_log=False,
        )
        try:
            await self._supervisor.start()
        except OSError as error:
            self._owner.send(JoinFailed(str(error)))
            return
        for fatal in (self._launcher.failed, self._supervisor.scheduler_gone):
            self._background.spawn(self._quit_on(fatal))
        while (raw := await self._orders.get()) is not None:
            match order := TO_LOCAL_NODE.parse(raw):
                case StartLocalWorker(job):
                    self._jobs[job] = self._background.spawn(self._run_job(self._supervisor, order))
                    await asyncio.sleep(0)  # A job cancelled before it begins would not report.
                case StopLocalWorker(job):
                    if job in self._jobs:
                        self._jobs[job].cancel()
                case RetireLocalWorkers(finish_tasks):
                    self._background.spawn(self._supervisor.leave(finish_tasks=finish_tasks))
                case _:
                    assert_never(order)

    async def _run_job(self, supervisor: Supervisor, order: StartLocalWorker) -> None:
        job, shape = order.job, WorkerShape(*order.shape)
        worker, fault = None, "The worker was stopped, or its supervisor lost the scheduler."
        try:
            worker = await supervisor.add_worker(order.name, shape, order.environment)
            self._owner.send(LocalWorkerStarted(job, worker.info.address, worker.launched.pid))
            await asyncio.shield(worker.launched.ended)
            fault = "" if worker.dismissed else worker.cause_of_end()
        except (RuntimeError, OSError) as error:
            fault = str(error)
        finally:
            if worker is not None:
                worker.stop()
            del self._jobs[job]
            self._owner.send(LocalWorkerEnded(job, fault))

    async def _quit_on(self, event: asyncio.Event) -> None:
        await event.wait()
        self._orders.put_nowait(None)

    async def _outlive_parent(self) -> None:
        """Children that the user's program forked may keep its end of the socket open."""
        while os.getppid() == self._parent:
            await asyncio.sleep(_PARENT_CHECK_SECONDS)

    async def _owner_was_killed(self) -> bool:
        supervisor = self._supervisor
        if supervisor is not None and not supervisor.said_goodbye and self._owner.ended.done():
            await asyncio.sleep(0.1)  # Its sockets close a moment before we get a new parent.
        return os.getppid() != self._parent

    def _remove_leftovers(self) -> None:
        for path in self._leftovers:
            if os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)
            elif os.path.exists(path):
                os.unlink(path)
