import asyncio
import operator
import threading

import dask
import pytest

from tests.support import until


class Counter:
    unit = "apples"
    count = 0  # dask can read only what the class has.

    def __init__(self, start=0):
        self.count = start

    def add(self, amount=1):
        self.count += amount
        return self.count

    async def add_later(self, amount):
        await asyncio.sleep(0)
        self.count += amount
        return self.count

    def fail(self):
        raise LookupError("no such apple")

    def add_to(self, other, amount):
        return other.add(amount).result()

    @property
    def double(self):
        return 2 * self.count


class Meeting:
    def __init__(self):
        self.arrived = asyncio.Event()

    async def wait(self):
        await self.arrived.wait()
        return "met"

    async def arrive(self):
        self.arrived.set()


async def test_an_actor_keeps_its_state_between_calls(api, client, do):
    future = client.submit(Counter, 10, actor=True)
    counter = await do(future.result())
    assert isinstance(counter, api.Actor)
    assert repr(counter) == f"<Actor: Counter, key={future.key}>"
    assert counter.key == future.key
    call = counter.add(amount=5)
    assert isinstance(call, api.BaseActorFuture)
    assert repr(call) == "<ActorFuture>"
    assert await do(call.result() if not client.asynchronous else call) == 15
    assert call.done()
    assert await do(counter.count) == 15
    assert await do(counter.double) == 30
    assert await do(counter.unit) == "apples"
    assert {"add", "unit"} <= set(dir(counter))
    assert not hasattr(counter, "_missing")
    assert counter.add.__name__ == "add"
    assert len({counter, await do(future.result())}) == 1


def test_calls_run_in_order_and_one_at_a_time(blocking):
    counter = blocking.submit(Counter, actor=True).result()
    assert sorted(each.result() for each in [counter.add() for _ in range(20)]) == [*range(1, 21)]
    assert counter.add_later(5).result() == 25


def test_an_error_in_a_method_reaches_the_caller_and_spares_the_actor(blocking):
    counter = blocking.submit(Counter, actor=True).result()
    with pytest.raises(LookupError, match="no such apple"):
        counter.fail().result()
    assert counter.add().result() == 1


def test_an_error_in_the_constructor_is_the_futures(blocking):
    with pytest.raises(TypeError):
        blocking.submit(Counter, 1, 2, 3, actor=True).result()


def test_equal_calls_make_separate_actors(blocking):
    one, other = blocking.gather([blocking.submit(Counter, actor=True) for _ in range(2)])
    one.add().result()
    assert (one.count, other.count) == (1, 0)


@pytest.mark.parametrize("keyword", ["actor", "actors"])
def test_map_makes_actors(blocking, keyword):
    counters = blocking.gather(blocking.map(Counter, [1, 2], **{keyword: True}))
    assert [each.add(10).result() for each in counters] == [11, 12]


async def test_tasks_call_an_actor_through_its_future_or_its_handle(client, do, workers):
    future = client.submit(Counter, actor=True, workers=workers[0])
    counter = await do(future.result())

    def add(handle):
        return handle.add(1).result()

    calls = [
        client.submit(add, given, pure=False, workers=worker)
        for given in (future, counter)
        for worker in workers
    ]
    assert sorted(await do(client.gather(calls))) == [1, 2, 3, 4]


@pytest.mark.parametrize("place", [0, 1], ids=["same worker", "other worker"])
def test_one_actor_calls_another(blocking, place):
    workers = sorted(blocking.nthreads())
    one = blocking.submit(Counter, actor=True, workers=workers[0]).result()
    other = blocking.submit(Counter, actor=True, workers=workers[place]).result()
    assert one.add_to(other, 3).result() == 3
    assert other.count == 3


async def test_async_methods_run_side_by_side(awaited):
    meeting = await awaited.submit(Meeting, actor=True)
    waits = [meeting.wait() for _ in range(3)]
    await meeting.arrive()
    assert [await each for each in waits] == ["met"] * 3


def test_a_call_can_time_out_and_go_on(api, blocking):
    class Sleeper:
        def sleep(self, event):
            return event.wait()

    event = api.Event()
    call = blocking.submit(Sleeper, actor=True).result().sleep(event)
    with pytest.raises(TimeoutError):
        call.result(timeout=0.01)
    event.set()
    assert call.result() is True


def test_as_completed_takes_calls(api, blocking):
    counter = blocking.submit(Counter, actor=True).result()
    calls = [counter.add() for _ in range(5)]
    assert sorted(each.result() for each in api.as_completed(calls)) == [1, 2, 3, 4, 5]


def test_an_actor_need_not_be_picklable(blocking):
    class Guarded:
        def __init__(self):
            self.lock = threading.Lock()

        def is_locked(self):
            return self.lock.locked()

    assert blocking.submit(Guarded, actor=True).result().is_locked().result() is False


async def test_delayed_objects_become_actors(client, do):
    counter = dask.delayed(Counter)()
    adds = [dask.delayed(lambda each, n: each.add(n).result())(counter, n) for n in range(5)]
    total = dask.delayed(lambda each, _: each.count)(counter, adds)
    assert await do(client.compute(total, actors=counter).result()) == 10


async def test_an_actor_ends_with_its_last_handle(awaited):
    class Mortal:
        def __del__(self):
            operator.ended = True

    future = awaited.submit(Mortal, actor=True)
    handle = await future
    del future
    await awaited.nthreads()
    assert not hasattr(operator, "ended")
    del handle
    await until(lambda: vars(operator).pop("ended", False))


async def test_the_calls_of_a_lost_actor_fail(api, scheduler):
    async with api.Client(scheduler.address, asynchronous=True) as client:
        async with api.Worker(scheduler.address, nthreads=1):
            future = client.submit(threading.Event, actor=True)
            flag = await future
        await until(lambda: future.status != "finished")
        with pytest.raises(Exception, match="Worker holding Actor was lost"):
            await flag.set()
