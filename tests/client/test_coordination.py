"""What dask does not promise of shared values and leases. The rest is in tests/parity."""

import asyncio
import os
import time

import pytest

from tests.support import until, wait_until
from tests.tasks import inc, note, notes
from tidemill import (
    Client,
    Event,
    KilledWorker,
    LocalCluster,
    Lock,
    MultiLock,
    Queue,
    Semaphore,
    Variable,
    get_client,
    performance_report,
    rejoin,
    secede,
)


def poll():
    while not Event("go").wait(timeout=0.05):
        pass


def fill():
    for n in range(2):
        Queue("go", maxsize=1).put(n)


async def wait_in_a_coroutine():
    await Event("go").wait()


WAITS = {
    "event": (lambda: Event("go").wait(), lambda: Event("go").set()),
    "polling": (poll, lambda: Event("go").set()),
    "coroutine": (wait_in_a_coroutine, lambda: Event("go").set()),
    "variable": (lambda: Variable("go").get(), lambda: Variable("go").set(1)),
    "empty queue": (lambda: Queue("go").get(), lambda: Queue("go").put(1)),
    "full queue": (fill, lambda: Queue("go", maxsize=1).get()),
}


@pytest.fixture
def one_thread():
    with Client(n_workers=1, dashboard_address=None) as client:
        yield client


@pytest.mark.parametrize("kind", WAITS)
def test_a_task_that_waits_leaves_its_thread_to_the_one_that_it_waits_for(one_thread, kind):
    waits, ends_the_wait = WAITS[kind]
    one_thread.gather([one_thread.submit(waits, priority=1), one_thread.submit(ends_the_wait)])


@pytest.mark.parametrize("make", [Lock, Semaphore, lambda: MultiLock(["a", "b"])])
def test_a_holder_may_wait_for_tasks_that_queue_behind_others_who_want_its_lease(one_thread, make):
    guard = make()

    def use(n):
        with guard:
            return get_client().submit(inc, n, priority=-1).result()

    assert one_thread.gather(one_thread.map(use, range(3))) == [1, 2, 3]


def test_many_waiters_do_not_each_take_their_time(one_thread):
    waiters = one_thread.map(lambda _: Event("go").wait(), range(200), priority=1)
    one_thread.submit(lambda: Event("go").set()).result(timeout=60)
    assert all(one_thread.gather(waiters))


def test_a_cancelled_taker_stops_waiting_and_takes_nothing(client, tmp_path):
    def take():
        try:
            return Queue("work").get()
        finally:
            note(tmp_path / "log", "gone")

    queue, taker = Queue("work"), client.submit(take)
    wait_until(lambda: any(each.seceded for each in client.cluster.scheduler.workers.values()))
    taker.cancel()
    wait_until(lambda: "gone" in notes(tmp_path / "log"))
    queue.put("item")
    assert queue.get(timeout=30) == "item"


def test_the_lease_of_a_dead_worker_is_freed(client):
    semaphore = Semaphore(2)

    def die_holding():
        semaphore.acquire()
        os._exit(1)

    with pytest.raises(KilledWorker):
        client.submit(die_holding).result()
    wait_until(lambda: semaphore.get_value() == 0)


async def test_a_multilock_is_not_starved_by_later_single_ones(make_cluster):
    async with Client(await make_cluster()):
        first, both, later = MultiLock(["a"]), MultiLock(["a", "b"]), MultiLock(["b"])
        await first.acquire()
        waiting = asyncio.ensure_future(both.acquire())
        await asyncio.sleep(0)
        assert await later.acquire(blocking=False) is False
        await first.release()
        assert await waiting is True


async def test_what_is_shared_outlasts_the_workers(make_cluster):
    cluster = await make_cluster()
    async with Client(cluster) as client:
        cluster.adapt(maximum=1, interval="10 ms", wait_count=1)
        futures = client.map(bytes, [200_000, 200_001, 200_002])
        await client.gather(futures)
        await Variable("v").set(futures[0])
        await (queue := Queue("q")).put({"nested": futures[1]})
        await client.publish_dataset(d=futures[2])
        del futures
        await until(lambda: not cluster.scheduler.workers)
        found = [
            await Variable("v").get(),
            (await queue.get())["nested"],
            await client.datasets["d"],
        ]
        assert list(map(len, await client.gather(found))) == [200_000, 200_001, 200_002]


def test_a_task_that_has_rejoined_counts_against_its_worker(one_thread, tmp_path):
    def work(n):
        secede()
        rejoin()
        note(tmp_path / "log", "in")
        time.sleep(0.02)
        note(tmp_path / "log", "out")

    one_thread.gather(one_thread.map(work, range(4)))
    assert notes(tmp_path / "log") == ["in", "out"] * 4


def test_bad_values_are_refused_and_change_nothing(client):
    variable = Variable()
    variable.set(1)
    with pytest.raises(TypeError, match="A variable's value could not be pickled"):
        variable.set(n for n in range(3))
    with pytest.raises(ValueError, match="max_leases"):
        Semaphore(0)
    with pytest.raises(ValueError, match="1 MiB"):
        client.log_event("large", bytes(2**21))
    assert variable.get() == 1


def test_a_report_is_saved_after_its_block(tmp_path):
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster) as client:
        with performance_report(tmp_path / "report.html"):
            client.submit(inc, 1, key="counted-1").result()
        with pytest.raises(FileNotFoundError), performance_report(tmp_path / "no" / "report.html"):
            pytest.fail("The work would be done in vain.")
    assert "counted" in (tmp_path / "report.html").read_text()
