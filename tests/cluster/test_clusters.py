import asyncio
import json
import socket
import threading
import urllib.error
import urllib.request
from typing import ClassVar
from urllib.parse import urlsplit

import pytest
from tornado.ioloop import IOLoop

from tests.support import until
from tests.tasks import held, inc
from tidemill import Client, Cluster, LocalCluster, Scheduler, SpecCluster, Status, Worker
from tidemill.cluster.core import provisioner
from tidemill.runtime import machine
from tidemill.runtime.loops import LoopThread


def shapes(cluster):
    return [(each.nthreads, each.memory_limit) for each in cluster.scheduler.workers.values()]


async def test_an_empty_subclass_works_in_both_forms():
    class Empty(Cluster):
        pass

    cluster = Empty()
    assert cluster.status is Status.created
    async with cluster:
        assert (cluster.status, cluster.loop) == (Status.running, IOLoop.current())
        await cluster.adapt().adapt()
    assert cluster.status is Status.closed
    with Empty() as blocking:
        assert blocking.sync(asyncio.sleep, 0, "slept") == "slept"
    assert not blocking.loop.asyncio_loop.is_running()


async def test_defaults(make_cluster, processes):
    cores, memory = machine.core_count(), machine.memory_bytes()
    cluster = await make_cluster(n_workers=None)
    expected = [(1, int(memory / cores))] * cores if processes else [(cores, memory)]
    assert shapes(cluster) == expected


@pytest.mark.parametrize(
    ("limit", "expected"), [("2 GB", 2e9), (3e9, 3e9), (0.5, None), (0, 0), (None, 0)]
)
async def test_memory_limit(limit, expected):
    options = {"threads_per_worker": 3, "processes": False, "dashboard_address": None}
    async with LocalCluster(n_workers=1, memory_limit=limit, **options) as cluster:
        assert shapes(cluster) == [
            (3, machine.memory_bytes() // 2 if expected is None else expected)
        ]


def test_cgroup_limits_count_wherever_they_are_set(tmp_path, monkeypatch):
    (tmp_path / "membership").write_text("0::/jobs/mine\n")
    (tmp_path / "jobs/mine").mkdir(parents=True)
    (tmp_path / "jobs/mine/cpu.max").write_text("max 100000\n")
    (tmp_path / "jobs/cpu.max").write_text("250000 100000\n")
    (tmp_path / "jobs/mine/memory.max").write_text("1000000\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine._cpu_quota.__wrapped__(), machine.memory_bytes.__wrapped__()) == (3, 1000000)


async def test_scale_by_workers_cores_and_memory(make_cluster):
    cluster = await make_cluster(threads_per_worker=2, memory_limit="1GB")
    for arguments, expected in [({"n": 2}, 2), ({"cores": 5}, 3), ({"memory": "0.5GB"}, 1)]:
        await cluster.scale(**arguments)
        assert len(cluster.plan) == expected
        await cluster
        assert cluster.plan == cluster.requested == cluster.observed == set(cluster.workers)
    logs = await cluster.get_logs()
    assert {"Cluster", "Scheduler", 0} <= set(logs)
    assert "joined" in logs[0]


async def test_scaling_back_and_forth_quickly_ends_where_it_was_told(make_cluster):
    cluster = await make_cluster()
    async with Client(cluster) as client:
        futures = client.map(inc, range(300))
        for turn in range(40):
            cluster.scale(turn % 4)
            await asyncio.sleep(0.001 * (turn % 7))
        await cluster
        assert len(cluster.scheduler.workers) == 3
        assert await client.gather(futures) == list(range(1, 301))


async def test_workers_follow_the_spec_when_it_is_edited():
    workers = {"small": {"cls": Worker, "options": {"nthreads": 1}}}
    async with SpecCluster(scheduler={"cls": Scheduler}, workers=workers) as cluster:
        cluster.worker_spec["big"] = {"cls": "tidemill.Worker", "options": {"nthreads": 4}}
        del cluster.worker_spec["small"]
        await cluster
        assert [(w.name, w.nthreads) for w in cluster.scheduler.workers.values()] == [("big", 4)]
        with pytest.raises(ValueError, match="template"):
            cluster.scale(2)
        await cluster.workers["big"].close()
        await until(lambda: not cluster.worker_spec and not cluster.workers)
        cluster.worker_spec = workers
        await cluster
        assert cluster.observed == {"small"}


class Twins:
    """A job of two workers."""

    def __init__(self, address, name):
        self.workers = [Worker(address, 1, f"{name}-{suffix}") for suffix in "ab"]

    def __await__(self):
        return asyncio.gather(*self.workers).__await__()

    async def close(self):
        await asyncio.gather(*(worker.close() for worker in self.workers))


async def test_scaling_counts_whole_jobs(gate):
    async with SpecCluster(worker={"cls": Twins, "group": ["-a", "-b"]}) as cluster:
        await cluster.scale(3)
        await cluster
        assert cluster.observed == {"0-a", "0-b", "1-a", "1-b"}
        async with Client(cluster) as client:
            future = client.submit(held, gate, workers=["1-b"])
            adaptive = cluster.adapt(maximum=5, interval="5 ms")
            await until(lambda: cluster.observed == {"1-a", "1-b"})
            assert (adaptive.maximum, len(adaptive.log)) == (4, 1)
            gate.touch()
            await future


class Flaky(Worker):
    failures: ClassVar[list] = []

    async def _start(self):
        if self.failures:
            raise self.failures.pop()
        await super()._start()


async def test_a_job_that_fails_to_start_is_tried_again(monkeypatch):
    monkeypatch.setattr(Flaky, "failures", [OSError("a hiccup")] * 2)
    async with SpecCluster({0: {"cls": Flaky}}) as cluster:
        assert cluster.observed == {0}


async def test_jobs_that_keep_failing_fail_whatever_waits_for_them(monkeypatch):
    monkeypatch.setattr(Flaky, "failures", [OSError("no licence")] * 100)
    with pytest.raises(OSError, match="no licence"):
        await SpecCluster({0: {"cls": Flaky}})
    async with SpecCluster(worker={"cls": Flaky}) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=1)
        for waiting in (client.submit(inc, 1), client.wait_for_workers(1)):
            with pytest.raises(RuntimeError, match=r"keep failing to start.*no licence"):
                await waiting


async def test_asking_for_more_workers_does_not_hide_that_they_fail(monkeypatch):
    monkeypatch.setattr(Flaky, "failures", [OSError("no licence")] * 10_000)
    async with SpecCluster(worker={"cls": Flaky}) as cluster, Client(cluster) as client:
        future = client.submit(inc, 1)
        await until(lambda: (cluster.scale(len(cluster.plan) + 1), future.done())[1])
        assert "no licence" in str(await future.exception())


async def test_a_bad_entry_of_the_plan_costs_no_good_worker():
    good, bad = {"cls": Worker}, {"cls": "tidemill.Wrker"}
    async with SpecCluster({"good": good}) as cluster:
        with pytest.raises(AttributeError, match="Wrker"):
            cluster.worker_spec = {"bad": bad, "good": good}
        cluster.worker_spec["bad"] = bad
        with pytest.raises(AttributeError, match="Wrker"):
            await cluster
        del cluster.worker_spec["bad"]
        await cluster
        assert cluster.observed == {"good"}


async def test_a_name_that_a_subclass_repeats_does_not_stop_the_loop():
    class Repeating(SpecCluster):
        def new_worker_spec(self):
            return {"only": self.new_spec}

    async with Repeating(worker={"cls": Worker}) as cluster:
        cluster.scale(2)
        assert cluster.plan == {"only"}


async def test_tasks_on_a_cluster_that_plans_no_workers_do_not_wait_in_silence(caplog, monkeypatch):
    monkeypatch.setattr(provisioner, "_STRANDED_SECONDS", 0.02)
    async with Client(n_workers=0, dashboard_address=None) as client:
        future = client.submit(inc, 1)
        await until(lambda: "cluster.scale(n)" in caplog.text)
        assert not future.done()


def test_a_loop_that_was_given_keeps_running():
    loop = asyncio.new_event_loop()
    thread, running = threading.Thread(target=loop.run_forever), threading.Event()
    loop.call_soon(running.set)
    thread.start()
    running.wait()
    try:
        with Client(n_workers=1, loop=loop, dashboard_address=None) as client:
            assert client.submit(inc, 1).result() == 2
            assert client.cluster.loop.asyncio_loop is loop
        assert loop.is_running()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_a_taken_scheduler_port_is_a_clear_error_that_leaves_nothing():
    threads = threading.active_count()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="another"):
        LocalCluster(scheduler_port=taken.getsockname()[1])
    assert threading.active_count() == threads


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def test_the_dashboard_falls_back_to_a_free_port_and_guards_the_status():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with LocalCluster(n_workers=1, dashboard_address=f":{port}") as cluster:
            link = urlsplit(cluster.dashboard_link)
            assert (link.hostname, link.port != port) == ("127.0.0.1", True)
            base, token = f"http://{link.netloc}", link.query.removeprefix("token=")
            assert fetch(f"{base}/health") == (200, b"ok")
            for query in ("", "?token=", "?token=wrong", "?token=%C3%A9"):
                assert fetch(f"{base}/api/status{query}")[0] == 403
            status, body = fetch(f"{base}/api/status", Authorization=f"Bearer {token}")
            assert (status, len(json.loads(body)["workers"])) == (200, 1)
            assert b"<title>Tidemill</title>" in fetch(cluster.dashboard_link)[1]


def test_a_second_stop_does_not_interrupt_a_loop_that_is_winding_down():
    thread, started, finished = LoopThread(), threading.Event(), []

    async def linger():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            thread.stop()
            await asyncio.sleep(0.01)
            finished.append(True)

    lingering = asyncio.run_coroutine_threadsafe(linger(), thread.io_loop.asyncio_loop)
    started.wait()
    thread.stop()
    assert finished and lingering.done()
