"""The back end of a local cluster: one supervisor process, and jobs that are its workers."""

import asyncio
import dataclasses
import itertools
import math
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, assert_never

from tidemill.cluster.options.environments import Environment
from tidemill.config.settings import Settings, load
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.launch import ProcessEnvironment, WorkerSettings
from tidemill.protocol.connections.local_node import (
    FROM_LOCAL_NODE,
    JoinFailed,
    JoinScheduler,
    LocalWorkerEnded,
    LocalWorkerStarted,
    RetireLocalWorkers,
    StartLocalWorker,
    StopLocalWorker,
)
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.runtime.devices import visible_devices
from tidemill.runtime.scratch import Scratch, restore_folder
from tidemill.runtime.server import Server
from tidemill.scheduler.live_port import LocalAccess
from tidemill.scheduler.port import NodeLeft, SchedulerEvent
from tidemill.worker.shared.environment import current_environment, with_hash_seed
from tidemill.worker.shared.options import shape_from_options

_EXIT_SECONDS = 3.0
_POLL_SECONDS = 0.002


class NodeProcess:
    """Starts the supervisor when it is needed, and again if it has died."""

    def __init__(
        self, local_directory: Any, death_timeout: Any, preload: Any, is_a_clusters: bool = True
    ) -> None:
        """Unless it is a local cluster's, its store leaves with its worker, as a job's does."""
        self._is_a_clusters = is_a_clusters
        self.settings = settings = load()
        self._parent_folder = local_directory or settings["temporary-directory"]
        self.timeout = settings.resolve("comm.timeouts.connect", death_timeout, "death_timeout")
        self._worker_settings = WorkerSettings.configured(
            settings, preload, is_at_home=is_a_clusters
        )
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch: Scratch | None = None
        self._socket: socket.socket | None = None
        self._channel: SocketChannel | None = None
        self._connecting: asyncio.Task[SocketChannel] | None = None
        self._closed = False
        self._jobs: dict[int, ProcessWorker] = {}
        self._job_ids = itertools.count()
        self._problem = ""

    def spawn(self, access: Callable[[], LocalAccess]) -> None:
        """Start the process, so that it can import while the scheduler starts."""
        self._access = access
        self._scratch = Scratch("cluster", self._parent_folder)
        self._socket, theirs = socket.socketpair()
        path = [entry for entry in sys.path if isinstance(entry, str)]
        program = (
            f"import sys; sys.path[:] = {path!r}; "
            f"from tidemill.worker.nodes.local_main import main; "
            f"main({theirs.fileno()}, {os.getpid()})"
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", program],
                env=with_hash_seed(os.environ),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the user's program, which then closes us.
            )

    async def connect(self) -> SocketChannel:
        if self._closed:
            raise ConnectionError("The cluster is closing.")
        channel, connecting = self._channel, self._connecting
        if connecting is None or (connecting.done() and not (channel and channel.is_open)):
            self._connecting = connecting = asyncio.create_task(self._connect())
        return await asyncio.shield(connecting)

    async def start_job(
        self, job: "ProcessWorker", shape: WorkerShape, environment: ProcessEnvironment
    ) -> int:
        channel = await self.connect()
        job_id = next(self._job_ids)
        self._jobs[job_id] = job
        channel.send(StartLocalWorker(job_id, job.name, dataclasses.astuple(shape), environment))
        if channel.ended.done():
            self.disconnected()
        return job_id

    def free_disk(self) -> int:
        assert self._scratch is not None
        restore_folder(self._scratch.path)
        return shutil.disk_usage(os.path.dirname(self._scratch.path)).free

    def stop_job(self, job_id: int) -> None:
        if self._channel is not None:
            self._channel.send(StopLocalWorker(job_id))

    @property
    def is_up(self) -> bool:
        return self._channel is not None and self._channel.is_open

    def leave(self, finish_tasks: bool) -> None:
        """Retire its workers, so that its results are handed over."""
        if self._channel is not None:
            self._channel.send(RetireLocalWorkers(finish_tasks))

    async def close(self) -> None:
        self._closed = True
        if self._connecting is not None:
            await asyncio.gather(self._connecting, return_exceptions=True)
        await self._end_process()

    def received(self, messages: Sequence[object]) -> None:
        for message in map(FROM_LOCAL_NODE.parse, messages):
            match message:
                case JoinFailed(reason):
                    self._problem = reason
                case LocalWorkerStarted(job, address, pid):
                    self._jobs[job]._on_started(address, pid)
                case LocalWorkerEnded(job, fault):
                    self._jobs.pop(job)._on_ended(fault)
                case _:
                    assert_never(message)

    def disconnected(self) -> None:
        while self._jobs:
            cause = self._problem or "its process ended"
            self._jobs.popitem()[1]._on_ended(f"The local supervisor failed: {cause}.")

    async def _connect(self) -> SocketChannel:
        if self._socket is None:
            await self._end_process()
            self.spawn(self._access)
        assert self._socket is not None
        sock, self._socket = self._socket, None
        self._channel = await SocketChannel.wrap(sock)
        self._channel.attach(self)
        self._channel.send(self._instructions())
        return self._channel

    def on_event(self, event: SchedulerEvent) -> None:
        """A supervisor that the scheduler has given up may be frozen, and would never exit."""
        if isinstance(event, NodeLeft) and event.node.persistent and (process := self._process):
            asyncio.get_running_loop().call_later(_EXIT_SECONDS, process.kill)

    def _instructions(self) -> JoinScheduler:
        (address, credentials, files), scratch = self._access(), self._scratch
        assert scratch is not None
        method = self.settings["worker.start-method"]
        return JoinScheduler(
            address,
            credentials,
            self.timeout,
            scratch.path,
            self._worker_settings,
            method,
            [scratch.path, *files],
            self._is_a_clusters,
        )

    async def _end_process(self) -> None:
        if self._channel is not None:
            self._channel.abort()
            await self._channel.ended
        if self._socket is not None:
            self._socket.close()
        if (process := self._process) is not None:
            deadline = asyncio.get_running_loop().time() + _EXIT_SECONDS
            while process.poll() is None:
                if asyncio.get_running_loop().time() > deadline:
                    process.kill()
                await asyncio.sleep(_POLL_SECONDS)
        if self._scratch is not None:
            self._scratch.remove()
        self._process = self._socket = self._channel = None


class ProcessWorker(Server):
    """A job of one worker process."""

    @staticmethod
    def _shape_of(options: Mapping[str, Any], settings: Settings | None = None) -> WorkerShape:
        environment = {**os.environ, **{k: str(v) for k, v in (options.get("env") or {}).items()}}
        return dataclasses.replace(
            shape_from_options(options, settings),
            siblings=math.inf,
            shares_memory=options.get("memory_limit", "auto") == "auto",
            found_gpus=len(visible_devices(environment)),
        )

    def __init__(
        self,
        scheduler_address: str,
        name: Any,
        node: NodeProcess,
        env: Mapping[str, Any] | None = None,
        environment: Environment | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._shape = self._shape_of({**options, "env": env}, node.settings)
        if not node._is_a_clusters:
            self._shape = shape_from_options({**options, "env": env}, node.settings)
        self.name = name
        self.nthreads = self._shape.nthreads
        self.memory_limit = self._shape.memory_limit
        self.address = ""
        self.pid: int | None = None
        self._node = node
        self._environment = {key: str(value) for key, value in (env or {}).items()}
        self._packages = environment
        self._job_id: int | None = None
        self._fault = ""
        self._decided = asyncio.Event()  # It has joined, or ended.
        self._ended = asyncio.Event()

    @property
    def worker_address(self) -> str:
        """As a ``Nanny`` has, which is what dask's local cluster holds."""
        return self.address

    def __repr__(self) -> str:
        return f"<ProcessWorker {self.name!r}, pid {self.pid}, {self.status.value}>"

    async def _start(self) -> None:
        environment = current_environment(self._node.settings, self._environment)
        if packages := self._packages:
            variables = environment.variables
            variables["PATH"] = os.pathsep.join(
                [packages.programs, variables.get("PATH", os.defpath)]
            )
            environment.path.insert(0, packages.packages)
        self._job_id = await self._node.start_job(self, self._shape, environment)
        await self._decided.wait()
        if not self.address:
            raise RuntimeError(self._fault or f"Worker {self.name!r} was stopped as it started.")

    async def _close(self) -> None:
        if self._job_id is not None and not self._ended.is_set():
            self._node.stop_job(self._job_id)
            await self._ended.wait()

    def _on_started(self, address: str, pid: int | None) -> None:
        self.address, self.pid = address, pid
        self._decided.set()

    def _on_ended(self, fault: str) -> None:
        self._fault = fault
        self._decided.set()
        self._ended.set()
        if self.address:
            asyncio.get_running_loop().call_soon(self._close_soon)  # After ``_start`` has returned.
