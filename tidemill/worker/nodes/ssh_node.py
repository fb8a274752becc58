"""A node that ssh has started. It lasts no longer than its cluster can be heard."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import socket
import sys
from collections.abc import Awaitable

from tidemill.config.settings import load
from tidemill.protocol.connections.ssh_node import GREETING, TO_SSH_NODE, NodeOptions, RunNode
from tidemill.protocol.tunnel import Tunnel
from tidemill.protocol.wire import detours, liveness
from tidemill.protocol.wire.address import LOOPBACK, interface_address, listening_socket
from tidemill.protocol.wire.framing import HEADER, body_size, decode_body
from tidemill.protocol.wire.handshake import VERSION, Credentials
from tidemill.protocol.wire.network import connect_once
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.background import Background
from tidemill.runtime.machine import core_count, memory_bytes
from tidemill.worker.nodes.standalone import StandaloneNode
from tidemill.worker.shared.environment import current_environment
from tidemill.worker.shared.options import worker_shape
from tidemill.worker.supervisor.launchers import ProcessLauncher
from tidemill.worker.supervisor.supervisor import Supervisor

logger = logging.getLogger("tidemill.worker")

_PROBE_SECONDS = 2.0  # For a peer to answer, before it is taken to be behind a firewall.
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


async def serve(fork_server: socket.socket, incoming: int, outgoing: int) -> None:
    _prepare_process()
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(2**20)
    with open(incoming, "rb", 0) as inlet, open(outgoing, "wb", 0) as outlet:
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), inlet
        )
        writer, _ = await loop.connect_write_pipe(asyncio.Protocol, outlet)
        try:
            writer.write(b"%s%d\n" % (GREETING, VERSION))
            order = await _read_order(reader)
            await _run(fork_server, order, Tunnel(reader, writer, is_first=False))
        finally:
            reading.close()
            writer.abort()


def _prepare_process() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    os.set_blocking(2, False)  # With the network gone, a full log must not keep us from leaving.


async def _read_order(reader: asyncio.StreamReader) -> RunNode:
    try:
        async with asyncio.timeout(liveness.DEFAULT_SECONDS):
            size = body_size(await reader.readexactly(HEADER.size))
            return TO_SSH_NODE.parse(decode_body(await reader.readexactly(size))[0])
    except (asyncio.IncompleteReadError, TimeoutError):
        raise ConnectionError(
            "Tidemill got no orders on its standard input. If remote_python starts with another "
            "command, that must pass its input on, as 'conda run --no-capture-output' does."
        ) from None


async def _run(fork_server: socket.socket, order: RunNode, tunnel: Tunnel) -> None:
    loop, background = asyncio.get_running_loop(), Background(logger)
    carrying = background.spawn(tunnel.carry())
    try:
        scheduler = tunnel.entrance(order.scheduler)
        detours.guides.append(_Guide(tunnel, order.credentials, scheduler, background))
        work = loop.create_task(_make_node(fork_server, order, scheduler).run(order.names))
        await asyncio.sleep(0)
        # In place of the node's own handlers. Workers that retired would not be replaced.
        signalled = asyncio.Event()
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, signalled.set)
        endings = {
            background.spawn(signalled.wait()): "The workers were stopped by a signal.",
            background.spawn(_until_silent(tunnel, order.silence)): "The cluster fell silent.",
        }
        await asyncio.wait([work, carrying, *endings], return_when=asyncio.FIRST_COMPLETED)
        work.cancel()
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()
        for ending, words in endings.items():
            if ending.done():
                raise RuntimeError(words)
    finally:
        await background.close()


def _make_node(fork_server: socket.socket, order: RunNode, scheduler: str) -> StandaloneNode:
    settings, options, workers = load(), order.options, len(order.names)
    threads = options.nthreads or max(1, core_count() // order.sharers)
    shape = worker_shape(settings, threads, options.memory_limit, options.resources or None)
    if options.memory_limit == "auto":  # More workers than cores must not promise too much.
        limit = min(shape.memory_limit, memory_bytes() // order.sharers)
        shape = dataclasses.replace(shape, memory_limit=limit)
    shape = dataclasses.replace(shape, siblings=workers, shares_memory=True)
    launcher = ProcessLauncher(fork_server, settings["worker.start-method"])
    supervisor = Supervisor(
        launcher,
        Rendezvous(scheduler, credentials=order.credentials),
        timeout=options.timeout,
        parent_folder=options.local_directory or settings["temporary-directory"],
        worker_settings=options.worker_settings,
        host=_host_for_peers(options),
        ports=options.ports,
    )
    sys.path[:0] = [each for each in options.path if each not in sys.path and os.path.exists(each)]
    environment = current_environment(settings, options.variables)
    return StandaloneNode(supervisor, launcher, shape, environment)


def _host_for_peers(options: NodeOptions) -> str:
    """By default, the address at which ssh reached this machine."""
    if options.interface or options.host:
        return interface_address(options.interface) if options.interface else options.host
    with contextlib.suppress(OSError, IndexError):  # A container may have another network.
        host = os.environ.get("SSH_CONNECTION", "").split()[2]
        listening_socket(host, 0).close()
        return host
    return LOOPBACK


async def _until_silent(tunnel: Tunnel, seconds: float) -> None:
    """Counted in our own ticks, so that a pause of this machine is not held against the cluster."""
    silent_ticks = 0
    while not seconds or silent_ticks < liveness.CHECKS:
        await asyncio.sleep((seconds or liveness.DEFAULT_SECONDS) / liveness.CHECKS)
        silent_ticks, tunnel.was_heard = 0 if tunnel.was_heard else silent_ticks + 1, False


class _Guide:
    """Finds out once whether a peer can be reached directly. If not, the way is the tunnel."""

    def __init__(
        self, tunnel: Tunnel, credentials: Credentials, scheduler: str, background: Background
    ) -> None:
        self._tunnel, self._credentials, self._scheduler = tunnel, credentials, scheduler
        self._background = background
        self._ways: dict[str, asyncio.Task[str]] = {}

    def __call__(self, address: str) -> Awaitable[str]:
        if address not in self._ways:
            self._ways[address] = self._background.spawn(self._find(address))
        return asyncio.shield(self._ways[address])

    async def _find(self, address: str) -> str:
        if address == self._scheduler:
            return address
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                (await connect_once(address, self._credentials)).abort()
        except OSError:
            logger.info("%s cannot be reached from here, so its results come over ssh.", address)
            return self._tunnel.entrance(address)
        return address
