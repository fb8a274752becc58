"""Where schedulers and nodes listen, and the files that tell others of it."""

import socket

import pytest

from tidemill import Client, Scheduler
from tidemill.config.settings import load
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.worker.supervisor.launchers import ThreadLauncher
from tidemill.worker.supervisor.supervisor import Supervisor


async def test_every_scheduler_file_is_written_and_removed(tmp_path):
    paths = [tmp_path / "ours.json", str(tmp_path / "theirs.json")]
    async with Scheduler(scheduler_file=paths) as scheduler:
        for path in paths:
            async with Client(scheduler_file=path, asynchronous=True) as client:
                assert (await client.scheduler_info())["address"] == scheduler.address
    assert not list(tmp_path.iterdir())


async def test_a_scheduler_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"scheduler_file .*absent/b\.json.*folder that"):
        await Scheduler(scheduler_file=[tmp_path / "a.json", tmp_path / "absent" / "b.json"])
    assert not list(tmp_path.iterdir())


async def port_taken_from(ports):
    async with Scheduler() as scheduler:
        supervisor = Supervisor(
            ThreadLauncher(),
            Rendezvous(scheduler.address),
            timeout=30,
            parent_folder=None,
            worker_settings=WorkerSettings.configured(load()),
            ports=ports,
        )
        try:
            await supervisor.start()
            return split_address(supervisor.address)[1]
        finally:
            await supervisor.close()


async def test_a_node_takes_the_first_free_port(caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as free:
        # Bound but not listening: the node may share it, and the system gives it to nobody else.
        free.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        free.bind(("127.0.0.1", 0))
        ports = [taken.getsockname()[1], free.getsockname()[1]]
        assert await port_taken_from(ports) == ports[1]
    assert "--worker-port" not in caplog.text


async def test_a_node_whose_ports_are_taken_says_so_and_takes_another(caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        asked = taken.getsockname()[1]
        port = await port_taken_from([asked])
    assert f"({asked}) is free on 127.0.0.1, so port {port} is used" in caplog.text
