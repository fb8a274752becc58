"""Workers, supervisors and the data between them, with real processes and sockets."""

import asyncio
import ctypes
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import tidemill
from tests.support import is_running, until, wait_until
from tests.tasks import held, inc, large, note, noted, notes, where
from tidemill import Client, Scheduler, Worker, wait
from tidemill.protocol.storage.store import Store


def hold_the_gil(pipe):
    """Block in C, with the GIL, until the pipe is opened for writing."""
    ctypes.PyDLL(None).open(os.fsencode(pipe), os.O_RDONLY)


def quick_unless(n, stuck, pipe, log):
    note(log, n)
    if n == stuck:
        hold_the_gil(pipe)
    return n


def test_a_task_that_holds_the_gil_holds_up_no_other_task_or_result(tmp_path):
    pipe, log = tmp_path / "pipe", tmp_path / "log"
    os.mkfifo(pipe)
    with tidemill.config.set({"scheduler.worker-ttl": "3s"}):
        client = Client(n_workers=2, dashboard_address=None)
    with client:
        futures = client.map(quick_unless, range(2000), stuck=1000, pipe=pipe, log=log)
        stuck = futures.pop(1000)
        client.gather(futures)
        assert not stuck.done()
        os.close(os.open(pipe, os.O_WRONLY))
        assert stuck.result() == 1000
    assert sorted(map(int, notes(log))) == list(range(2000))


def test_killing_workers_loses_no_result(client, gate, tmp_path):
    log = tmp_path / "log"
    big = client.submit(large, log, 7)
    wait(big)
    running = client.submit(held, gate, "held", log)
    wait_until(lambda: "held" in notes(log))
    for pid in client.run(os.getpid).values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: notes(log).count("held") == 2)
    gate.touch()
    assert (running.result(), client.submit(len, big).result()) == ("held", 200_000)
    assert notes(log).count("7") == 1


@pytest.mark.parametrize("generations_up", [1, 2], ids=["fork server", "supervisor"])
def test_the_cluster_recovers_from_the_death_of_its_node(client, tmp_path, generations_up):
    log = tmp_path / "log"
    big = client.submit(large, log, 7)
    wait(big)
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    workers[0].parents()[generations_up - 1].kill()
    wait_until(lambda: not any(map(is_running, workers)) and len(notes(log)) == 2)
    assert big.result() == b"\x07" * 200_000


def test_a_result_whose_file_was_deleted_is_computed_again(client, tmp_path):
    first, second = client.map(large, [tmp_path / "log"] * 2, [1, 2])
    wait([first, second])
    info = next(iter(client.scheduler_info()["workers"].values()))
    for file in Path(info["local_directory"]).iterdir():
        file.unlink()
    assert first.result()[0] == 1
    assert client.submit(max, second).result() == 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_the_current_surroundings_and_nothing_else(method, tmp_path, monkeypatch):
    def look():
        import only_here

        clean = "numpy" not in sys.modules and "pytest" not in sys.modules
        return clean, os.getcwd(), os.environ["LATE"], only_here.VALUE, os.getenv("OMP_NUM_THREADS")

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with tidemill.config.set({"worker.start-method": method}):
        client = Client(n_workers=0, dashboard_address=None)
    with client:
        (tmp_path / "only_here.py").write_text("VALUE = 5")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("LATE", "set")
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert client.submit(look).result() == (True, str(tmp_path), "set", 5, "1")
        assert len(set(client.run(lambda: random.random()).values())) == 2


def test_tasks_may_start_processes_which_end_with_the_worker(client):
    def use_a_pool():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(abs, (-3,))

    assert client.submit(use_a_pool).result() == 3
    child = psutil.Process(client.submit(lambda: subprocess.Popen(["sleep", "100"]).pid).result())
    client.cluster.scale(0)
    wait_until(lambda: not is_running(child))


@pytest.fixture
def far_apart(monkeypatch):
    """Make every store claim a machine of its own, so that blobs must cross sockets."""
    source = Store.source
    monkeypatch.setattr(
        Store, "source", lambda store, address: source(store, address)._replace(host=address)
    )


@pytest.mark.usefixtures("far_apart")
async def test_large_values_move_between_machines_and_are_handed_over(tmp_path):
    log, size = tmp_path / "log", 9_000_000
    async with Scheduler() as scheduler, Client(scheduler.address) as client:
        first, second = [await Worker(scheduler.address, 1, name) for name in "ab"]
        big = client.submit(large, log, 1, size, workers="a", allow_other_workers=True)
        uploaded = client.submit(len, b"u" * size, workers="b")
        assert await client.submit(len, big, workers="b") == await uploaded == size
        assert len((await client.who_has([big]))[big.key]) == 2
        other = client.submit(large, log, 2, size, workers="a")
        assert await other == b"\x02" * size
        await first.close()
        assert await client.who_has([other]) == {other.key: [second.address]}
        await second.close_gracefully()
        assert await client.who_has([other]) == {other.key: [scheduler.address]}
        assert await client.gather([big, other]) == [b"\x01" * size, b"\x02" * size]
    assert notes(log) == ["1", "2"]


async def test_a_task_waits_for_a_fitting_worker_and_says_why(caplog):
    async with Scheduler() as scheduler, Client(scheduler.address) as client:
        async with Worker(scheduler.address, name="plain"):
            future = client.submit(where, resources={"GPU": 1})
            await until(lambda: "it needs GPU=1, but no worker has any" in caplog.text)
            assert await client.submit(inc, 1) == 2
        async with Worker(scheduler.address, name="gpu", resources={"GPU": 1}):
            assert await future == "gpu"


async def test_closing_a_worker_reruns_its_task_without_blame(gate, tmp_path):
    log = tmp_path / "log"
    async with Scheduler(allowed_failures=0) as scheduler, Client(scheduler.address) as client:
        async with Worker(scheduler.address):
            future = client.submit(held, gate, "ran", log)
            await until(lambda: notes(log))
        gate.touch()
        async with Worker(scheduler.address):
            assert await future == "ran"


async def test_a_name_cannot_be_taken_twice():
    async with Scheduler() as scheduler, Worker(scheduler.address, 3, "a") as worker:
        with pytest.raises(RuntimeError, match="name 'a' is taken"):
            await Worker(scheduler.address, name="a")
        (state,) = scheduler.workers.values()
        assert (state.name, state.address, state.nthreads) == ("a", worker.address, 3)


async def test_a_worker_closes_when_its_scheduler_does():
    threads = set(threading.enumerate())
    async with Scheduler() as scheduler:
        worker = await Worker(scheduler.address)
    await asyncio.wait_for(worker.finished(), 30)
    await until(lambda: not any("tidemill" in t.name for t in set(threading.enumerate()) - threads))


def test_a_frozen_node_is_given_up(tmp_path):
    with tidemill.config.set({"scheduler.worker-ttl": "2s"}):
        client = Client(n_workers=1, dashboard_address=None)
    with client:
        (pid,) = client.run(os.getpid).values()
        supervisor = psutil.Process(pid).parents()[1]
        supervisor.suspend()
        wait_until(lambda: not client.nthreads())
        supervisor.resume()
        assert client.submit(noted, tmp_path / "log", socket.gethostname()).result()
