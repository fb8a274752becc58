"""The scheduler as a server: it listens, admits peers and serves the dashboard."""

from __future__ import annotations

import asyncio
import functools
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, assert_never

from tidemill.config.settings import load
from tidemill.config.units import Duration, format_size
from tidemill.dashboard.feed import Feed
from tidemill.dashboard.server import Dashboard
from tidemill.model import campaigns
from tidemill.model.arguments import check_foreign_options
from tidemill.model.keys import Key
from tidemill.protocol.connections.hello import (
    HELLOS,
    ClientHello,
    FilesHello,
    Goodbye,
    NodeHello,
    SlotHello,
)
from tidemill.protocol.connections.node import WorkerRefused
from tidemill.protocol.connections.store import GetBlob, GetParts, PutBlob, RelayBlob
from tidemill.protocol.events import pack_event, topics_of, unpack_event
from tidemill.protocol.storage.file_service import serve_files
from tidemill.protocol.storage.in_memory import NOTABLE_SHARE, FolderMeter, is_in_memory
from tidemill.protocol.storage.store import Store
from tidemill.protocol.storage.transfer import Conversation
from tidemill.protocol.wire import open_files
from tidemill.protocol.wire.address import (
    LOOPBACK,
    candidate_hosts,
    interface_address,
    is_loopback,
    join_address,
    own_host,
    split_address,
)
from tidemill.protocol.wire.channel import Channel, LocalChannel, Receiver
from tidemill.protocol.wire.connection_file import ConnectionFiles
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import SPARE_FILES, Listener
from tidemill.protocol.wire.security import Security, asks_for_encryption
from tidemill.protocol.wire.tls import make_identity
from tidemill.runtime.background import Background
from tidemill.runtime.machine import memory_bytes
from tidemill.runtime.server import Server
from tidemill.scheduler.core.demand import DEFAULT_TARGET_SECONDS
from tidemill.scheduler.core.entities import Task, WorkerState
from tidemill.scheduler.core.state import Rules, SchedulerState
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.plugins import SchedulerPlugin, SchedulerPlugins, checked_name
from tidemill.scheduler.history import pages
from tidemill.scheduler.history.run_history import RunHistory
from tidemill.scheduler.port import SchedulerView
from tidemill.scheduler.reporting import reports
from tidemill.scheduler.sessions.client import ClientSession
from tidemill.scheduler.sessions.workers import NodeSession

if TYPE_CHECKING:
    from tidemill.scheduler.keeping.service import KeepingService, Operator
    from tidemill.scheduler.recording.recorder import Recorder
    from tidemill.scheduler.recording.run_directory import RunDirectory

logger = logging.getLogger("tidemill.scheduler")

_HEARTBEAT_SECONDS = 5.0
_STORE_LOOK_SECONDS = 1.0
_HARMLESS = (
    "loop",
    "delete_interval",
    "synchronize_worker_interval",
    "services",
    "service_kwargs",
    "validate",
    "http_prefix",
    "blocked_handlers",
    "transition_counter_max",
    "preload_argv",
)
_UNSUPPORTED = ("preload", "idle_timeout", "jupyter")


class Scheduler(Server):
    """The server that holds the task graph and hands tasks to workers.

    Every cluster starts one for you, and so does the command ``tidemill scheduler``. To run one
    yourself, await it or use ``async with``.

    Parameters
    ----------
    host
        The address to listen on, with or without a port. By default only this machine can reach
        the scheduler; ``"0.0.0.0"`` listens on every interface.
    port
        The port to listen on. By default it is the one in ``host``, or else a free one.
    dashboard_address
        Where the dashboard is served: a port, ``":8787"`` or ``"host:port"``. If the port is taken,
        a free one is used. By default there is no dashboard.
    scheduler_file
        A file to write the scheduler's addresses and secret to, for clients and workers on other
        machines. Only you can read it, since whoever has the secret can run code as you. Give a
        list to have several written. They are removed when the scheduler closes.
    interface
        A network interface to listen on, such as ``"ib0"``, in place of ``host``.
    protocol
        ``"tcp"``, the default, or ``"tls"``, which encrypts connections on this machine too.
    security
        Whether connections use mutual TLS, with a certificate that is made for this scheduler. By
        default they do if other machines can reach it. Peers must prove the secret either way.
        A ``Security`` object counts as True if it asks for encryption.
    contact_address
        The address, or a list of addresses, at which others should try to reach the scheduler. By
        default they try each address that it listens on.
    dashboard
        True serves the dashboard on port 8787 if there is no ``dashboard_address``.
    allowed_failures
        How often a task may crash its worker and still run again. The default is the setting
        ``scheduler.allowed-failures``, 3.
    worker_ttl
        How long a node or a client may be silent before it is given up. The default is the setting
        ``scheduler.worker-ttl``, 5 minutes.
    run_directory
        A folder in which results are recorded, so that a program that was killed can resume.
        By default nothing is recorded.
    plugins
        Instances of ``SchedulerPlugin`` to start with. By default there are none.
    **options
        Options of dask's that mean nothing here, such as ``validate``, are ignored.

    Attributes
    ----------
    extensions, handlers
        Two dicts for code from ``client.run_on_scheduler``. A function that it puts in
        ``handlers`` can be called as ``await client.scheduler.name(**keywords)``.

    Raises
    ------
    ValueError
        If a value cannot be read.
    TypeError
        If a keyword is unknown.
    NotImplementedError
        For another protocol, or an option of dask's that Tidemill lacks and that would matter,
        such as ``idle_timeout``.

    Examples
    --------
    >>> import asyncio
    >>> async def main():
    ...     async with Scheduler() as scheduler, Worker(scheduler.address, nthreads=1):
    ...         async with Client(scheduler.address, asynchronous=True) as client:
    ...             return await client.submit(sum, [1, 2, 3])
    >>> asyncio.run(main())
    6
    """

    def __init__(
        self,
        host: str | None = None,
        port: int | None = None,
        dashboard_address: str | int | None = None,
        *,
        scheduler_file: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        interface: str | None = None,
        protocol: str | None = None,
        security: bool | Security | None = None,
        contact_address: str | Sequence[str] | None = None,
        dashboard: bool | None = None,
        allowed_failures: int | None = None,
        worker_ttl: Duration | None = None,
        run_directory: str | os.PathLike[str] | None = None,
        plugins: Iterable[SchedulerPlugin] = (),
        **options: Any,
    ) -> None:
        super().__init__()
        check_foreign_options("Scheduler", options, _HARMLESS, _UNSUPPORTED)
        scheme = (protocol or "tcp").removesuffix("://")
        if scheme not in ("tcp", "tls", "inproc"):
            raise NotImplementedError(
                f"protocol={protocol!r} is not supported. Use 'tcp' or 'tls'."
            )
        security = asks_for_encryption(security)
        self._settings = settings = load()
        named_host, named_port = split_address(host or "", default_port=0)
        self._host = interface_address(interface) if interface else named_host or LOOPBACK
        self._port = named_port if port is None else split_address(f":{port}")[1]
        if dashboard and dashboard_address is None:
            dashboard_address = ":8787"
        wants_dashboard = dashboard_address is not None and dashboard_address is not False
        self._dashboard_at = (
            split_address(dashboard_address or 0, 8787) if wants_dashboard else None
        )
        if isinstance(scheduler_file, str | os.PathLike):
            scheduler_file = [scheduler_file]
        self._scheduler_files = list(scheduler_file or ())
        self._run_directory: RunDirectory | None = None
        self._recorder: Recorder | None = None
        self._operator: Operator | None = None
        self._keeping: KeepingService | None = None
        if run_directory is not None:
            from tidemill.scheduler.recording.run_directory import (
                RunDirectory,  # SQLite is slow to import.
            )

            self._run_directory = RunDirectory(run_directory)
        self._worker_ttl = settings.resolve("scheduler.worker-ttl", worker_ttl, "worker_ttl")
        self._saturation: float = settings["scheduler.worker-saturation"]
        rules = Rules(
            settings.resolve("scheduler.allowed-failures", allowed_failures, "allowed_failures"),
            self._saturation,
            settings["scheduler.unknown-task-duration"],
            settings["scheduler.default-task-durations"],
            settings["scheduler.inline-budget"],
            settings["scheduler.spill-quota"],
            settings["scheduler.memory-ceiling"],
        )
        self._state = SchedulerState(rules)
        self._view = SchedulerView(self._state, settings["worker.memory.target"])
        encrypted = (
            (scheme == "tls" or not is_loopback(self._host)) if security is None else security
        )
        self._credentials = Credentials.generate(make_identity() if encrypted else b"")
        contacts = [contact_address] if isinstance(contact_address, str) else contact_address
        self._contacts = [split_address(each, default_port=0) for each in contacts or ()]
        self._listener = Listener(self._credentials, self._admit)
        self._nodes: dict[str, NodeSession] = {}
        self._running_driver: SchedulerDriver | None = None
        self._files: ConnectionFiles | None = None
        self._dashboard: Dashboard | None = None
        self._dashboard_link = ""
        self._history: RunHistory  # Once it has started.
        self._last_history_page: pages.Page | None = None
        self._has_ended = False
        self._first_plugins = list(plugins or ())
        self._hooks = Background(logger)
        self._plugins = SchedulerPlugins(self, self._hooks)
        self.extensions: dict[str, Any] = {}
        self.handlers: dict[str, Callable[..., Any]] = {}

    @property
    def address(self) -> str:
        """The address to give to a ``Client`` or a ``Worker``, once the scheduler has started."""
        return self._driver.state.replicas.spill.source.address

    @property
    def workers(self) -> Mapping[str, WorkerState]:
        """A read-only view of the connected workers, by address."""
        return MappingProxyType(self._state.roster.workers)

    @property
    def tasks(self) -> Mapping[Key, Task]:
        """A read-only view of the tasks that the scheduler knows, by key."""
        return MappingProxyType(self._state.graph.tasks)

    @property
    def id(self) -> str:
        """What tells this scheduler from any other."""
        return f"Scheduler-{self._credentials.cluster_id.hex()}"

    @property
    def plugins(self) -> Mapping[str, Any]:
        """A read-only view of its plugins, by name."""
        return MappingProxyType(self._plugins.of)

    def add_plugin(self, plugin: Any, *, idempotent: bool = False, name: str | None = None) -> None:
        """Add a ``SchedulerPlugin``. Unlike ``client.register_plugin``, this does not start it.

        Parameters
        ----------
        plugin, idempotent, name
            As for ``Client.register_plugin``.
        """
        name = checked_name(plugin, name)
        if not (idempotent and name in self.plugins):
            self._plugins.of[name] = plugin

    def remove_plugin(self, name: str) -> None:
        """Remove a plugin, without closing it.

        Parameters
        ----------
        name
            Its key in ``plugins``. If there is none, that is a ``ValueError``.
        """
        self._plugins.take(name)

    def log_event(self, topic: str | Sequence[str], msg: Any) -> None:
        """Do what ``client.log_event`` does, from a plugin or from ``run_on_scheduler``.

        Parameters
        ----------
        topic, msg
            As for ``Client.log_event``.
        """
        self._driver.topics.log(topics_of(topic), pack_event(msg))

    def get_events(self, topic: str) -> tuple[tuple[float, Any], ...]:
        """Return the times and messages of a topic's latest events.

        Parameters
        ----------
        topic
            Its name.
        """
        events = self._driver.topics.events.get(topic, ())
        return tuple((when, unpack_event(packed)) for when, packed in events)

    @property
    def allowed_failures(self) -> int:
        """How often a task may crash its worker and still run again. You can change it."""
        return self._state.blame.allowed_failures

    @allowed_failures.setter
    def allowed_failures(self, value: int) -> None:
        key = "scheduler.allowed-failures"
        self._state.blame.allowed_failures = self._settings.resolve(key, value, "allowed_failures")

    @property
    def WORKER_SATURATION(self) -> float:
        """How far short tasks are sent ahead to busy workers. You can change it.

        It starts as the setting ``scheduler.worker-saturation``. At 1, one task is sent at a time.
        """
        return self._saturation

    @WORKER_SATURATION.setter
    def WORKER_SATURATION(self, value: float) -> None:
        key = "scheduler.worker-saturation"
        self._saturation = self._settings.resolve(key, value, "WORKER_SATURATION")
        self._state.placement.batcher.set_saturation(self._saturation)

    def adaptive_target(self, target_duration: Duration | None = None) -> int:
        """Return how many workers would finish the tasks that can run in a given time.

        This is the rule that ``adapt(target_duration=...)`` follows. It divides the estimated time
        of all runnable and running tasks by the duration, but never counts more threads than tasks.
        Tasks that wait for their inputs are left out.

        Parameters
        ----------
        target_duration
            The time in which the work should be done. The default is the setting
            ``adaptive.target-duration``, or else 5 s.

        Returns
        -------
        int
            The number of workers.
        """
        settings = self._settings
        seconds = settings.resolve("adaptive.target-duration", target_duration, "target_duration")
        provider = self._running_driver.provider if self._running_driver else None
        threads, counts = provider.main_pool() if provider else (1, None)
        seconds = seconds or DEFAULT_TARGET_SECONDS
        wanted = self._view.base_target(time.monotonic(), seconds, threads, counts)
        return self._view.with_room_in_memory(wanted)

    def __repr__(self) -> str:
        where = self.address if self._running_driver else "not started"
        return f"<Scheduler {where}, workers: {len(self.workers)}, tasks: {len(self.tasks)}>"

    @property
    def _driver(self) -> SchedulerDriver:
        if self._running_driver is None:
            raise RuntimeError("This scheduler has not started. Await it, or its cluster, first.")
        return self._running_driver

    @property
    def _own_address(self) -> str:
        """The address for peers on this machine."""
        return self._address_at(own_host(self._host))

    def _address_at(self, host: str, port: int = 0) -> str:
        return join_address(host, port or self._listener.port, bool(self._credentials.tls))

    def _serve_campaign(self, directory: RunDirectory, operator: Operator) -> None:
        """Call before it starts. The directory is open, and its owner closes it."""
        self._run_directory, self._operator = directory, operator
        # The workers of an earlier scheduler know only its secret.
        earlier = operator.journal.note("credentials")
        if earlier and bool(earlier[2]) == bool(self._credentials.tls):
            self._credentials = Credentials(*earlier)
            self._listener = Listener(self._credentials, self._admit)
        operator.journal.put_note("credentials", self._credentials)

    async def _start(self) -> None:
        settings = self._settings
        if self._run_directory is not None and self._operator is None:
            await _to_the_end(asyncio.to_thread(self._run_directory.open))
        store = self._open_store()
        heartbeat = min(_HEARTBEAT_SECONDS, (self._worker_ttl or math.inf) / 4)
        self._running_driver = driver = SchedulerDriver(
            self._state, store, heartbeat, settings["worker.output-rate"], self._close_soon
        )
        self._history = history = RunHistory(driver)
        if self._run_directory is not None:
            from tidemill.scheduler.recording.recorder import Recorder

            self._recorder = Recorder(driver, self._run_directory, self._credentials)
        if self._operator is not None:
            from tidemill.scheduler.keeping.service import KeepingService

            self._keeping = KeepingService(history, self._operator, self._identity)
            self._keeping.start()
        await self._listener.start(self._host, self._port)
        self._state.replicas.spill.source = store.source(self._listener.address)
        if not is_loopback(self._host) and not self._credentials.tls:
            text = f"{self.address} is open to the network: authenticated, but not encrypted."
            driver.record(None, text, logging.WARNING)
        if self._dashboard_at is not None:
            page, find = (functools.partial(each, history) for each in (pages.page, pages.found))
            feed = Feed(self._status_page, page, find, self._history_page, pages.PAGES)
            self._dashboard = Dashboard(feed, *self._dashboard_at)
            self._dashboard_link = self._dashboard.publish(settings["dashboard.link"])
        places = self._contacts or [(host, 0) for host in candidate_hosts(self._host)]
        addresses = [self._address_at(*place) for place in places]
        self._files = ConnectionFiles(addresses, self._credentials, self._scheduler_files)
        if self._worker_ttl:
            driver.background.repeat(self._give_up_silent_nodes, driver.break_down)
        if is_in_memory(store.folder):
            driver.background.spawn(self._warn_of_store_in_memory(store.folder))
        driver.listeners.append(self._plugins.on_change)
        driver.topics.on_event = self._plugins.on_event
        for plugin in self._first_plugins:
            await self._plugins.add(plugin, None, False)

    def _open_store(self) -> Store:
        if self._operator is not None:
            folder = self._operator.journal.path.with_name(campaigns.STORE)
            folder.mkdir(exist_ok=True)
            return Store(None, str(folder), self._credentials)
        chosen = self._settings["scheduler.spill-directory"]
        shared = self._settings["temporary-directory"]
        try:
            return Store("scheduler", chosen or shared, self._credentials)
        except OSError as error:
            if chosen or not shared:
                raise
            # Sites set it to a disk that only the compute nodes have.
            logger.warning(
                "The scheduler cannot use temporary-directory, %s (%s), and uses the system's. "
                "Set scheduler.spill-directory to give it a folder of its own.",
                shared,
                os.strerror(error.errno or 0),
            )
            return Store("scheduler", None, self._credentials)

    async def _warn_of_store_in_memory(self, folder: str) -> None:
        meter, stored = FolderMeter(folder, _STORE_LOOK_SECONDS), 0
        while stored < NOTABLE_SHARE * memory_bytes():
            stored = await meter.next_size()
        self._driver.notify(
            f"The scheduler keeps {format_size(stored)} of values in {os.path.dirname(folder)}, "
            "which is in memory. Set scheduler.spill-directory to a folder on a disk."
        )

    async def _close(self) -> None:
        await self._plugins.close()
        await self._hooks.close()
        if recorder := self._recorder:
            self._recorder = None
            await recorder.close()
        if self._run_directory is not None and self._operator is None:
            self._run_directory.close()
        if self._files is not None:
            self._files.remove()
        if self._running_driver is None:
            return
        driver = self._running_driver
        self._keep_history_page()
        if self._keeping is not None:
            self._keeping.close()
        driver.closing = True
        driver.broadcast.close()
        driver.check_waiters()
        for channel in [*driver.clients, *(driver.channels[node] for node in driver.silence)]:
            channel.send(Goodbye())
            channel.close()
        if self._dashboard is not None:
            await self._dashboard.close()
        await self._listener.close()
        await driver.background.close()
        await driver.store.close()
        self._state.roster.workers.clear()
        self._state.graph.tasks.clear()
        driver.freezer.update(0)

    def _history_page(self) -> pages.Page | None:
        """The whole run, as it stands or as it ended."""
        page = self._last_history_page
        if self._running_driver is not None and not self._has_ended:
            page = pages.whole(self._history, has_ended=False)
        return page and pages.with_runs(page, self._history.log)

    def _keep_history_page(self) -> None:
        try:
            page = pages.whole(self._history, has_ended=True)
            # A campaign's tasks stay, for when it is started again.
            self._last_history_page = page if self._keeping else pages.with_the_rest_cancelled(page)
        except Exception:  # Nothing may keep a cluster from closing.
            logger.exception("The run's history could not be kept for report()")
        self._has_ended = True

    def _connect_locally(self) -> Channel:
        """A client's channel, for a client on this scheduler's own loop."""
        ours, theirs = LocalChannel.pair()
        ours.attach(self._admit_client(ours))
        return theirs

    def _admit_client(self, channel: Channel) -> ClientSession:
        return ClientSession(self._driver, channel, self)

    def _admit(self, channel: Channel, first: object) -> Receiver | None:
        hello = HELLOS.parse(first)
        if self._driver.closing:
            if isinstance(hello, ClientHello | NodeHello):
                channel.send(Goodbye())
            return None
        if isinstance(hello, ClientHello | SlotHello) and self._worker_ttl:
            channel.end_when_cut(self._worker_ttl)
        match hello:
            case ClientHello():
                return self._admit_client(channel)
            case NodeHello(source):
                if earlier := self._nodes.get(source.address):  # Only it had noticed their loss.
                    self._driver.hang_up_on(earlier.node, "lost contact together with its node")
                    return None
                recovery = self._keeping.recovery if self._keeping else None
                session = NodeSession(self._driver, channel, hello, recovery)
                self._nodes[source.address] = session
                channel.ended.add_done_callback(lambda _: self._nodes.pop(source.address, None))
                return session
            case SlotHello(info):
                if info.node not in self._state.nodes:  # It went while the worker was starting.
                    return None
                # Sooner than the listener would stop, so that clients and values still get through.
                if open_files.make_room() < 2 * SPARE_FILES:
                    self._refuse_for_files(self._nodes[info.node], info.address)
                    return None
                return self._nodes[info.node].admit_slot(channel, hello)
            case FilesHello():
                conversation = Conversation(channel)
                self._driver.background.spawn(serve_files(conversation))
                return conversation
            case GetBlob() | GetParts() | PutBlob() | RelayBlob():
                return self._driver.store.serve(channel, hello)
            case _:
                assert_never(hello)

    def _refuse_for_files(self, session: NodeSession, worker: str) -> None:
        shortage = open_files.describe_shortage(
            "The scheduler", "use fewer worker threads in all, since each takes one file"
        )
        self._driver.notify_once(f"No more workers can join. {shortage}.")
        self._driver.channels[session.node].send(WorkerRefused(worker, shortage))

    def _identity(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "address": self.address,
            "services": {"dashboard": self._dashboard.port} if self._dashboard else {},
            "dashboard_link": self._dashboard_link,
            "run_directory": self._run_directory and str(self._run_directory.path),
            "is_campaign": self._operator is not None,
            **reports.totals(self._state),
        }

    def _info(self) -> dict[str, Any]:
        return reports.scheduler_info(self._state, self._identity())

    def _status_page(self) -> dict[str, Any]:
        return {"address": self.address, "status": self.status.value, **reports.status(self._state)}

    async def _give_up_silent_nodes(self) -> None:
        # Silence is counted in our own ticks, so a pause of this loop is not held against nodes.
        driver, tick, ttl = self._driver, self._driver.heartbeat, self._worker_ttl
        await asyncio.sleep(tick)
        for node in list(driver.silence):
            driver.silence[node] += tick
            if driver.silence[node] > ttl:
                text = f"Giving up the node {node.source.address}: silent for {ttl:g} s."
                driver.record(None, text, logging.WARNING)
                driver.hang_up_on(node, f"lost contact together with its node for {ttl:g} s")


async def _to_the_end(work: Awaitable[None]) -> None:
    """A thread cannot be cancelled, so whoever cleans up after it must come later."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
