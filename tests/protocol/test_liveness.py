import asyncio
import ctypes
import socket
import struct

import pytest

import tidemill
from tests.support import PATIENCE, until
from tests.tasks import inc
from tidemill import CancelledError, Client, LocalCluster, Lock
from tidemill.protocol.connections.store import Chunk
from tidemill.protocol.wire import liveness
from tidemill.protocol.wire.channel import SocketChannel

_SO_ATTACH_FILTER = 26


def cut(channel):
    """Have the kernel drop whatever arrives for this socket, as if its cable were pulled."""
    accept_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(accept_nothing))
    sock = channel._transport.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


async def test_a_client_whose_link_is_cut_ends_whether_it_waits_or_sends():
    async with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster:
        with tidemill.config.set({"scheduler.worker-ttl": "1s"}):
            idle, busy = [await Client(cluster.scheduler_address) for _ in range(2)]
        async with idle, busy:
            futures = [idle.submit(inc, 1)]
            await idle.nthreads()
            for channel in cluster.scheduler._driver.clients:
                cut(channel)
            futures.append(busy.submit(inc, 2))
            for future in futures:
                with pytest.raises(CancelledError, match="stopped answering"):
                    await future.result(PATIENCE)
            assert idle.status == busy.status == "closed"


async def test_the_scheduler_lets_go_of_what_a_cut_off_client_held():
    options = {"scheduler_kwargs": {"worker_ttl": "1s"}, "dashboard_address": None}
    async with (
        LocalCluster(n_workers=0, processes=False, **options) as cluster,
        Client(cluster) as near,
        Client(cluster.scheduler_address) as far,
    ):
        future = await far.scatter(1)
        await Lock("shared", far).acquire()
        cut(far._session._channel)
        assert await Lock("shared", near).acquire(timeout=PATIENCE)
        await until(lambda: future.key not in cluster.scheduler.tasks)
        far._session._channel.abort()


async def test_a_peer_that_has_stopped_reading_is_not_given_up(monkeypatch):
    checks, is_cut = [], liveness.is_cut
    monkeypatch.setattr(liveness, "is_cut", lambda *given: checks.append(1) or is_cut(*given))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        _, channel = await asyncio.get_running_loop().create_connection(
            lambda: SocketChannel(None), *deaf.getsockname()
        )
        channel.end_when_cut(0.2)
        channel.send(Chunk(bytes(2**24)))
        await until(lambda: len(checks) > 6 * liveness.CHECKS or not channel.is_open)
        assert channel.is_open
        assert channel.is_behind
        channel.abort()
        await channel.ended
