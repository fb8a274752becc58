import asyncio

import pytest

from tests.tasks import inc
from tidemill import Client, LocalCluster
from tidemill.model.errors import ProtocolError
from tidemill.protocol.connections.client import Ask
from tidemill.protocol.connections.hello import ClientHello
from tidemill.protocol.connections.questions import ExplainTask
from tidemill.protocol.wire import network
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.protocol.wire.framing import HEADER, FrameDecoder


async def test_a_client_that_does_not_read_cannot_fill_the_scheduler():
    def ask_without_end(scheduler):
        channel = BlockingChannel.connect(scheduler.address, scheduler._credentials, 10)
        channel._socket.settimeout(1)
        channel.send(ClientHello())
        with pytest.raises(TimeoutError):  # The scheduler has stopped listening to it.
            for _ in range(100_000):
                channel.send(Ask(0, ExplainTask("x" * 10_000)))
        return channel

    async with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        channel = await asyncio.to_thread(ask_without_end, cluster.scheduler)
        (theirs,) = cluster.scheduler._driver.clients
        assert theirs._transport.get_write_buffer_size() < 8 * 2**20
        async with Client(cluster.scheduler_address) as client:
            assert await client.submit(inc, 1) == 2
        channel.close()


@pytest.mark.parametrize("security", [False, True])
async def test_strangers_are_limited_and_cannot_keep_members_out(monkeypatch, security):
    monkeypatch.setattr(network, "MOST_STRANGERS", 10)
    async with LocalCluster(n_workers=1, dashboard_address=None, security=security) as cluster:
        address = split_address(cluster.scheduler_address)
        strangers = [await asyncio.open_connection(*address) for _ in range(30)]
        ends = [asyncio.ensure_future(reader.read()) for reader, _ in strangers]
        await asyncio.wait(ends[:20])
        assert not any(end.done() for end in ends[20:])
        async with Client(cluster.scheduler_address) as client:
            assert await client.submit(inc, 1) == 2
        for _, writer in strangers:
            writer.transport.abort()
        await asyncio.gather(*ends, return_exceptions=True)


def test_a_frame_that_is_too_large_or_too_deep_is_refused_at_once():
    for stream in (HEADER.pack(2**30 + 1), HEADER.pack(5001) + b"\x91" * 5000 + b"\0"):
        with pytest.raises(ProtocolError):
            FrameDecoder().feed(stream)


def test_a_key_or_value_that_is_nested_too_deeply_harms_nothing_else(client):
    deep = ()
    for _ in range(100_000):
        deep = (deep,)
    with pytest.raises(ValueError, match="nested 100 deep"):
        client.submit(inc, 1, key=deep)
    assert "could not be pickled" in str(client.submit(len, deep).exception())
    assert client.submit(inc, 1).result() == 2
