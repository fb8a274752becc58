"""Locks, semaphores, events, variables and queues."""

import asyncio
import pickle
import time

import pytest

from tests.support import PATIENCE
from tests.tasks import inc


async def is_forgotten(client, do, key):
    async with asyncio.timeout(PATIENCE):
        while key in await do(client.who_has()):
            await asyncio.sleep(0.005)
    return True


async def test_a_lock_excludes_others_of_its_name(api, client, do):
    one, other = api.Lock("door"), api.Lock("door")
    assert await do(one.acquire()) is True
    assert (await do(other.locked()), await do(other.get_value())) == (True, 1)
    assert await do(other.acquire(timeout="10 ms")) is False
    assert await do(other.acquire(blocking=False)) is False
    await do(one.release())
    assert await do(other.acquire()) is True
    await do(other.release())
    with pytest.raises(RuntimeError, match="Released too often"):
        await do(other.release())
    with pytest.raises(ValueError, match="timeout"):
        await do(one.acquire(blocking=False, timeout=1))


@pytest.mark.parametrize("kind", ["Lock", "Semaphore", "MultiLock"])
async def test_tasks_take_turns(api, client, do, kind, tmp_path):
    guard = api.MultiLock(["a", "b"]) if kind == "MultiLock" else getattr(api, kind)()
    (total := tmp_path / "total").write_text("0")

    def add(_, pickled):
        with pickle.loads(pickled):
            before = int(total.read_text())
            time.sleep(0.002)
            total.write_text(str(before + 1))

    await do(client.gather(client.map(add, range(10), pickled=pickle.dumps(guard))))
    assert total.read_text() == "10"


async def test_a_semaphore_counts_its_leases(api, client, do):
    semaphore = await do(api.Semaphore(max_leases=2))
    assert [await do(semaphore.acquire(timeout=0.05)) for _ in range(3)] == [True, True, False]
    assert await do(semaphore.get_value()) == 2
    assert await do(semaphore.release()) is True
    assert await do(semaphore.get_value()) == 1
    await do(semaphore.release())
    with pytest.raises(RuntimeError, match="Released too often"):
        await do(semaphore.release())
    copy = pickle.loads(pickle.dumps(semaphore))
    assert (copy.name, copy.max_leases) == (semaphore.name, 2)


async def test_semaphores_of_one_name_must_agree(api, awaited):
    await api.Semaphore(2, "pool").register()
    with pytest.raises(ValueError, match="Inconsistent max leases: 3, expected: 2"):
        await api.Semaphore(3, "pool")


async def test_closing_a_semaphore_warns_of_leases_and_ends_waits(api, awaited):
    semaphore = await api.Semaphore(1, "pool")
    await semaphore.acquire()
    with pytest.warns(RuntimeWarning, match="Closing semaphore pool but there remain unreleased"):
        await semaphore.close()
    with pytest.raises(RuntimeError, match="`pool` not known"):
        await semaphore.acquire()


async def test_async_with(api, awaited):
    for guard in (api.Lock(), api.Semaphore(), api.MultiLock(["a"])):
        async with guard:
            assert await pickle.loads(pickle.dumps(guard)).acquire(timeout=0.01) is False


async def test_a_multilock_takes_all_or_enough_of_its_locks(api, client, do):
    held, overlapping = api.MultiLock(["x", "y"]), api.MultiLock(["y", "z"])
    assert await do(held.acquire()) is True
    assert held.locked()
    assert await do(overlapping.acquire(timeout=0.01)) is False
    assert await do(overlapping.acquire(num_locks=1)) is True
    await do(overlapping.release())
    await do(held.release())
    with pytest.raises(ValueError, match="Lock is not yet acquired"):
        await do(held.release())


async def test_an_event_is_set_cleared_and_awaited(api, client, do):
    event = api.Event()
    assert await do(event.is_set()) is False
    assert await do(event.wait(timeout="10 ms")) is False
    waits = client.map(lambda _, name: api.Event(name).wait(), range(3), name=event.name)
    await do(event.set())
    assert await do(client.gather(waits)) == [True] * 3
    assert await do(event.is_set()) is True
    await do(event.clear())
    assert await do(event.is_set()) is False


@pytest.mark.parametrize("name", [1, ("a", 1), ["a", 1], b"raw", "text"])
async def test_names_of_any_plain_type(api, awaited, name):
    await api.Event(name).set()
    assert await api.Event(name).is_set() is True
    async with api.Lock(name):
        assert await api.Lock(name).locked()


async def test_a_variable_holds_one_value(api, client, do):
    variable = api.Variable()
    with pytest.raises(TimeoutError):
        await do(variable.get(timeout="10 ms"))
    reader = client.submit(variable.get)
    await do(variable.set({"rate": 0.5}))
    assert await do(reader.result()) == {"rate": 0.5}
    await do(client.submit(variable.set, None).result())
    assert await do(api.Variable(variable.name).get()) is None
    variable.delete()
    await do(client.submit(time.sleep, 0, pure=False).result())  # dask deletes in the background.
    with pytest.raises(TimeoutError):
        await do(variable.get(timeout=0.01))


async def test_a_variable_keeps_its_future_alive(api, client, do):
    variable, future = api.Variable(), client.submit(inc, 1, pure=False)
    key = future.key
    await do(future.result())
    await do(variable.set(future))
    del future
    again = await do(variable.get())
    assert (again.key, again.status, await do(again.result())) == (key, "finished", 2)
    del again
    await do(variable.set(0))
    assert await is_forgotten(client, do, key)


@pytest.mark.parametrize("kind", ["Variable", "Queue"])
async def test_a_failed_future_stays_failed_for_another_client(api, awaited, scheduler, kind):
    future = awaited.submit(divmod, 1, 0)
    await api.wait(future)
    box = api.Variable("box") if kind == "Variable" else await api.Queue("box")
    await (box.set if kind == "Variable" else box.put)(future)
    async with api.Client(scheduler.address, asynchronous=True) as other:
        again = await getattr(api, kind)("box", client=other).get()
        assert (again.status, again.client) == ("error", other)
        with pytest.raises(ZeroDivisionError):
            await again


async def test_a_queue_is_first_in_first_out(api, client, do):
    queue = await do(api.Queue())
    for item in (1, "two", {"three": 3}, None, 5):
        await do(queue.put(item))
    assert await do(queue.qsize()) == 5
    assert await do(queue.get()) == 1
    assert await do(queue.get(batch=2)) == ["two", {"three": 3}]
    assert await do(queue.get(batch=True)) == [None, 5]
    assert await do(queue.get(batch=True)) == []
    with pytest.raises(TimeoutError):
        await do(queue.get(timeout="10 ms"))


async def test_a_full_queue_makes_put_wait(api, client, do):
    queue = await do(api.Queue(maxsize=1))
    await do(queue.put(1))
    with pytest.raises(TimeoutError):
        await do(queue.put(2, timeout=0.01))
    writer = client.submit(queue.put, 3)
    assert [await do(queue.get()), await do(queue.get())] == [1, 3]
    await do(writer.result())


async def test_a_batch_may_be_larger_than_the_queue(api, client, do):
    queue = await do(api.Queue(maxsize=2))
    writer = client.submit(lambda: [queue.put(n) for n in range(7)])
    assert await do(queue.get(batch=5)) == [0, 1, 2, 3, 4]
    await do(writer.result())
    with pytest.raises(TimeoutError):
        await do(queue.put(7, timeout=0.01))


async def test_a_queue_carries_futures_between_tasks(api, client, do):
    queue = await do(api.Queue())

    def produce():
        with api.worker_client() as inner:
            for n in range(3):
                queue.put(inner.submit(inc, n, pure=False))

    await do(client.submit(produce).result())
    futures = await do(queue.get(batch=3))
    assert await do(client.gather(futures)) == [1, 2, 3]
    key = futures[0].key
    del futures
    assert await is_forgotten(client, do, key)


@pytest.mark.parametrize(
    ("kind", "method"), [("Event", "set"), ("Variable", "get"), ("Queue", "get")]
)
def test_without_a_client_they_can_be_made_but_not_used(api, kind, method):
    shared = pickle.loads(pickle.dumps(getattr(api, kind)("alone")))
    with pytest.raises(RuntimeError, match="object not properly initialized"):
        getattr(shared, method)()
