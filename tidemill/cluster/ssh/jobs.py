"""An ssh cluster's jobs. Each runs its workers on whichever host is free and works.

A job fails only if no host works. The provisioner would otherwise give up the whole pool for the
sake of one machine.
"""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tidemill.cluster.core.plan import worker_names
from tidemill.cluster.ssh.faults import Fault
from tidemill.cluster.ssh.hosts import Host, HostTable
from tidemill.cluster.ssh.logins import Login
from tidemill.cluster.ssh.session import Session
from tidemill.protocol.connections.ssh_node import NodeOptions, RunNode
from tidemill.runtime.server import Server
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import Log, Membership, Node, NodeLeft, Notify, SchedulerEvent

_LOG_BYTES = 2**16


class Lab:
    """What the jobs share: the hosts, their logs, and the scheduler."""

    def __init__(
        self, logins: Sequence[Login], workers: int, options: NodeOptions, silence: float
    ) -> None:
        self.table, self.options = HostTable(logins), options
        self.group = {"group": [f"-{n}" for n in range(workers)]} if workers > 1 else {}
        self.jobs: set[SSHJob] = set()
        self.logs: dict[str, bytes] = {}
        self._silence = silence
        self._has_changed = asyncio.Event()

    def attach(self, port: LivePort) -> None:
        self.port = port
        port.subscribe(self._on_event)

    def open(self, host: Host, names: Sequence[Hashable]) -> Session:
        address, credentials, _ = self.port.local_access()
        sharers = len(names) * self.table.sharers(host)
        order = RunNode(address, credentials, names, sharers, self._silence, self.options)
        return Session(host.login, order, functools.partial(self._log, host.login.host))

    async def take(self) -> Host:
        while not (host := self.table.take(now := time.monotonic())):
            if breakdown := self.table.breakdown(now):
                raise RuntimeError(breakdown)
            await self._next_change(self.table.next_try(now) - now)
        return host

    def came_up(self, host: Host) -> None:
        self.table.came_up(host)
        self.announce_change()

    def failed(self, host: Host, fault: Fault) -> None:
        is_news = host.fault is None or host.fault.may_pass != fault.may_pass
        self.table.failed(host, fault, now := time.monotonic())
        self.give_back(host)
        if breakdown := self.table.breakdown(now):
            raise RuntimeError(breakdown)
        if is_news:
            self.port.obey([Notify(f"{fault.text} It will be tried again.", once=False)])

    def give_back(self, host: Host) -> None:
        self.table.give_back(host)
        self.announce_change()

    def forgive(self) -> None:
        self.table.forgive()
        self.announce_change()

    def announce_change(self) -> None:
        self._has_changed.set()
        self._has_changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._next_change(math.inf)

    async def _next_change(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._has_changed.wait()

    def _on_event(self, event: SchedulerEvent) -> None:
        for job in self.jobs if isinstance(event, Membership | NodeLeft) else ():
            job._on_event(event)

    def _log(self, host: str, data: bytes) -> None:
        self.logs[host] = (self.logs.get(host, b"") + data)[-_LOG_BYTES:]


class SSHJob(Server):
    """The workers of one host. ``host`` is empty while it waits for one."""

    def __init__(self, scheduler_address: str, name: Any, lab: Lab) -> None:
        super().__init__()
        self.name, self._lab = name, lab
        self._names = worker_names(name, lab.group)
        self._host: Host | None = None
        self._session: Session | None = None
        self._node: Node | None = None
        self._fault = ""

    @property
    def host(self) -> str:
        return self._host.login.host if self._host else ""

    def __repr__(self) -> str:
        return f"<SSHJob {self.name!r} on {self.host or 'no host'}, {self.status.value}>"

    async def _start(self) -> None:
        self._lab.jobs.add(self)
        while True:
            self._host = host = await self._lab.take()
            if (fault := await self._try(host)) is None:
                return
            self._host = None
            self._lab.failed(host, fault)

    async def _try(self, host: Host) -> Fault | None:
        self._joined = asyncio.get_running_loop().create_future()
        self._node, self._awaited = None, set(self._names)
        try:
            self._session = session = self._lab.open(host, self._names)
        except OSError as error:
            return Fault(f"ssh could not be run for {self.host}: {error}.", may_pass=True)
        # The node has the timeout for each of its steps, and then says what it was waiting for.
        seconds = host.login.connect_seconds + 2 * self._lab.options.timeout
        either = [self._joined, session.ended]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not self._joined.done():
            if not session.ended.done():
                session.kill()
            await session.close()
            return session.fault
        self._lab.came_up(host)
        self._lab.port.obey([Log(self.name, f"Job {self.name!r} runs on {self.host}.")])
        session.ended.add_done_callback(lambda _: self._close_soon())
        return None

    async def _close(self) -> None:
        self._lab.jobs.discard(self)
        if (session := self._session) is not None:
            await session.close()
        host, self._host = self._host, None
        if host is None:
            return
        if host.is_up and session is not None and session.status != 0:
            words = "" if session.status is None else f": {session.last_words}"
            self._fault = f"The connection with {host.login.host} was lost{words}"
        self._lab.give_back(host)

    def _on_event(self, event: SchedulerEvent) -> None:
        match event:
            case Membership(worker, "joined") if self._session and worker.name in self._awaited:
                self._node = worker.node
                self._session.lead_to(worker.node.source.address)
                self._awaited.remove(worker.name)
                if not self._awaited:
                    self._joined.set_result(None)
            case NodeLeft(node, was_silent=True) if self._session and node is self._node:
                self._session.kill()
