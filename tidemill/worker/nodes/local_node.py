"""The supervisor of a local cluster, as a process that takes orders from its parent."""

import asyncio
import logging
import os
import shutil
import socket
from collections.abc import Sequence
from typing import Any

from tidemill.model.shape import WorkerShape
from tidemill.protocol.messages import Message
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.background import Background
from tidemill.worker.supervisor.launchers import ProcessEnvironment, ProcessLauncher
from tidemill.worker.supervisor.supervisor import Supervisor

logger = logging.getLogger("tidemill.worker")

_PARENT_CHECK_SECONDS = 0.5


class LocalNode:
    def __init__(self, fork_server: socket.socket, parent: int) -> None:
        self._fork_server = fork_server
        self._parent = parent
        self._background = Background(logger)
        self._orders: asyncio.Queue[Message] = asyncio.Queue()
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

    def received(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._orders.put_nowait(message)

    def disconnected(self) -> None:
        pass

    async def _obey(self) -> None:
        _, address, credentials, options, start_method, self._leftovers = await self._orders.get()
        self._launcher = ProcessLauncher(self._fork_server, start_method)
        rendezvous = Rendezvous(address, credentials=Credentials(*credentials))
        self._supervisor = Supervisor(self._launcher, rendezvous, persistent=True, **options)
        try:
            await self._supervisor.start()
        except OSError as error:
            self._owner.send(("broken", str(error)))
            return
        for fatal in (self._launcher.failed, self._supervisor.scheduler_gone):
            self._background.spawn(self._quit_on(fatal))
        while (order := await self._orders.get())[0] != "quit":
            verb, job, *details = order
            if verb == "start":
                task = self._background.spawn(self._run_job(self._supervisor, job, *details))
                self._jobs[job] = task
                await asyncio.sleep(0)  # A job that is cancelled before it begins would not report.
            elif job in self._jobs:
                self._jobs[job].cancel()

    async def _run_job(
        self, supervisor: Supervisor, job: int, name: Any, shape: Any, surroundings: Any
    ) -> None:
        worker, fault = None, "The worker was stopped, or its supervisor lost the scheduler."
        try:
            worker = await supervisor.add_worker(
                name, WorkerShape(*shape), ProcessEnvironment(*surroundings)
            )
            self._owner.send(("started", job, worker.info.address, worker.launched.pid))
            await asyncio.shield(worker.launched.ended)
            fault = "" if worker.dismissed else worker.cause_of_end()
        except (RuntimeError, OSError) as error:
            fault = str(error)
        finally:
            if worker is not None:
                worker.stop()
            del self._jobs[job]
            self._owner.send(("ended", job, fault))

    async def _quit_on(self, event: asyncio.Event) -> None:
        await event.wait()
        self._orders.put_nowait(("quit",))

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
