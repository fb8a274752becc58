import asyncio
import json
import pickle
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import until
from tests.tasks import inc
from tidemill import Client, Scheduler, Worker
from tidemill.model.errors import AuthenticationError, ProtocolError
from tidemill.protocol.connections.hello import SlotHello
from tidemill.protocol.messages import WorkerInfo
from tidemill.protocol.wire import channel, framing, handshake
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import connect_once

messages = st.tuples(st.text(), st.binary(), st.integers(0, 2**63))


@given(st.lists(st.lists(messages, max_size=3), max_size=5), st.integers(1, 50))
def test_frames_survive_being_cut_anywhere(frames, step):
    packer, decoder = framing.new_packer(), framing.FrameDecoder()
    stream = b"".join(framing.encode_frame(packer, frame) for frame in frames)
    pieces = (stream[start : start + step] for start in range(0, len(stream), step))
    decoded = [message for piece in pieces for message in decoder.feed(piece)]
    assert decoded == [message for frame in frames for message in frame]


@pytest.mark.parametrize(
    "stream",
    [b"\xff\xff\xff\xff", b"\0\0\0\1\xc1", b"\0\0\0\1\x05", b"\0\0\x10\0" + b"\x91" * 4096],
)
def test_a_bad_frame_is_a_protocol_error(stream):
    with pytest.raises(ProtocolError):
        framing.FrameDecoder().feed(stream)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tcp://node:80", ("node", 80)),
        (":0", ("", 0)),
        (8787, ("", 8787)),
        ("node", ("node", 1)),
        ("[::1]:80", ("::1", 80)),
        ("::1", ("::1", 1)),
    ],
)
def test_addresses(text, expected):
    assert split_address(text, default_port=1) == expected


def test_a_listener_without_the_secret_is_refused_too():
    real, impostor = Credentials.generate(), Credentials.generate()
    caller = handshake.as_caller(real, "there")
    next(caller)
    caller.send(next(handshake.as_listener(impostor))[0])
    with pytest.raises(AuthenticationError):
        caller.send(bytes(32))


def test_another_version_is_named(monkeypatch):
    credentials = Credentials.generate()
    greeting, _ = next(handshake.as_listener(credentials))
    monkeypatch.setattr(handshake, "VERSION", handshake.VERSION + 1)
    caller = handshake.as_caller(credentials, "there")
    next(caller)
    with pytest.raises(ProtocolError, match="Install the same release"):
        caller.send(greeting)


@pytest.fixture
async def running():
    async with Scheduler() as scheduler, Worker(scheduler.address) as worker:
        yield scheduler, worker
        async with Client(scheduler.address) as client:
            assert await client.submit(inc, 1) == 2  # The cluster has carried on.


async def test_nothing_from_a_stranger_is_decoded(running, monkeypatch):
    scheduler, worker = running
    decoded, decode = [], framing.decode_body
    frame = framing.encode_frame(framing.new_packer(), [("client", "stranger")])
    monkeypatch.setattr(framing, "decode_body", lambda body: decoded.append(body) or decode(body))
    monkeypatch.setattr(channel, "HANDSHAKE_SECONDS", 0.5)
    for address in (scheduler.address, worker.address.rpartition("/")[0]):
        for data in (frame * 20, b"TIDEMILL\0\1" + bytes(64) + frame, pickle.dumps(inc), b""):
            reader, writer = await asyncio.open_connection(*split_address(address))
            writer.write(data)
            assert len(await reader.read()) < 100
            writer.close()
            await writer.wait_closed()
    assert not any(b"stranger" in body for body in decoded)
    monkeypatch.undo()


async def test_a_wrong_or_missing_secret_is_refused(running, tmp_path, caplog):
    scheduler, _ = running
    (real,) = scheduler._files.paths
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    forged = tmp_path / "forged.json"
    forged.write_text(json.dumps({**json.loads(real.read_text()), "secret": "00" * 32}))
    for peer in (Client, Worker):
        with pytest.raises(PermissionError, match="secret"):
            await peer(scheduler_file=forged)
    await until(lambda: "does not know the cluster's secret" in caplog.text)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PermissionError, match="secret"):
        patch.setenv("HOME", str(tmp_path))
        await Client(scheduler.address)


@pytest.mark.parametrize("is_closing", [False, True])
async def test_a_worker_whose_node_has_gone_meanwhile_is_turned_away_quietly(is_closing, caplog):
    async with Scheduler(dashboard_address=":0") as scheduler, Worker(scheduler.address):
        (node,) = scheduler._state.nodes if is_closing else ["tcp://gone:1"]
        may_end, close = asyncio.Event(), scheduler._dashboard.close

        async def close_slowly():
            await may_end.wait()
            await close()

        late = await connect_once(scheduler.address, scheduler._credentials)
        if is_closing:
            scheduler._dashboard.close = close_slowly
            scheduler._close_soon()
            await until(lambda: not scheduler._nodes)
        late.send(SlotHello(WorkerInfo(f"{node}/9", node, "late", 1, 0, {}, {}, 1, {}), 0, None))
        await late.ended
        may_end.set()
    assert not caplog.text
