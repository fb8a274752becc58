"""A node's supervisor. It runs no user code, so it stays responsive whatever tasks do."""

import asyncio
import contextlib
import functools
import itertools
import logging
import os
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, assert_never

from tidemill.config.units import format_duration
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.control import (
    Active,
    ActorAnswered,
    ActorPacked,
    CallActor,
    CallAnswered,
    CallInWorker,
    Draining,
    FetchInputs,
    FlushOutput,
    ForgetValues,
    Imported,
    Logged,
    PackActor,
    ReadStacks,
    Rejoin,
    RelayedResults,
    Reloaded,
    RequestDone,
    Sampled,
    SetSampling,
    WorkerRequest,
)
from tidemill.protocol.connections.hello import Comeback, Goodbye, NodeHello
from tidemill.protocol.connections.launch import Assignment, ProcessEnvironment, WorkerSettings
from tidemill.protocol.connections.node import (
    TO_NODE,
    BlobCopied,
    CopyBlob,
    Death,
    DeleteBlobs,
    Exited,
    FetchAhead,
    JobEnds,
    Leave,
    NodePrinted,
    NodeWelcome,
    OutputHeard,
    RecallRuns,
    RestartWorker,
    SpillBlobs,
    StopRun,
    StopWorker,
    Versions,
    WorkerAdmitted,
    WorkerOrder,
    WorkerRefused,
    WorkerUnreachable,
)
from tidemill.protocol.messages import Fetched, Source, WorkerInfo
from tidemill.protocol.storage.fetching import Fetcher
from tidemill.protocol.storage.in_memory import is_in_memory
from tidemill.protocol.storage.store import Store
from tidemill.protocol.versions import installed_versions
from tidemill.protocol.wire import open_files
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.protocol.wire.framing import Sendable
from tidemill.protocol.wire.network import Listener
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.background import Background
from tidemill.runtime.devices import visible_devices
from tidemill.runtime.scratch import restore_folder
from tidemill.worker.shared.cells import EPOCH, RUN, create_cells_file, map_cells
from tidemill.worker.shared.environment import hash_seed_of
from tidemill.worker.supervisor.health import HealthCheck
from tidemill.worker.supervisor.launchers import Launcher, LaunchOrder, ProcessLauncher
from tidemill.worker.supervisor.monitor import Monitor
from tidemill.worker.supervisor.relay import Relay
from tidemill.worker.supervisor.stopper import Stopper
from tidemill.worker.supervisor.stored import StoreWatch
from tidemill.worker.supervisor.uplink import Patience, Uplink
from tidemill.worker.supervisor.worker_handle import WorkerHandle

logger = logging.getLogger("tidemill.worker")

_FROZEN_SECONDS = 10.0
_REVOKE_SECONDS = 0.05  # For a bar on runs to be seen in the workers.
_HEARTBEATS_IN_TTL = 4
_FOLDER_CHECK_SECONDS = 0.5
_SPARE_SHARE = 0.1  # Of the workers' memory.


class Supervisor:
    def __init__(
        self,
        launcher: Launcher,
        rendezvous: Rendezvous,
        *,
        timeout: float,
        parent_folder: str | None,
        worker_settings: WorkerSettings,
        host: str | None = None,
        ports: Sequence[int] = (),
        persistent: bool = False,
        has_own_log: bool = True,
    ) -> None:
        self._launcher = launcher
        self._rendezvous = rendezvous
        self._timeout = timeout
        self._parent_folder = parent_folder
        self._worker_settings = worker_settings
        self._host = host
        self._ports = ports
        self._persistent = persistent
        self._has_own_log = has_own_log
        self._background = Background(logger)
        self._numbers = itertools.count()
        self._workers: dict[str, WorkerHandle] = {}
        self._stopper = Stopper(
            self._workers.values(), worker_settings.grace, self._background, self._tell
        )
        self._monitor = Monitor(self._workers.values(), self._stopper.look)
        self._last_epoch = self._outages = 0
        self._born, self._has_greeted = time.monotonic(), False
        self._is_leaving = self._is_closing = False
        self._heartbeat = 1.0
        self._welcomed = asyncio.Event()
        self._cleanups: list[Callable[[], Any]] = []
        self.scheduler_gone = asyncio.Event()
        self.said_goodbye = False

    async def start(self) -> None:
        self._scheduler = Uplink(self._rendezvous, self)
        self._relay = Relay(self._scheduler, self._worker_settings.output_rate)
        if not self._worker_settings.campaign:
            await self._scheduler.connect(self._timeout)
        elif not await self._scheduler.find_campaign(self._patience()):
            raise TimeoutError(self._waited_in_vain)
        self._cleanups.append(self._hang_up)
        assert self._rendezvous.credentials is not None
        self._credentials = self._rendezvous.credentials
        self._store = Store("node", self._parent_folder, self._credentials)
        self._cleanups.append(self._store.close)
        self._fetcher = Fetcher(self._store, self._background, self._report_copy)
        listener = Listener(self._credentials, self._store.serve)
        self._cleanups.append(listener.close)
        # Peers can probably reach the interface by which we reach the scheduler.
        await listener.start_on_any(self._host or self._scheduler.local_host, self._ports)
        self.address = listener.address
        self._greet(None)
        self._has_greeted = True
        if self._outages:  # Its scheduler has died meanwhile.
            self._background.spawn(self._outlive_scheduler())
        await self._welcomed.wait()
        scheduler, repeat, monitor = self._scheduler, self._background.repeat, self._monitor
        repeat(lambda: monitor.look_at_slots(scheduler))
        repeat(lambda: monitor.report_usage(scheduler, self._heartbeat, self._persistent))
        repeat(self._keep_folder)
        if self._worker_settings.campaign:
            repeat(scheduler.look_for_successor)
        if is_in_memory(folder := self._store.folder):
            pause_at, workers = self._worker_settings.pause_at, self._workers.values()
            repeat(StoreWatch(folder, workers, pause_at, scheduler.send, self._warn).look)
        if isinstance(self._launcher, ProcessLauncher):
            frozen = min(_FROZEN_SECONDS, _HEARTBEATS_IN_TTL * self._heartbeat)
            health = HealthCheck(
                self._workers.values(), self._worker_settings, frozen, scheduler.send
            )
            repeat(lambda: health.look(monitor.is_awake))

    async def add_worker(
        self, name: Any, shape: WorkerShape, environment: ProcessEnvironment | None = None
    ) -> WorkerHandle:
        """Start a worker, and return once it has joined the scheduler."""
        while True:
            await self._welcomed.wait()
            outages = self._outages
            try:
                return await self._add_worker(name, shape, environment)
            except RuntimeError:
                if outages == self._outages or self.scheduler_gone.is_set():
                    raise

    async def _add_worker(
        self, name: Any, shape: WorkerShape, environment: ProcessEnvironment | None
    ) -> WorkerHandle:
        worker = await self._launch(name, shape, environment)
        joining = asyncio.ensure_future(worker.joined.wait())
        either: list[asyncio.Future[Any]] = [joining, worker.launched.ended]
        try:
            await asyncio.wait(either, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            worker.stop()
            await asyncio.shield(worker.launched.ended)
            raise
        finally:
            joining.cancel()
        if worker.joined.is_set():
            return worker
        if not worker.launched.ended.done():
            worker.stop(f"did not join the scheduler within {self._timeout:g} s")
            await asyncio.shield(worker.launched.ended)
        printed = f" It printed:\n{log}" if (log := worker.launched.log.strip()) else ""
        raise RuntimeError(f"Worker {worker.info.name!r} {worker.cause_of_end()}.{printed}")

    def report_versions(self) -> None:
        self._scheduler.send(Versions(installed_versions()))

    async def leave(self, *, finish_tasks: bool) -> None:
        """Retire all workers, so that the results stored here are handed over first."""
        self._is_leaving = True
        if self._workers:
            self._scheduler.send(Leave(finish_tasks))
            for worker in self._workers.values():
                if not worker.joined.is_set():
                    worker.stop()
            await asyncio.wait([worker.launched.ended for worker in self._workers.values()])

    async def finish_teardowns(self) -> None:
        leaving = [each for each in self._workers.values() if each.has_plugins and each.dismissed]
        if leaving:
            await asyncio.wait([worker.launched.ended for worker in leaving])

    def note_strays(self) -> None:
        for worker in self._workers.values():
            worker.note_strays()

    async def close(self) -> None:
        self._is_closing = True
        for worker in self._workers.values():
            worker.stop()
        if self._workers:
            await asyncio.wait([worker.launched.ended for worker in self._workers.values()])
        await self._background.close()
        while self._cleanups:
            await self._cleanups.pop()()

    def received(self, messages: Sequence[object]) -> None:
        for message in map(TO_NODE.parse, messages):
            match message:
                case NodeWelcome(heartbeat, store, last_epoch):
                    self._heartbeat, self._last_epoch = heartbeat, last_epoch
                    self._store.aliases[store] = self._rendezvous.address
                    for worker in self._returning():
                        worker.control.send(Rejoin(self._rendezvous.address))
                    self._welcomed.set()
                case JobEnds():
                    self._stopper.job_ends(message)
                case OutputHeard():
                    self._relay.heard()
                case Goodbye():
                    self.said_goodbye = True
                case DeleteBlobs(names):
                    self._store.delete(names)
                case CopyBlob(name, sources):
                    self._background.spawn(self._copy(name, sources))
                case FetchAhead(wanted):
                    slots = sum(worker.info.nthreads for worker in self._workers.values())
                    self._fetcher.fetch_ahead(wanted, slots)
                case SpillBlobs(names):
                    self._background.spawn(self._store.spill(names))
                case WorkerAdmitted(address) if address not in self._workers:
                    # It ended so soon that our report came before its greeting.
                    self._scheduler.send(Exited(address, Death(""), ()))
                case _:
                    if named := self._workers.get(message.worker):
                        self._instruct(named, message)

    def disconnected(self) -> None:
        self._relay.disconnected()
        if self.said_goodbye or self._is_closing or not self._worker_settings.campaign:
            self._give_up("" if self.said_goodbye else "lost its connection with the scheduler")
            return
        self._outages += 1
        self._welcomed.clear()
        for worker in self._workers.values():
            for watch in worker.watches:
                watch.recall(self._last_epoch)
            if any(watch.cell.words[EPOCH] for watch in worker.watches):
                worker.joined.set()
            elif not worker.joined.is_set():
                worker.replace()
        if self._has_greeted:
            self._background.spawn(self._outlive_scheduler())

    def _give_up(self, fault: str) -> None:
        self.scheduler_gone.set()
        self._welcomed.set()
        for worker in self._workers.values():
            worker.stop(fault)

    def _greet(self, comeback: Comeback | None) -> None:
        settings, source = self._worker_settings, self._store.source(self.address)
        age = time.monotonic() - self._born if settings.campaign else 0.0
        self._tell(NodeHello(source, self._persistent, settings.job, settings.grace, age, comeback))

    def _tell(self, message: Sendable) -> None:
        self._scheduler.send(message)

    async def _outlive_scheduler(self) -> None:
        logger.warning(
            "The scheduler has gone. Running tasks are finished, and it is then awaited for %s.",
            format_duration(self._timeout),
        )
        await asyncio.sleep(_REVOKE_SECONDS)
        if not await self._scheduler.find_campaign(self._patience()):
            self._give_up(f"lost its scheduler. {self._waited_in_vain}")
            return
        logger.info("The scheduler is back, at %s.", self._rendezvous.address)
        self._restore_folder()
        workers = [each.info.address for each in self._returning()]
        runs = [watch.cell.words[RUN] for each in self._returning() for watch in each.watches]
        blobs = [name for name in os.listdir(self._store.folder) if name.isalnum()]
        self._greet(Comeback(workers, runs, blobs))

    def _returning(self) -> list[WorkerHandle]:
        return [w for w in self._workers.values() if w.joined.is_set() and w.control.is_open]

    def _patience(self) -> Patience:
        return Patience(
            self._timeout,
            lambda: any(worker.is_busy for worker in self._workers.values()),
            lambda: 0.0 if self._is_leaving else self._stopper.kill_at,
        )

    @property
    def _waited_in_vain(self) -> str:
        return f"No scheduler came for {self._worker_settings.campaign}"

    def _instruct(self, worker: WorkerHandle, order: WorkerOrder) -> None:
        match order:
            case WorkerAdmitted():
                worker.joined.set()
                self._size_spares()
                if self._outages:
                    self._tell(worker.pause_report())
                    if self._is_leaving:
                        self._tell(Leave(True))
            case WorkerRefused(_, reason):
                worker.stop(f"was refused: {reason}")
            case WorkerUnreachable():  # It is probably dying, and its exit status will say why.
                worker.note_strays()
                worker.control.abort()
            case StopWorker():
                worker.stop()
            case RestartWorker(_, call):
                self._restart(worker, call)
            case CallInWorker() | PackActor():
                self._restore_folder()
                worker.control.send(order)
            case ForgetValues() | CallActor() | SetSampling():
                worker.control.send(order)
            case ReadStacks():
                self._background.spawn(self._read_stacks(worker, order))
            case RecallRuns(_, slot, epoch):
                worker.watches[slot].recall(epoch)
            case StopRun():
                self._stopper.obey(worker, order)
            case _:
                assert_never(order)

    async def _read_stacks(self, worker: WorkerHandle, order: ReadStacks) -> None:
        from tidemill.worker.supervisor.stacks import read_stacks  # psutil is slow to import.

        self._scheduler.send(
            CallAnswered(order.worker, order.call, await read_stacks(worker, order))
        )

    async def _keep_folder(self) -> None:
        """Tasks write their own files in it too, and expect it to be there."""
        await asyncio.sleep(_FOLDER_CHECK_SECONDS)
        self._restore_folder()
        self._store.spares.expire()
        if not self._monitor.is_awake():
            self._fetcher.drop_unclaimed()

    def _size_spares(self) -> None:
        infos = [worker.info for worker in self._workers.values()]
        memory = sum(info.memory_limit for info in infos) or max(i.offer["memory"] for i in infos)
        self._store.spares.most_bytes = int(_SPARE_SHARE * memory)

    def _restore_folder(self) -> None:
        with contextlib.suppress(OSError):  # Whatever needs the folder will say so.
            restore_folder(self._store.folder)

    def _warn(self, text: str) -> None:
        """In the user's program, and in the node's own log if it has one."""
        self._scheduler.send(NodePrinted("", (logger.name, logging.WARNING), f"{text}\n".encode()))
        if isinstance(self._launcher, ProcessLauncher) and self._has_own_log:
            logger.warning("%s", text)

    def _restart(self, worker: WorkerHandle, call_id: int) -> None:
        if worker.launched.is_a_process:
            worker.replace()
        else:
            self._scheduler.send(CallAnswered(worker.info.address, call_id, b""))

    def _on_output(self, address: str, stream: int, data: bytes) -> bool:
        # A node's own log or terminal gets everything.
        return self._relay.send(address, stream, data) and not self._has_own_log

    async def _launch(
        self, name: Any, shape: WorkerShape, environment: ProcessEnvironment | None
    ) -> WorkerHandle:
        address = f"{self.address}/{next(self._numbers)}"
        restore_folder(self._store.folder)
        variables = environment.variables if environment else os.environ
        info = WorkerInfo(
            address,
            self.address,
            address if name is None else name,
            shape.nthreads,
            shape.memory_limit,
            shape.offer,
            dict(shape.resources),
            pid=0,
            pooled=shape.pooled(shutil.disk_usage(self._store.folder).free),
            devices=visible_devices(variables),
            hash_seed=hash_seed_of(variables),
            shares_inputs=self._worker_settings.shares_inputs,
            store_budget=int((self._worker_settings.store_share or 0) * shape.memory_limit),
        )
        assignment = Assignment(
            info,
            self._rendezvous.address,
            self._credentials,
            self._store.folder,
            self._timeout,
            self._worker_settings,
        )
        open_files.require_room("The workers' supervisor")
        our_end, their_end = socket.socketpair()
        with their_end:
            control = await SocketChannel.wrap(our_end)
            cells_file = create_cells_file(shape.nthreads)
            try:
                if self.scheduler_gone.is_set():
                    raise ConnectionError(f"The scheduler at {assignment.scheduler} has gone.")
                open_files.require_room("The workers' supervisor")  # Others started meanwhile.
                cells = map_cells(cells_file, shape.nthreads)
                on_output = functools.partial(self._on_output, address)
                launched = self._launcher.launch(
                    LaunchOrder(assignment, environment, control, their_end, cells_file, on_output)
                )
            except BaseException:
                control.abort()
                raise
            finally:
                os.close(cells_file)
        worker = self._workers[address] = WorkerHandle(info, launched, control, cells, self._serve)
        launched.ended.add_done_callback(lambda _: self._remove_worker(worker))
        self._monitor.wake()
        return worker

    def _remove_worker(self, worker: WorkerHandle) -> None:
        del self._workers[worker.info.address]
        worker.kill_strays()  # Before its tasks can run again.
        worker.control.abort()
        self._scheduler.send(worker.exit_report())
        worker.watches.clear()  # Unmaps its cells.

    def _serve(self, worker: WorkerHandle, request: WorkerRequest) -> None:
        match request:
            case Active():
                self._monitor.wake()
            case Logged(origin, data):
                self._relay.send(worker.info.address, origin, data)
            case FlushOutput(asker):
                worker.launched.read_output()
                self._relay.once_heard(lambda: worker.control.send(RequestDone(asker, Fetched())))
            case FetchInputs():
                self._background.spawn(self._fetch_for(worker, request))
            case Draining(is_draining):
                worker.is_draining = is_draining
                self._scheduler.send(worker.pause_report())
            case ActorAnswered() | ActorPacked() | Sampled():
                self._scheduler.send(request)
            case RelayedResults() | CallAnswered() | Imported() | Reloaded():
                self._scheduler.send(request)
            case _:
                assert_never(request)

    async def _fetch_for(self, worker: WorkerHandle, request: FetchInputs) -> None:
        fetched = await self._fetcher.fetch(request.wanted)
        if not worker.control.is_open:
            self._store.delete({parcel for _, _, parcel, _ in fetched.places})
        worker.control.send(RequestDone(request.asker, fetched))

    def _report_copy(self, name: str) -> None:
        self._scheduler.send(BlobCopied(name, None))

    async def _copy(self, name: str, sources: Sequence[Source]) -> None:
        error = await self._store.pull(name, sources)
        self._scheduler.send(BlobCopied(name, None if error is None else str(error)))

    async def _hang_up(self) -> None:
        self._relay.report()
        await self._scheduler.hang_up()
