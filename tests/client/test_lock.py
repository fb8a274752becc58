import asyncio
import contextlib
import os
import time

import psutil
import pytest

import tidemill
from tests.support import wait_until
from tidemill import Client, KilledWorker, Lock


def add_one(path, lock, _):
    with lock:
        count = int(path.read_text())
        time.sleep(0.002)
        path.write_text(str(count + 1))


def test_tasks_take_turns(client, tmp_path):
    path = tmp_path / "count"
    path.write_text("0")
    client.gather(client.map(add_one, [path] * 40, [Lock()] * 40, range(40)))
    assert path.read_text() == "40"


def test_timeouts_and_mistakes(client):
    holder, other = Lock("x"), Lock("x")
    assert holder.acquire() is True
    assert other.locked()
    assert other.acquire(blocking=False) is False
    assert other.acquire(timeout="10 ms") is False
    with pytest.raises(RuntimeError, match="has not been acquired"):
        other.release()
    with pytest.raises(ValueError, match="non-blocking"):
        other.acquire(blocking=False, timeout=1)
    holder.release()
    assert not other.locked()


def test_a_dead_holder_lets_go(client):
    def die_holding():
        Lock("x").acquire()
        os._exit(1)

    with pytest.raises(KilledWorker):
        client.submit(die_holding).result()
    assert Lock("x").acquire(timeout=60)


def test_a_holder_whose_node_is_given_up_lets_go(tmp_path):
    def hold():
        with Lock("file"):
            (tmp_path / "held").touch()
            time.sleep(100)

    with tidemill.config.set({"scheduler.worker-ttl": "2s"}):
        client = Client(n_workers=1, dashboard_address=None)
    with client:
        worker = psutil.Process(client.submit(os.getpid).result())
        future, node = client.submit(hold), [worker.parents()[1], worker]
        wait_until((tmp_path / "held").exists)
        try:
            for process in node:
                process.suspend()
            future.cancel()
            assert Lock("file").acquire(timeout=30)
        finally:
            for process in node:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


async def test_a_cancelled_waiter_gives_up_its_place(make_cluster):
    async with Client(await make_cluster(), asynchronous=True):
        async with Lock("x"):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(Lock("x").acquire(), 0.01)
        assert not await Lock("x").locked()
