"""The part of a client that finds its scheduler, stays connected and lets go."""

import asyncio
import contextlib
import os
from typing import Any

from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.session import Session
from tidemill.cluster.base import Cluster
from tidemill.cluster.local import LocalCluster
from tidemill.config.settings import load
from tidemill.protocol.wire import liveness
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.loops import running_loop
from tidemill.runtime.service import Service
from tidemill.worker.executor.setup import dask_settings

_FLUSH_SECONDS = 10.0


class Connection(Service):
    def __init__(
        self,
        target: Any,
        scheduler_file: str | os.PathLike[str] | None,
        cluster_options: dict[str, Any],
        *,
        asynchronous: bool,
        loop: Any,
        timeout: Any,
    ) -> None:
        settings = load()
        self._timeout: float = settings.resolve("comm.timeouts.connect", timeout, "timeout")
        self._silence: float = settings["scheduler.worker-ttl"] or liveness.DEFAULT_SECONDS
        self._session = Session(settings["temporary-directory"])
        read_sources_again()
        self._callbacks = Callbacks()
        self._cluster: Cluster | None = target if isinstance(target, Cluster) else None
        self._rendezvous = None if self._cluster else _rendezvous_for(target, scheduler_file)
        self._owns_cluster = self._cluster is None and self._rendezvous is None
        self._cluster_options = cluster_options
        if cluster_options and not self._owns_cluster:
            raise ValueError(
                f"Unexpected keyword arguments: {sorted(cluster_options)}. They are for the "
                "LocalCluster that a Client starts when it is given no cluster or address."
            )
        if self._cluster is not None and self._cluster._aio is not None:
            asynchronous = asynchronous or self._cluster._aio is running_loop()
        super().__init__(asynchronous, loop)
        self._share_dask_settings()

    @property
    def cluster(self) -> Any:
        """The cluster that this client was given or started; None if it was given an address."""
        if self._closing is None:
            self._ensure_started()
        return self._cluster

    @property
    def status(self) -> str:
        if self._closing is not None:
            return "closed" if self._closing.done() else "closing"
        if not self._session.ended:
            self._ensure_started()
        return (
            "closed"
            if self._session.ended
            else "running"
            if self._session.is_open
            else "connecting"
        )

    @property
    def dashboard_link(self) -> str:
        self._ensure_started()
        return str(self._session.identity.get("dashboard_link", ""))

    def shutdown(self) -> Any:
        """Close this client if it is still open, and then the scheduler and all its workers."""
        self._check_not_inherited()
        services: list[Service] = [self]
        if self._rendezvous is not None:
            services.append(_Terminator(self._rendezvous, self.asynchronous))
        elif self._cluster is not None:
            services.append(self._cluster)
        if self.asynchronous:
            return asyncio.ensure_future(_close_in_turn(services))
        for service in services:
            service.close()
        return None

    def _share_dask_settings(self) -> None:
        """Only with this program's own cluster. On another, they would reach others' tasks."""
        if self._cluster is not None and (settings := dask_settings.current_settings()):
            earlier = (
                self._cluster._dask_settings if isinstance(self._cluster, LocalCluster) else {}
            )
            self._session.outbox.send(("set_up", *dask_settings.setup_for(earlier | settings)))

    def _require_open(self) -> None:
        self._session.check_not_ended()
        self._ensure_started()

    def _bind(self, loop: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
        """Live on the cluster's loop, where a channel needs no socket."""
        cluster = self._cluster
        if self._aio is None and cluster is not None and self._given_loop is None:
            if cluster._closing is not None:
                raise RuntimeError(f"{cluster!r} is closed. Start a new cluster.")
            cluster._asynchronous |= self._asynchronous and cluster._aio is None
            loop = cluster._bind(cluster._given_loop or loop)
        return super()._bind(loop)

    async def _start(self) -> None:
        if self._owns_cluster:
            self._cluster = LocalCluster(asynchronous=True, **self._cluster_options)
            self._cluster._asynchronous = self._asynchronous
        rendezvous = self._rendezvous
        if self._cluster is not None:
            await asyncio.wrap_future(self._cluster._begin_start())
            scheduler = self._cluster._own_scheduler
            if scheduler is not None and self._cluster._aio is self._aio:
                channel = scheduler._connect_locally()
                return await self._session.open(
                    channel, scheduler._own_address, scheduler._credentials
                )
            if scheduler is None:
                rendezvous = Rendezvous(self._cluster.scheduler_address)
            else:
                rendezvous = Rendezvous(scheduler._own_address, None, scheduler._credentials)
        assert rendezvous is not None
        socket_channel = await rendezvous.connect(self._timeout)
        socket_channel.end_when_cut(self._silence)
        socket_channel.send(("client",))
        assert rendezvous.credentials is not None
        return await self._session.open(socket_channel, rendezvous.address, rendezvous.credentials)

    async def _close(self) -> None:
        if self._session.is_open and not self._owns_cluster:
            # Fire-and-forget tasks that were only just submitted must still get there.
            with contextlib.suppress(OSError):
                barrier = asyncio.wrap_future(self._session.ask("barrier"))
                await asyncio.wait_for(barrier, _FLUSH_SECONDS)
        await self._session.close()
        await self._callbacks.close()
        if self._owns_cluster and self._cluster is not None:
            await self._cluster.close()

    def _closed_unstarted(self) -> None:
        self._session.end("the client was closed")
        self._callbacks.stop()


class _Terminator(Service):
    """Closing this closes a scheduler that runs elsewhere, if it is still there."""

    def __init__(self, rendezvous: Rendezvous, asynchronous: bool) -> None:
        super().__init__(asynchronous, None)
        self._rendezvous = rendezvous
        self._built = True
        self._begin_start()

    async def _close(self) -> None:
        with contextlib.suppress(OSError):
            channel = await self._rendezvous.connect(timeout=1.0)
            channel.send(("client",), ("ask", 0, "shutdown", ()))
            await asyncio.wait([channel.ended], timeout=_FLUSH_SECONDS)
            channel.abort()


async def _close_in_turn(services: list[Service]) -> None:
    for service in services:
        service._asynchronous = True
        await service.close()


def _rendezvous_for(target: Any, scheduler_file: Any) -> Rendezvous | None:
    if isinstance(target, Rendezvous):
        return target
    if target is None:
        return None if scheduler_file is None else Rendezvous("", scheduler_file)
    address = getattr(target, "scheduler_address", None) or getattr(target, "address", target)
    if not isinstance(address, str):
        raise TypeError(f"A Client needs a cluster or an address as text, not {target!r}.")
    return Rendezvous(address, scheduler_file)
