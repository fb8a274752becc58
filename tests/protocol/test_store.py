"""Stores that can reach each other only over TLS."""

import asyncio
import contextlib
from pathlib import Path

from tests.support import until
from tidemill.protocol.messages import Source
from tidemill.protocol.storage.store import Store
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import Listener
from tidemill.protocol.wire.tls import make_identity


@contextlib.asynccontextmanager
async def stores(tmp_path, count):
    """A store that pulls, the source of so many blobs, and the connections made to that."""
    credentials, channels = Credentials.generate(make_identity()), []
    holder, puller = (Store(role, str(tmp_path), credentials) for role in ("holder", "puller"))

    def admit(channel, request):
        channels.append(channel)
        return holder.serve(channel, request)

    listener = Listener(credentials, admit)
    await listener.start("127.0.0.1", 0)
    for n in range(count):
        Path(holder.folder, str(n)).write_bytes(bytes([n]) * 50_000)
    yield puller, [Source(listener.address, "another host", holder.folder)], channels
    for each in (puller, listener, holder):
        await each.close()


async def test_many_blobs_share_a_few_connections_which_close_when_idle(tmp_path):
    async with stores(tmp_path, 200) as (puller, sources, channels):
        problems = await asyncio.gather(*(puller.pull(str(n), sources) for n in range(200)))
        assert not any(problems)
        for n in range(200):
            assert Path(puller.folder, str(n)).read_bytes() == bytes([n]) * 50_000
        assert len(channels) <= 16
        await until(lambda: not any(channel.is_open for channel in channels))


async def test_a_missing_blob_does_not_spoil_the_next_pull(tmp_path):
    async with stores(tmp_path, 2) as (puller, sources, _):
        assert await puller.pull("0", sources) is None
        assert "its file was deleted" in str(await puller.pull("absent", sources))
        assert await puller.pull("1", sources) is None
        assert Path(puller.folder, "1").read_bytes() == b"\1" * 50_000
