"""On each connection, a message that is unknown or malformed is an error that names it."""

import contextlib
import os
import socket

import pytest

from tests.support import until
from tests.tasks import inc
from tidemill import Client, LocalCluster, Scheduler, Worker, get_worker
from tidemill.model.errors import ProtocolError
from tidemill.protocol.connections.client import Ask
from tidemill.protocol.connections.hello import ClientHello, FilesHello, NodeHello
from tidemill.protocol.connections.sidecar import FROM_SIDECAR, SIDECAR_ORDERS, SIDECAR_REPLIES
from tidemill.protocol.connections.store import Chunk, End, PutBlob
from tidemill.protocol.messages import Source
from tidemill.protocol.storage.filesystem import RemoteFiles
from tidemill.protocol.storage.transfer import Unavailable, dial
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.protocol.wire.framing import encode_frame, new_packer
from tidemill.protocol.wire.network import connect_once
from tidemill.worker.nodes.local_node import LocalNode
from tidemill.worker.sidecar.link import SidecarLink

pytestmark = pytest.mark.expects_errors

UNKNOWN = ("Dance", 1)
NAMED = "sent an unknown message: ('Dance', 1)"


@pytest.fixture
async def running():
    async with Scheduler() as scheduler, Worker(scheduler.address, nthreads=1) as worker:
        yield scheduler, worker


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([UNKNOWN], f"A new connection {NAMED}"),
        ([("NodeHello", "here")], "A new connection sent a malformed NodeHello"),
        ([ClientHello(), UNKNOWN], f"A client {NAMED}"),
        ([ClientHello(), ("Submit",)], "A client sent a malformed Submit"),
        ([ClientHello(), Ask(0, UNKNOWN)], f"A client {NAMED}"),
        ([ClientHello(), Ask(0, ("Retry", 5))], "A client sent a malformed Retry"),
        (
            [NodeHello(Source("tcp://127.0.0.1:1", "", ""), False, "", 0, 0, None), UNKNOWN],
            f"A node {NAMED}",
        ),
    ],
)
async def test_the_scheduler_closes_only_that_connection(running, messages, complaint, caplog):
    scheduler, _ = running
    connection = await connect_once(scheduler.address, scheduler._credentials)
    connection.send(*messages)
    await connection.ended
    assert complaint in caplog.text
    async with Client(scheduler.address) as client:
        assert await client.submit(inc, 1) == 2


def supervised(worker):
    (handle,) = worker._supervisor._workers.values()
    return handle


async def test_from_a_slot(running, caplog):
    scheduler, _ = running
    async with Client(scheduler.address) as client:
        # The worker may be dropped for it before its answer arrives.
        await client.run(lambda: get_worker()._slot._channel.send(UNKNOWN), on_error="ignore")
        await until(lambda: f"A slot {NAMED}" in caplog.text)


async def test_to_a_slot(running):
    scheduler, worker = running
    handle = supervised(worker)
    (slot,) = scheduler._state.roster.workers[worker.address].slots
    scheduler._driver.channels[slot].send(UNKNOWN)
    await handle.launched.ended
    assert f"The scheduler {NAMED}" in handle.cause_of_end()


async def test_to_a_node_it_is_not_taken_for_an_order_to_stop(running, caplog):
    scheduler, worker = running
    handle, (node,) = supervised(worker), scheduler._state.nodes.values()
    scheduler._driver.channels[node].send(("Dance", worker.address))
    await handle.launched.ended
    assert not handle.dismissed
    assert "The scheduler sent an unknown message: ('Dance'" in caplog.text


async def test_to_a_worker(running):
    handle = supervised(running[1])
    handle.control.send(UNKNOWN)
    await handle.launched.ended
    assert f"The supervisor {NAMED}" in handle.cause_of_end()


async def test_from_a_worker(running, caplog):
    async with Client(running[0].address) as client:
        await client.run(lambda: get_worker()._tell_supervisor(UNKNOWN), on_error="ignore")
        await until(lambda: f"A worker {NAMED}" in caplog.text)


async def test_to_a_client(running, caplog):
    scheduler, _ = running
    async with Client(scheduler.address) as client:
        (channel,) = scheduler._driver.clients
        channel.send(UNKNOWN)
        await until(lambda: client._session.ended)
    assert f"The scheduler {NAMED}" in caplog.text
    assert client._session.ended == "the connection with the scheduler was lost"


@pytest.mark.parametrize(
    "before",
    [[PutBlob("b")], [PutBlob("b"), End()], [FilesHello()]],
    ids=["blob", "store", "files"],
)
async def test_to_a_store_or_the_file_service(running, before):
    scheduler, _ = running
    peer = await dial(scheduler.address, scheduler._credentials)
    peer.channel.send(*before, UNKNOWN)
    with pytest.raises(Unavailable, match=r"unknown message.*Dance"):
        while True:
            await peer.confirmation()
    await peer.channel.ended
    assert os.path.exists(f"{scheduler._driver.store.folder}/b") == (End() in before)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [(UNKNOWN, "unknown message.*Dance"), (Chunk(b""), "Chunk.*out of turn")],
)
def test_from_the_file_service(answer, complaint):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        BlockingChannel(theirs).send(answer)
        with pytest.raises(ProtocolError, match=complaint):
            RemoteFiles(BlockingChannel(ours)).make_folder("folder")


async def test_from_a_local_node(caplog):
    async with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        channel = await cluster._node.connect()
        channel.data_received(encode_frame(new_packer(), [UNKNOWN]))
        await channel.ended
    assert f"The local supervisor {NAMED}" in caplog.text


async def test_to_a_local_node(caplog):
    ours, theirs = socket.socketpair()
    with ours, socket.socket() as no_fork_server:
        BlockingChannel(ours).send(UNKNOWN)
        await LocalNode(no_fork_server, os.getppid()).run(theirs)
    assert f"The local cluster {NAMED}" in caplog.text


@pytest.mark.parametrize("expected", [FROM_SIDECAR, SIDECAR_ORDERS, SIDECAR_REPLIES])
def test_on_the_link_with_a_sidecar(expected):
    ours, theirs = map(SidecarLink, socket.socketpair())
    with contextlib.closing(ours), contextlib.closing(theirs):
        theirs.send(UNKNOWN)
        with pytest.raises(ProtocolError, match=r"unknown message.*Dance"):
            ours.receive(expected)
