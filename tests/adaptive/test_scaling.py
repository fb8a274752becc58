"""Adaptive clusters with real workers, as processes and in this process."""

import asyncio
import math

import pytest

import tidemill
from tests.support import until, wait_until
from tests.tasks import held, inc, large, noted, notes, slow_inc
from tidemill import Client, LocalCluster, Scheduler, SpecCluster, Worker, wait
from tidemill.runtime.machine import core_count


def changes(adaptive):
    return [change for _, change in adaptive.log]


def ups(adaptive):
    return [change["n"] for change in changes(adaptive) if change["status"] == "up"]


async def ticks(adaptive, count):
    for _ in range(count):
        await adaptive.adapt()


async def test_one_task_brings_one_worker_which_leaves_and_does_not_return(make_cluster):
    cluster = await make_cluster()
    adaptive = cluster.adapt(interval="1 hour")
    async with Client(cluster) as client:
        assert await client.submit(inc, 1) == 2  # No tick has passed: the demand woke it.
        await adaptive.adapt()
        assert len(cluster.scheduler.workers) == 1
        await ticks(adaptive, 2)
        await until(lambda: not cluster.scheduler.workers and not cluster.workers)
        await ticks(adaptive, 10)
    assert changes(adaptive) == [{"status": "up", "n": 1}, {"status": "down", "workers": [0]}]


async def test_minimum_and_maximum(make_cluster):
    cluster = await make_cluster(threads_per_worker=1)
    adaptive = cluster.adapt(minimum=1, maximum=2, interval="20 ms", wait_count=10)
    async with Client(cluster) as client:
        await client.wait_for_workers(1)
        await ticks(adaptive, 20)
        assert changes(adaptive) == [{"status": "up", "n": 1}]
        futures = client.map(slow_inc, range(100), delay=0.1)
        await client.wait_for_workers(2)
        await ticks(adaptive, 20)
        assert changes(adaptive)[1:] == [{"status": "up", "n": 2}]
        del futures
        await until(lambda: len(cluster.scheduler.workers) == 1)
        await ticks(adaptive, 20)
        assert [change["status"] for change in changes(adaptive)] == ["up", "up", "down"]


async def test_short_pauses_between_tasks_cause_no_churn(make_cluster):
    cluster = await make_cluster()
    adaptive = cluster.adapt(interval="1 hour", wait_count=5)
    async with Client(cluster) as client:
        for n in range(10):
            await client.submit(slow_inc, n, delay=0.04)
            await ticks(adaptive, 2)  # A pause of 40 ms, at a tick every 20 ms.
    assert len(adaptive.log) == 1


@pytest.mark.parametrize("maximum", [10, None])
async def test_a_large_map_is_answered_by_one_step(make_cluster, maximum):
    cluster = await make_cluster(threads_per_worker=1)
    adaptive = cluster.adapt(minimum=1, maximum=maximum, interval="20 ms")
    async with Client(cluster) as client:
        await client.submit(slow_inc, -1, delay=0.1)
        futures = client.map(slow_inc, range(1000), delay=0.1)
        await until(lambda: len(adaptive.log) > 1)
        assert ups(adaptive)[:2] == [1, 10] if maximum else ups(adaptive)[1] > 1
        await client.wait_for_workers(maximum or min(8 * core_count(), 10))
        assert max(ups(adaptive)) <= 8 * core_count() or maximum
        del futures


async def test_a_chain_has_one_worker(make_cluster):
    with tidemill.config.set({"scheduler.default-task-durations": {"slow_inc": 1000}}):
        cluster = await make_cluster(threads_per_worker=1)
    adaptive = cluster.adapt(maximum=10, interval="5 ms")
    async with Client(cluster) as client:
        link = await client.scatter(0)  # There is no worker yet.
        for _ in range(100):
            link = client.submit(slow_inc, link, delay=0.002)
        assert await link == 100
    assert ups(adaptive) == [1]


async def test_unseen_tasks_are_not_overrated_because_of_a_slow_import(
    make_cluster, tmp_path, monkeypatch
):
    (tmp_path / "slow_to_import.py").write_text(
        "import os, time\n"
        "if os.environ.get('IMPORT_SLOWLY'): time.sleep(1)\n"
        "def work(n): time.sleep(0.35)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from slow_to_import import work

    monkeypatch.setenv("IMPORT_SLOWLY", "1")
    cluster = await make_cluster(threads_per_worker=1, memory_limit=0)
    adaptive = cluster.adapt(minimum=1, maximum=10, interval="1 ms")
    async with Client(cluster) as client:
        await client.gather(client.map(work, range(5)))
    assert sum(ups(adaptive)) <= 5


async def test_unseen_tasks_that_block_bring_more_workers(make_cluster, gate):
    cluster = await make_cluster(threads_per_worker=1)
    cluster.adapt(maximum=10, interval="20 ms")
    async with Client(cluster) as client:
        futures = client.map(held, [gate] * 10, range(10))
        await client.wait_for_workers(10)
        gate.touch()
        assert await client.gather(futures) == list(range(10))


async def test_results_outlive_the_workers_and_nothing_runs_twice(make_cluster, tmp_path):
    log = tmp_path / "log"
    cluster = await make_cluster(threads_per_worker=1)
    cluster.adapt(maximum=3, interval="20 ms")
    async with Client(cluster) as client:
        big = client.map(large, [log] * 6, range(6))
        small = client.submit(noted, log, "small")
        scattered = await client.scatter(b"s" * 300_000)
        await wait([*big, small])
        await until(lambda: not cluster.workers)
        assert await client.gather(big) == [bytes([n]) * 200_000 for n in range(6)]
        assert await small == "small"
        assert not cluster.workers
        assert await client.gather(client.map(len, [*big, scattered])) == [200_000] * 6 + [300_000]
    assert sorted(notes(log)) == [*"012345", "small"]


async def test_a_lower_maximum_retires_busy_workers_gracefully(make_cluster, gate, tmp_path):
    log = tmp_path / "log"
    cluster = await make_cluster(n_workers=4, threads_per_worker=1)
    async with Client(cluster) as client:
        futures = client.map(held, [gate] * 8, range(8), log=log)
        await until(lambda: len(notes(log)) == 4)
        adaptive = cluster.adapt(maximum=2, interval="1 hour", wait_count=100)
        await until(lambda: len(cluster.plan) == 2)
        assert len(changes(adaptive)[0]["workers"]) == 2
        assert len(cluster.scheduler.workers) == 4
        gate.touch()
        await client.gather(futures)
        await until(lambda: len(cluster.scheduler.workers) == 2)
    assert sorted(notes(log)) == [*"01234567"]


async def test_idle_workers_leave_before_busy_ones(make_cluster, gate):
    cluster = await make_cluster(n_workers=3, threads_per_worker=1)
    async with Client(cluster) as client:
        future = client.submit(held, gate, workers=[2])
        await until(lambda: cluster.scheduler.tasks)
        cluster.adapt(wait_count=0)
        await until(lambda: set(cluster.workers) == {2})
        gate.touch()
        await future


@pytest.mark.parametrize(("target_duration", "workers"), [(5, 4), (2, 10)])
async def test_target_duration_is_followed_and_not_exceeded(
    make_cluster, gate, target_duration, workers
):
    with tidemill.config.set({"scheduler.default-task-durations": {"held": "1000s"}}):
        cluster = await make_cluster(threads_per_worker=1)
    seconds = 1000 * target_duration
    adaptive = cluster.adapt(target_duration=seconds, maximum=100)
    async with Client(cluster) as client:
        futures = client.map(held, [gate] * 20, range(20))
        await client.wait_for_workers(workers)
        await ticks(adaptive, 5)
        assert ups(adaptive) == [workers]
        gate.touch()
        await wait(futures)


def spin(gate):
    while not gate.exists():
        sum(range(100_000))


async def test_without_a_maximum_busy_cpus_stop_the_growth(gate):
    async with (
        LocalCluster(n_workers=0, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        adaptive = cluster.adapt(interval="50 ms")
        assert adaptive.maximum == math.inf
        futures = [client.submit(spin, gate, pure=False) for _ in range(20 * core_count())]
        await until(lambda: any(w.busy_slots for w in cluster.scheduler.workers.values()))
        await ticks(adaptive, 3)
        assert ups(adaptive)[0] == core_count()
        assert max(ups(adaptive)) < 8 * core_count() <= cluster.scheduler.adaptive_target(1)
        del futures


async def test_worker_key_groups_leave_together_and_keep_the_minimum():
    workers = {name: {"cls": Worker} for name in ("a-1", "a-2", "b-1", "b-2")}
    async with SpecCluster(workers, {"cls": Scheduler}, asynchronous=True) as cluster:
        cluster._adaptive_options = {"worker_key": lambda worker: worker.name[0]}
        adaptive = cluster.adapt(minimum=1, interval="10 ms")
        while len(cluster.scheduler.workers) == 4:
            await asyncio.sleep(0)
        assert cluster.observed in ({"a-1", "a-2"}, {"b-1", "b-2"})
        await ticks(adaptive, 10)
        assert len(cluster.plan) == 2


async def test_a_scale_method_may_return_an_awaitable(make_cluster):
    class Awaited(LocalCluster):
        def scale(self, n):
            scale = super().scale

            async def later():
                return scale(n)

            return self.sync(later)

    cluster = await make_cluster(Awaited)
    cluster.adapt(interval="10 ms")
    async with Client(cluster) as client:
        assert await client.submit(inc, 1) == 2
        await until(lambda: not cluster.workers)


def test_the_blocking_form_adapts_and_stops_its_loop(processes):
    with LocalCluster(n_workers=0, processes=processes, dashboard_address=None) as cluster:
        adaptive = cluster.adapt(interval="10 ms")
        with Client(cluster) as client:
            assert client.submit(inc, 1).result() == 2
            wait_until(lambda: not cluster.scheduler.workers)
    assert adaptive.state == "stopped"
    assert not cluster.loop.asyncio_loop.is_running()


@pytest.mark.parametrize("saturation", [1, math.inf])
@pytest.mark.parametrize(("threads", "expected"), [(0, [10, 200]), (5, [2, 40])])
async def test_the_base_rule_on_a_bare_scheduler(gate, saturation, threads, expected):
    with tidemill.config.set({"distributed.scheduler.default_task_durations": {"held": 1000}}):
        scheduler = Scheduler()
    async with scheduler, Client(scheduler.address) as client:
        scheduler.WORKER_SATURATION = saturation
        worker = await Worker(scheduler.address, nthreads=threads) if threads else None
        futures, targets = [], []
        for count in (10, 200):
            futures += client.map(held, [gate] * count, range(count))
            await until(lambda count=count: len(scheduler.tasks) == count)
            targets.append(scheduler.adaptive_target())
        gate.touch()
        if worker:
            await worker.close()
    assert targets == expected


async def test_a_map_of_a_thousand_arrives_whole_within_a_few_turns():
    async with (
        LocalCluster(n_workers=0, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        futures, sizes = client.map(inc, range(1000)), set()
        for _ in range(3):
            await asyncio.sleep(0)
            sizes.add(len(cluster.scheduler.tasks))
        assert sizes - {0} == {len(futures)}
