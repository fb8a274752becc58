"""How a client finds its scheduler, or starts one, and how it lets go of it."""

import asyncio
import contextlib
import os
import time
from typing import TYPE_CHECKING, Any

from tidemill.client.session.session import Session
from tidemill.cluster.base import Cluster
from tidemill.cluster.local import LocalCluster
from tidemill.config.settings import load
from tidemill.model.campaigns import names_a_folder
from tidemill.protocol.connections.client import AddSetup, Ask, StandIn
from tidemill.protocol.connections.hello import ClientHello
from tidemill.protocol.connections.questions import Barrier, Shutdown
from tidemill.protocol.pickling import dumps
from tidemill.protocol.wire import liveness
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.protocol.wire.security import asks_for_encryption
from tidemill.runtime import stand_in
from tidemill.runtime.service import Service
from tidemill.worker.task.setup import dask_settings

if TYPE_CHECKING:
    from tidemill.campaign.folder import Folder
    from tidemill.client.session.attached import AttachedSession

_FLUSH_SECONDS = 10.0


class Connection:
    def __init__(
        self,
        target: Any,
        scheduler_file: str | os.PathLike[str] | None,
        cluster_options: dict[str, Any],
        timeout: Any,
        keep: bool | None,
    ) -> None:
        settings = load()
        self.timeout: float = settings.resolve("comm.timeouts.connect", timeout, "timeout")
        self._silence: float = settings["scheduler.worker-ttl"] or liveness.DEFAULT_SECONDS
        self.cluster: Cluster | None = target if isinstance(target, Cluster) else None
        self.attached: AttachedSession | None = None
        self._rendezvous: Rendezvous | None
        self._bare_word = target if isinstance(target, str) and ":" not in target else ""
        if names_a_folder(target):
            from tidemill.campaign.folder import Folder
            from tidemill.client.session import attached

            self.attached = attached.AttachedSession(
                settings["temporary-directory"], Folder(target), keep is not False, self._silence
            )
            self.session: Session = self.attached
            self._rendezvous = self.attached.rendezvous
        elif keep:
            raise ValueError(
                "Only a campaign can keep tasks. Give its folder, as in Client('camp')."
            )
        else:
            self.session = Session(settings["temporary-directory"])
            self._rendezvous = None if self.cluster else _rendezvous_for(target, scheduler_file)
        self._owns_cluster = self.cluster is None and self._rendezvous is None
        self._cluster_options = cluster_options
        # A plain True has always left it to the connection file.
        security = None if self._owns_cluster else cluster_options.pop("security", None)
        self._needs_encryption = security is not True and asks_for_encryption(security)
        if cluster_options and not self._owns_cluster:
            raise ValueError(
                f"Unexpected keyword arguments: {sorted(cluster_options)}. They are for the "
                "LocalCluster that a Client starts when it is given no cluster or address."
            )

    def scheduler_service(self, asynchronous: bool) -> Service | None:
        """What must be closed for the scheduler and its workers to end."""
        if self._rendezvous is not None:
            return _RemoteScheduler(self._rendezvous, asynchronous)
        return self.cluster

    def share_dask_settings(self) -> None:
        """Only with this program's own cluster. On another, they would reach others' tasks."""
        if self.cluster is not None and (settings := dask_settings.current_settings()):
            earlier = self.cluster._dask_settings if isinstance(self.cluster, LocalCluster) else {}
            self.session.outbox.send(AddSetup(*dask_settings.setup_for(earlier | settings)))

    def share_stand_in(self) -> None:
        if stand_in.is_installed:
            self.session.outbox.send(StandIn(stand_in.worker_setup, stand_in.shares_inputs))

    def share_paths(self) -> None:
        """A campaign may have been started far from the modules that this program's tasks use."""
        if self.attached is None:
            return
        # Other clients start sooner without these.
        from tidemill.cluster.options.request import user_paths
        from tidemill.worker.task.setup.paths import importable_from

        for path in user_paths():
            call = dumps((importable_from, (path,), {}, True))
            self.session.outbox.send(AddSetup(f"the path {path!a}", call))

    async def open(self, asynchronous: bool) -> None:
        if self._owns_cluster:
            self.cluster = LocalCluster(asynchronous=True, **self._cluster_options)
            self.cluster._asynchronous = asynchronous
        rendezvous = self._rendezvous
        if self.cluster is not None:
            await asyncio.wrap_future(self.cluster._begin_start())
            scheduler = self.cluster._own_scheduler
            if scheduler is not None and self.cluster._aio is asyncio.get_running_loop():
                channel = scheduler._connect_locally()
                return await self.session.open(
                    channel, scheduler._own_address, scheduler._credentials
                )
            if scheduler is None:
                rendezvous = Rendezvous(self.cluster.scheduler_address)
            else:
                rendezvous = Rendezvous(scheduler._own_address, None, scheduler._credentials)
        assert rendezvous is not None
        if self.attached is None:
            try:
                socket_channel = await rendezvous.connect(self.timeout)
            except TimeoutError as error:
                if self._bare_word:
                    error.add_note(
                        f"Nor is there a campaign in {os.path.abspath(self._bare_word)}."
                    )
                raise
        else:
            socket_channel = await self._find_campaign(self.attached.folder, rendezvous)
        assert rendezvous.credentials is not None
        if self._needs_encryption and not rendezvous.credentials.tls:
            socket_channel.abort()
            raise RuntimeError(
                f"Security has encryption required, but {rendezvous.address} does not encrypt its "
                "connections. Start that cluster with security=True."
            )
        socket_channel.end_when_cut(self._silence)
        socket_channel.send(ClientHello())
        return await self.session.open(socket_channel, rendezvous.address, rendezvous.credentials)

    async def _find_campaign(self, folder: "Folder", rendezvous: Rendezvous) -> SocketChannel:
        """Its scheduler may be just starting."""
        folder.check()
        deadline = time.monotonic() + self.timeout
        channel = await rendezvous.keep_trying(
            lambda: folder.is_in_use() and time.monotonic() < deadline
        )
        if channel is None:
            raise folder.absence()
        return channel

    async def close_session(self) -> None:
        if self.attached is not None:
            try:
                await self.attached.until_saved(self.timeout)
            finally:
                await self.session.close()
            return
        if self.session.is_open and not self._owns_cluster:
            # Fire-and-forget tasks that were only just submitted must still get there.
            with contextlib.suppress(OSError):
                barrier = asyncio.wrap_future(self.session.ask(Barrier()))
                await asyncio.wait_for(barrier, _FLUSH_SECONDS)
        await self.session.close()

    async def close_own_cluster(self) -> None:
        if self._owns_cluster and self.cluster is not None:
            await self.cluster.close()


class _RemoteScheduler(Service):
    """Closing this closes a scheduler that runs elsewhere, if it is still there."""

    def __init__(self, rendezvous: Rendezvous, asynchronous: bool) -> None:
        super().__init__(asynchronous, None)
        self._rendezvous = rendezvous
        self._built = True
        self._begin_start()

    async def _close(self) -> None:
        with contextlib.suppress(OSError):
            channel = await self._rendezvous.connect(timeout=1.0)
            channel.send(ClientHello(), Ask(0, Shutdown()))
            await asyncio.wait([channel.ended], timeout=_FLUSH_SECONDS)
            channel.abort()


def _rendezvous_for(target: Any, scheduler_file: Any) -> Rendezvous | None:
    if isinstance(target, Rendezvous):
        return target
    if target is None:
        return None if scheduler_file is None else Rendezvous("", scheduler_file)
    address = getattr(target, "scheduler_address", None) or getattr(target, "address", target)
    if not isinstance(address, str):
        raise TypeError(f"A Client needs a cluster or an address as text, not {target!r}.")
    return Rendezvous(address, scheduler_file)
